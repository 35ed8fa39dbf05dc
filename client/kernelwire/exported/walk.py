"""Records a graph's nodes as the steps of a program."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from kernelwire.errors import InvalidArgument
from kernelwire.exported.aten import TABLE, name_of
from kernelwire.exported.folding import fold, has_our_dtypes, is_view
from kernelwire.exported.sizes import SYMBOLIC, Known, Sizes, Unsupported
from kernelwire.tracing.program import Program
from kernelwire.tracing.traced import Traced

_NO_EFFECT_HERE = (
    "device",
    "layout",
    "pin_memory",
    "memory_format",
    "non_blocking",
    "requires_grad",
)


class Walk:
    def __init__(
        self,
        p: Program,
        sizes: Sizes,
        unsupported: dict[str, None],
        special: Mapping[Any, Callable[..., Any]],
    ) -> None:
        """`special` stands in for the table at some nodes."""
        self.unsupported = unsupported
        self._p = p
        self._sizes = sizes
        self._special = special
        self._values: dict[Any, Any] = {}
        self._folded: dict[Any, Any] = {}

    def run(
        self,
        graph: Any,
        given: Mapping[Any, Any],
        weights: Mapping[Any, Any],
        results: Sequence[Any],
    ) -> list[Any]:
        """It goes on past what is unsupported, so as to find all of that."""
        nodes = self._needed(graph, results)
        self._folded = fold(nodes, weights)
        self._values = {node: self._known(node, value) for node, value in given.items()}
        for node in nodes:
            if node not in self._folded:
                self._value(node)
        return list(torch.fx.map_arg(results, self._value))

    def _needed(self, graph: Any, results: Sequence[Any]) -> list[Any]:
        """Without the assertions on sizes, and without what only sizes are taken from."""
        needed = {each for each in results if isinstance(each, torch.fx.Node)}
        needed.update(node for node in graph.nodes if name_of(node.target) == "aten._assert_async")
        for node in reversed(graph.nodes):
            if node in needed and not self._is_size(node):
                needed.update(node.all_input_nodes)
        return [node for node in graph.nodes if node in needed]

    def _is_size(self, node: Any) -> bool:
        example = node.meta.get("val")
        if isinstance(example, SYMBOLIC):
            return self._sizes.follow_from_inputs(example)
        return isinstance(example, int | float)

    def _value(self, node: Any) -> Any:
        if node not in self._values:
            try:
                value = self._translated(node)
            except (Unsupported, InvalidArgument) as error:
                name = _shown(node.args[0] if node.target is operator.getitem else node)
                self.unsupported[f"{name} ({error})" if str(error) else name] = None
                value = self._stand_in(node.meta.get("val"))
            self._values[node] = self._known(node, value)
        return self._values[node]

    def _translated(self, node: Any) -> Any:
        target, entry = node.target, TABLE.get(name_of(node.target))
        if self._is_size(node):
            return self._sizes.of(node.meta["val"])
        if node.op == "get_attr":
            return operator.attrgetter(target)(node.graph.owning_module)
        if not has_our_dtypes(node):
            raise Unsupported("with complex or quantized tensors")
        if node in self._folded and not (is_view(node) and (entry or target is operator.getitem)):
            return torch.fx.node.map_aggregate(self._folded[node], self._constant)
        arguments, keywords = torch.fx.map_arg((node.args, node.kwargs), self._value)
        if target is operator.getitem:
            if arguments[1] >= len(arguments[0]):
                raise Unsupported("beyond its first result")
            return arguments[0][arguments[1]]
        if target is torch.ops.higher_order.map_impl:
            return self._map(*arguments)
        if target is torch.ops.aten._local_scalar_dense.default:
            return self._sizes.learn(
                node.meta["val"], arguments[0], node.args[0].op == "placeholder"
            )
        if isinstance(node.meta.get("val"), SYMBOLIC) and not hasattr(target, "namespace"):
            return self._stand_in(None)  # Arithmetic on a size whose origin has been reported.
        if (entry := self._special.get(node, entry)) is None:
            raise Unsupported
        keywords = {name: value for name, value in keywords.items() if name not in _NO_EFFECT_HERE}
        if self._sizes_by_values(node):
            raise Unsupported("with a size that depends on values")
        if "dtype" in (each.name for each in target._schema.arguments if each.kwarg_only):
            keywords["dtype"] = node.meta["val"].dtype
        return entry(self._p, *arguments, **keywords)

    def _sizes_by_values(self, node: Any) -> bool:
        """A number from `item` may be an operand, but the server needs sizes before it runs."""
        return any(
            self._sizes.comes_from_values(each.meta.get("val"))
            for form, argument in zip(node.target._schema.arguments, node.args, strict=False)
            if str(form.type) not in ("Tensor", "number", "Optional[number]")
            for each in tree_leaves(argument)
            if isinstance(each, torch.fx.Node)
        ) or any(map(self._sizes.comes_from_values, getattr(node.meta.get("val"), "shape", ())))

    def _map(self, body: Any, xs: Sequence[Traced], captured: Sequence[Any]) -> Any:
        def step(*rows: Traced) -> list[Any]:
            graph = body.graph
            given = dict(zip(graph.find_nodes(op="placeholder"), [*rows, *captured], strict=True))
            inner = Walk(self._p, self._sizes.nested(), self.unsupported, {})
            return inner.run(graph, given, {}, graph.output_node().args[0])

        return self._p._map(step, tuple(xs))

    def _constant(self, tensor: Any) -> Traced:
        return self._p._traced(self._p._input("a weight", tensor))

    def _known(self, node: Any, value: Any) -> Any:
        example = node.meta.get("val")
        is_tensor = isinstance(example, torch.Tensor) and isinstance(value, Traced)
        return Known(value, example, self._sizes) if is_tensor else value

    def _stand_in(self, example: Any) -> Any:
        nothing = self._p.zeros(())
        return [nothing] * len(example) if isinstance(example, list | tuple) else nothing


def _shown(node: Any) -> str:
    """A part of a decomposition goes by the operator that the model has."""
    name = name_of(node.target)
    return name_of(node.meta.get("original_aten", name)) if name.startswith("prims.") else name
