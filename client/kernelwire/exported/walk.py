"""Records a graph's nodes as the steps of a program."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._ops import HigherOrderOperator
from torch.fx.graph import magic_methods

from kernelwire.errors import InvalidArgument
from kernelwire.exported.aten import TABLE, arguments_of, name_of
from kernelwire.exported.passes.batch_norms import folded_batch_norms
from kernelwire.exported.passes.folding import ancestors_of, fold, has_our_dtypes, is_view
from kernelwire.exported.quantizer import Quantizer
from kernelwire.exported.symbolic.assumptions import dim_order, is_dense
from kernelwire.exported.symbolic.numbers import SYMBOLIC, Number, Origin, Unsupported
from kernelwire.exported.symbolic.scalars import call_with_numbers
from kernelwire.exported.symbolic.sizes import Known, Sizes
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
_ASSERTIONS = ("aten._assert_async", "aten._assert_scalar")


class Walk:
    def __init__(
        self,
        p: Program,
        sizes: Sizes,
        unsupported: dict[str, None],
        special: Mapping[Any, Callable[..., Any]],
        quantizer: Quantizer | None = None,
    ) -> None:
        """`special` stands in for the table at some nodes."""
        self.unsupported = unsupported
        self._p = p
        self._sizes = sizes
        self._special = special
        self._quantizer = quantizer
        self._values: dict[Any, Any] = {}
        self._folded: dict[Any, Any] = {}
        self._reweighted: dict[Any, list[Any]] = {}
        """The arguments of each node whose weight is quantized, or has taken in a batch norm."""
        self._skipped: set[Any] = set()

    def run(
        self,
        graph: Any,
        given: Mapping[Any, Any],
        weights: Mapping[Any, Any],
        results: Sequence[Any],
    ) -> list[Any]:
        """It goes on past what is unsupported, so as to find all of that."""
        nodes = self._needed(graph, results)
        self._folded = fold(
            nodes, weights, self._quantizer.operands(nodes) if self._quantizer else ()
        )
        if self._quantizer:
            self._reweighted = self._quantizer.arguments(nodes, self._folded)
        for convolution, arguments, steps in folded_batch_norms(nodes, self._folded):
            self._reweighted[convolution] = arguments
            self._skipped.update(steps)
        self._values = {node: self._known(node, value) for node, value in given.items()}
        for node in nodes:
            if node not in self._folded:
                self._value(node)
        return list(torch.fx.map_arg(results, self._value))

    def _needed(self, graph: Any, results: Sequence[Any]) -> list[Any]:
        roots = [each for each in results if isinstance(each, torch.fx.Node)]
        roots += (node for node in graph.nodes if name_of(node.target) in _ASSERTIONS)
        needed = ancestors_of(roots)
        return [node for node in graph.nodes if node in needed]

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
        example, arithmetic = node.meta.get("val"), self._sizes.arithmetic
        if isinstance(example, int | float):
            return example
        if node.op == "get_attr":
            return operator.attrgetter(target)(node.graph.owning_module)
        if not has_our_dtypes(node):
            raise Unsupported("with complex or quantized tensors")
        if name_of(target) == "aten._assert_async" and self._folded.get(node.args[0]):
            return None
        if node in self._folded and not (is_view(node) and (entry or target is operator.getitem)):
            return torch.fx.node.map_aggregate(self._folded[node], self._constant)
        if node in self._skipped:
            return self._value(node.args[0])
        if isinstance(target, HigherOrderOperator):
            return self._control_flow(node)
        given = self._reweighted.get(node, node.args)
        arguments, keywords = torch.fx.map_arg((given, node.kwargs), self._value)
        if target is operator.getitem:
            if arguments[1] >= len(arguments[0]):
                raise Unsupported("beyond its first result")
            return arguments[0][arguments[1]]
        if target is torch.ops.aten._assert_scalar.default:
            return arithmetic.require(arguments[0], f"the export assumes {_stated(node.args[0])}")
        if type(example) in SYMBOLIC:
            return self._number(node, *arguments)
        if (entry := self._special.get(node, entry)) is None:
            raise Unsupported
        keywords = {name: value for name, value in keywords.items() if name not in _NO_EFFECT_HERE}
        if any(form.name == "dtype" and form.kwarg_only for form, _ in arguments_of(node)):
            keywords["dtype"] = example.dtype
        result = call_with_numbers(self._p, arithmetic, node, entry, arguments, keywords)
        # A new weight may change the dtype, as a quantized embedding's does.
        return self._p.to(result, example.dtype) if node in self._reweighted else result

    def _number(self, node: Any, *arguments: Any) -> Any:
        arithmetic, first = self._sizes.arithmetic, arguments[0]
        times = functools.partial(arithmetic.apply, operator.mul)
        match name_of(node.target):
            case "aten.sym_size":
                return self._sizes.of(first, arguments[1], first.example)
            case "aten.sym_numel":
                return functools.reduce(times, first.sizes)
            case "aten.sym_stride" if is_dense(first.example):
                order, sizes = dim_order(first.example), first.sizes
                inner = order[order.index(arguments[1] % first.ndim) + 1 :]
                return functools.reduce(times, [sizes[axis] for axis in inner], 1)
            case "aten._local_scalar_dense":
                is_argument = node.args[0].op == "placeholder" and not first.ndim
                return arithmetic.item(
                    first.reshape(()) if first.ndim else first,
                    SYMBOLIC[type(node.meta["val"])],
                    Origin.ARGUMENTS if is_argument else Origin.VALUES,
                )
        if hasattr(node.target, "namespace"):
            raise Unsupported
        return arithmetic.apply(node.target, *arguments)

    def _control_flow(self, node: Any) -> Any:
        p, (*arguments, captured) = self._p, node.args
        values = torch.fx.map_arg(arguments, self._value)
        match node.target.name():
            case "map_impl":
                return p._record_map(self._body(values[0], captured), tuple(values[1]))
            case "scan":
                body, init, xs = self._body(values[0], captured), *map(tuple, values[1:])

                def combine(state: Sequence[Traced], rows: Sequence[Traced]) -> Any:
                    results = body(*state, *rows)
                    return results[: len(state)], results[len(state) :]

                state, stacks = p._record_scan(combine, init, xs, reverse=False)
                return [*state, *stacks]
            case "cond" if isinstance(values[0], bool):
                return self._body(values[1 if values[0] else 2], captured)()
            case "cond":
                _check_alike(*values[1:])
                if_true, if_false = (self._body(each, captured) for each in values[1:])
                return p._record_cond(values[0], if_true, if_false, ())
        raise Unsupported

    def _body(self, module: Any, captured: Sequence[Any]) -> Callable[..., list[Any]]:
        """A function that records the module. Its last placeholders are the captured nodes."""
        graph, given, weights = module.graph, {}, {}
        placeholders = graph.find_nodes(op="placeholder")
        own = len(placeholders) - len(captured)
        for inner, outer in zip(placeholders[own:], captured, strict=True):
            if outer in self._folded and not is_view(outer):  # The body may fold or quantize it.
                weights[inner] = self._folded[outer]
            else:
                given[inner] = torch.fx.map_arg(outer, self._value)

        def record(*parameters: Traced) -> list[Any]:
            inputs = dict(zip(placeholders[:own], parameters, strict=True)) | given
            walk = Walk(self._p, self._sizes.nested(), self.unsupported, {}, self._quantizer)
            return walk.run(graph, inputs, weights, graph.output_node().args[0])

        return record

    def _constant(self, tensor: Any) -> Traced:
        return self._p._traced(self._p._input("a weight", tensor))

    def _known(self, node: Any, value: Any) -> Any:
        example = node.meta.get("val")
        is_tensor = isinstance(example, torch.Tensor) and isinstance(value, Traced)
        return Known(value, example, self._sizes) if is_tensor else value

    def _stand_in(self, example: Any) -> Any:
        nothing = self._p.zeros(())
        if type(example) in SYMBOLIC:
            return Number(nothing, SYMBOLIC[type(example)], Origin.SHAPES)
        return [nothing] * len(example) if isinstance(example, list | tuple) else nothing


def _check_alike(*branches: Any) -> None:
    """The server compares the sizes that only a call knows."""
    outputs = (branch.graph.output_node().args[0] for branch in branches)
    for pair in zip(*outputs, strict=True):
        a, b = (list(getattr(getattr(x, "meta", {}).get("val"), "shape", ())) for x in pair)
        if any(type(m) is type(n) is int and m != n for m, n in zip(a, b, strict=True)):
            raise Unsupported(f"with branches of different shapes, {a} and {b}")


def _stated(node: Any) -> str:
    """A condition in the model's own terms, where PyTorch's message has only symbols."""
    if not isinstance(node, torch.fx.Node) or node.op == "placeholder":
        return str(node)
    name = name_of(node.target)
    if name == "aten.sym_size":
        return f"{node.args[0]}.shape[{node.args[1]}]"
    if name == "aten._local_scalar_dense":
        return f"{node.args[0]}.item()"
    form = magic_methods.get(name.strip("_"), f"{name}({', '.join(['{}'] * len(node.args))})")
    return str(form.format(*(f"({x})" if " " in x else x for x in map(_stated, node.args))))


def _shown(node: Any) -> str:
    """A part of a decomposition goes by the operator that the model has."""
    name = name_of(node.target)
    return name_of(node.meta.get("original_aten", name)) if name.startswith("prims.") else name
