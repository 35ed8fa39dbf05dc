"""`forward`'s order, which an export doesn't keep for the arguments that it got by name."""

import inspect
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

# transformers takes it only in place of `input_ids`, so no call that has those can mean it.
_ALTERNATIVES = {"inputs_embeds": "input_ids"}


class Argument(NamedTuple):
    name: str
    spec: Any
    leaves: range
    """Their positions among the export's flattened arguments."""
    keyword_only: bool = False


def arguments_in_order(exported: Any) -> list[Argument]:
    """One is keyword-only if `forward` would take its position for another, or might."""
    positional, keywords = exported.call_spec.in_spec.children()
    count = positional.num_children
    own = exported.module_call_graph[0].signature.forward_arg_names
    names = [*(own or [f"args_{at}" for at in range(count)])[:count], *keywords.context]
    arguments, start = [], 0
    for name, spec in zip(names, [*positional.children(), *keywords.children()], strict=True):
        arguments.append(Argument(name, spec, range(start, start := start + spec.num_leaves)))
    if not keywords.context:
        return arguments
    orders = {_order(each, names[:count], names[count:]) for each in _signatures(exported)}
    order = orders.pop() if len(orders) == 1 else [(name, True) for name in names[count:]]
    by_name = {each.name: each for each in arguments[count:]}
    return arguments[:count] + [by_name[name]._replace(keyword_only=only) for name, only in order]


def _order(
    signature: inspect.Signature, positional: Sequence[str], keywords: Sequence[str]
) -> tuple[tuple[str, bool], ...]:
    """The keywords, each with whether it is keyword-only."""
    _, *parameters = signature.parameters.values()
    order, skipped = {}, False
    for at, each in enumerate(parameters):
        if each.kind is each.VAR_POSITIONAL:
            skipped = True
        elif at < len(positional) and each.kind < each.VAR_POSITIONAL:
            skipped |= each.name != positional[at]
        elif each.name in keywords and each.kind is not each.VAR_KEYWORD:
            order[each.name] = skipped
        elif each.kind < each.VAR_POSITIONAL:
            skipped |= _ALTERNATIVES.get(each.name) not in (*positional, *keywords)
    rest = [name for name in keywords if name not in order]  # `**kwargs` have no order.
    return *order.items(), *((name, skipped or len(rest) > 1) for name in rest)


def _signatures(exported: Any) -> Iterator[inspect.Signature]:
    """An export has its class's name and stack traces. These fit them, of the classes at hand."""
    metas = [node.meta for node in exported.graph.nodes if node.meta.get("nn_module_stack")]
    roots = {next(iter(meta["nn_module_stack"].values())) for meta in metas}
    traces = "".join({meta.get("stack_trace") or "" for meta in metas})
    frames = set(re.findall(r'File "(.*)", line (\d+), in forward\b', traces))
    for each in _subclasses(torch.nn.Module):
        if ("", f"{each.__module__}.{each.__qualname__}") not in roots:
            continue
        if code := getattr(inspect.unwrap(each.forward), "__code__", None):
            lines = {(code.co_filename, str(line)) for _, _, line in code.co_lines()}
            if lines & frames or code.co_name != "forward":  # Traces have only those so named.
                yield inspect.signature(each.forward)


def _subclasses(base: Any) -> Iterator[Any]:
    for each in base.__subclasses__():
        yield each
        yield from _subclasses(each)
