"""Views that PyTorch's decompositions get wrong, or describe by memory that the server lacks."""

import operator
from typing import Any

import torch

from kernelwire.errors import InvalidArgument
from kernelwire.exported.aten import arguments_of, name_of
from kernelwire.exported.passes.decompositions import aten, decomposes, require
from kernelwire.exported.symbolic.assumptions import dim_order, inverse, is_dense

# Unlike `reshape` or `to`, these never copy.
_VIEWS = """
    alias as_strided chunk detach diagonal expand expand_as movedim mT narrow numpy_T permute select
    slice split split_with_sizes squeeze swapaxes t transpose unbind unflatten unfold unsqueeze view
    view_as
"""
# A write through these is refused, zeroes the elements between windows, or fixes the sizes.
_HARD_TO_UNDO = {"aten.as_strided", "aten.fill_diagonal_", "aten.unfold", "aten.unbind"}
_MAY_OVERLAP = {"aten.as_strided", "aten.unfold"}
_FILLS = {"aten.fill_", "aten.zero_"}


def owner_of(node: Any) -> tuple[Any, list[Any]]:
    """The node whose memory this one views, and the views that lead from there."""
    views: list[Any] = []
    while _is_view(node) or _writes(node):
        views = [node, *views] if _is_view(node) else views
        node = node.args[0]
    return node, views


def rebase_strided_views(graph: Any) -> None:
    """`as_strided` reads the memory behind a view, so it gets the tensor that owns that memory."""
    for node in graph.find_nodes(op="call_function", target=aten.as_strided.default):
        x, size, stride, offset = (value for _, value in arguments_of(node))
        offset = x.meta["val"].storage_offset() if offset is None else offset
        if not isinstance(offset, torch.SymInt):
            node.args, node.kwargs = (owner_of(x)[0], size, stride, offset), {}


def scatter_writes(graph: Any) -> None:
    """A write through a difficult view goes to a copy, which is then scattered into the owner.

    The same views, taken of the owner's positions, tell where.
    """
    for node in filter(_writes, list(graph.nodes)):
        owner, views = owner_of(target := node.args[0])
        names = {name_of(each.target) for each in (*views, node)}
        if not (views and names & _HARD_TO_UNDO):
            continue
        with graph.inserting_before(node):
            places = graph.call_function(_positions, (owner, "aten.as_strided" in names))
            for view in views:
                places = graph.call_function(view.target, (places, *view.args[1:]), view.kwargs)
            node.update_arg(0, graph.call_function(aten.clone.default, (target,)))
        node.replace_all_uses_with(target)
        with graph.inserting_after(node):
            graph.call_function(_scatter, (owner, places, node))
            if names & _MAY_OVERLAP and name_of(node.target) not in _FILLS:
                graph.call_function(_require_distinct, (owner, places))


@decomposes(aten.unfold_backward.default)
def _unfold_backward(*arguments: Any) -> Any:
    raise InvalidArgument(
        "the model writes to a reshaped unfold; write to the unfold itself, in place"
    )


def _positions(x: Any, needs_strides: bool) -> Any:
    if needs_strides and not is_dense(x):
        raise InvalidArgument("the model writes to as_strided of a slice; make that contiguous")
    return _laid_out_as(x, torch.arange(x.numel()))


def _scatter(x: Any, places: Any, values: Any) -> None:
    memory = x.permute(dim_order(x)).flatten()
    x.copy_(_laid_out_as(x, memory.scatter(0, places.flatten(), values.flatten())))


def _require_distinct(x: Any, places: Any) -> None:
    """Or the copies of one element would write over each other."""
    places, numbers = places.flatten(), torch.arange(places.numel())
    last = numbers.new_zeros(x.numel()).scatter(0, places, numbers)
    require(last[places] == numbers, "the model writes through a view whose elements overlap")


def _laid_out_as(x: Any, memory: Any) -> Any:
    order = dim_order(x)
    return memory.view([x.shape[axis] for axis in order]).permute(inverse(order))


def _is_view(node: Any) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.args[0])
    name = name_of(node.target).removeprefix("aten.")
    return name in _VIEWS.split() and node.target is not aten.view.dtype


def _writes(node: Any) -> bool:
    """Whether it changes the elements of its first argument, and returns that."""
    if getattr(node.target, "namespace", "") != "aten" or not node.args:
        return False
    first, results = node.target._schema.arguments[0].alias_info, node.target._schema.returns
    is_written = first is not None and first.is_write and len(results) == 1
    return is_written and torch.Tag.inplace_view not in node.target.tags
