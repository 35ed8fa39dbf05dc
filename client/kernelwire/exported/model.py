"""An exported program as a whole: its inputs, weights, buffers and outputs."""

import collections
import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind

from kernelwire import wire
from kernelwire.dtypes import BOOL, FLOAT64, INT64, as_dtype
from kernelwire.errors import InvalidArgument
from kernelwire.exported.arguments import Argument, arguments_in_order
from kernelwire.exported.buffers import Buffer, name_state
from kernelwire.exported.passes.preparation import prepared
from kernelwire.exported.passes.training import check_not_training
from kernelwire.exported.quantizer import Quantizer
from kernelwire.exported.symbolic import guards
from kernelwire.exported.symbolic.numbers import SYMBOLIC, Arithmetic, Number, Origin, Unsupported
from kernelwire.exported.symbolic.sizes import Sizes, dimension_of
from kernelwire.exported.walk import Walk
from kernelwire.tracing import nesting
from kernelwire.tracing.function import Recorded, definition_of, record
from kernelwire.tracing.program import Program
from kernelwire.tracing.traced import Traced
from kernelwire.v1.signature_pb2 import Dimension, FunctionInfo

_NUMBERS = {bool: BOOL, int: INT64, float: FLOAT64}


def translate(original: Any, weights: str | None) -> Recorded:
    model = Model(original, weights)
    return recorded(model.run, model.info)


def recorded(steps: Callable[..., Any], info: FunctionInfo) -> Recorded:
    """`info` has the inputs, and gets the rest."""
    with torch.no_grad():
        trace = record(steps, len(info.inputs))
    trace.program.inputs.extend(info.inputs)
    definition, state = name_state(definition_of(trace))
    outputs = nesting.encode(trace.returned)
    info.MergeFrom(FunctionInfo(outputs=outputs, writes=trace.writes, state=state))
    return Recorded(info, [definition])


class Model:
    def __init__(self, original: Any, weights: str | None, fine: Sequence[Any] = ()) -> None:
        """The matrices in `fine` are quantized to no less than int8."""
        check_not_training(original)
        for name, weight in (original.state_dict | original.constants).items():
            if getattr(weight, "is_meta", False):
                raise InvalidArgument(f"{name} is on the meta device, and has no values")
        exported, assumed = prepared(original)
        self._exported, self._ranges = exported, original.range_constraints
        self._inputs: dict[int, Any] = {}
        """In the order of `info.inputs`, by their positions among the export's arguments."""
        self._weights: dict[Any, Any] = {}
        self._targets: dict[str, Any] = {}
        self.info = FunctionInfo()

        arguments, before = arguments_in_order(original), _user_inputs(original)
        self._nodes = _user_inputs(exported)
        names = [node.name for node in before]
        if all(each.spec.is_leaf() for each in arguments):  # The graph may spell them otherwise.
            names = [each.name for each in sorted(arguments, key=lambda each: each.leaves.start)]
        else:
            nests = {each.name: _nested(each.spec, itertools.repeat("")) for each in arguments}
            self.info.arguments.CopyFrom(nesting.encode(nests))
        examples = [node.meta.get("val") for node in before]
        for argument in arguments:
            self._declare(argument, names, examples)
        self._guards = [
            *guards.guards_of(original, names, examples),
            *guards.guards_from(assumed, names, [node.meta.get("val") for node in self._nodes]),
        ]

        specs, results = original.graph_signature.output_specs, original.graph.output_node().args[0]
        for spec, result in zip(specs, results, strict=True):
            if spec.kind is OutputKind.USER_OUTPUT and result is not None:
                self._declare_output(result.meta.get("val") if hasattr(result, "meta") else result)

        stored = exported.state_dict | exported.constants
        nodes = exported.graph.find_nodes(op="placeholder")
        for node, spec in zip(nodes, exported.graph_signature.input_specs, strict=True):
            if isinstance(weight := stored.get(spec.target), torch.Tensor):
                self._weights[node], self._targets[spec.target] = weight.detach().cpu(), node
        targets = {node: target for target, node in self._targets.items()}
        self._quantizer = Quantizer(weights, targets, fine) if weights else None

    def run(self, p: Program, *inputs: Traced) -> Any:
        graph, specs = self._exported.graph, self._exported.graph_signature.output_specs
        results, buffers = [], []
        for spec, result in zip(specs, graph.output_node().args[0], strict=True):
            if spec.kind is OutputKind.USER_INPUT_MUTATION:
                raise InvalidArgument(
                    f"the model changes its input {spec.target} in place, which a server can't; "
                    "clone the input first, or make it a buffer"
                )
            if spec.kind is OutputKind.USER_OUTPUT:
                results.append(result)
            elif node := self._targets.get(spec.target):
                buffers.append(Buffer(spec.target, node, self._weights.pop(node), result))

        given = {
            node: each if _is_tensor(node) else Number(each, int, Origin.ARGUMENTS)
            for node, each in zip(self._inputs.values(), inputs, strict=True)
        }
        sizes = Sizes(Arithmetic(p), [(node.meta["val"], value) for node, value in given.items()])
        unchecked = self._require_guards(sizes, given)
        given |= {each.node: each.read(p, inputs) for each in buffers}
        in_place = {each.result: each.update for each in buffers if each.axis is not None}
        walk = Walk(p, sizes, dict.fromkeys(unchecked), in_place, self._quantizer)
        values = walk.run(graph, given, self._weights, results + [each.result for each in buffers])
        if walk.unsupported:
            listed = ", ".join(sorted(walk.unsupported))
            raise InvalidArgument(f"the model uses what Kernelwire doesn't have: {listed}")
        for buffer, value in zip(buffers, values[len(results) :], strict=True):
            buffer.write(p, value)
        outputs = (p.to(each, "float64") if type(each) is float else each for each in values)
        return _nested(self._exported.call_spec.out_spec, outputs)

    def _require_guards(self, sizes: Sizes, given: dict[Any, Any]) -> list[str]:
        """Gives those that it can't check."""

        def value_of(size: guards.Size) -> Any:
            node = self._nodes[size.position]
            value = given.get(node, example := node.meta["val"])
            return value if size.axis is None else sizes.of(value, size.axis, example)

        unchecked = []
        for guard in self._guards:
            try:
                guards.require(sizes.arithmetic, guard, value_of)
            except Unsupported as error:
                unchecked.append(str(error))
        return unchecked

    def _declare(self, argument: Argument, names: Sequence[str], examples: Sequence[Any]) -> None:
        info = self.info
        if argument.keyword_only:
            info.keyword_only.extend(
                dict.fromkeys([argument.name, *(names[at] for at in argument.leaves)])
            )
        for at in argument.leaves:
            name, example, dtype, shape = names[at], examples[at], INT64, []
            if isinstance(example, torch.Tensor):
                try:
                    dtype = as_dtype(example.dtype)
                except InvalidArgument as error:
                    raise InvalidArgument(f"input {name}: {error}") from None
                shape = [dimension_of(size, self._ranges) for size in example.shape]
            elif not isinstance(example, torch.SymInt):
                position = len(info.inputs) + len(info.fixed)
                info.fixed.add(name=name, position=position, value=repr(example))
                continue
            info.inputs.add(name=name, dtype=wire.dtype_number(dtype), shape=shape)
            self._inputs[at] = self._nodes[at]

    def _declare_output(self, example: Any) -> None:
        output = self.info.output_tensors.add()
        if dtype := _NUMBERS.get(SYMBOLIC.get(type(example), type(example))):
            output.dtype = wire.dtype_number(dtype)
        elif isinstance(example, torch.Tensor):
            with contextlib.suppress(InvalidArgument):  # The walk says which step makes it.
                output.dtype = wire.dtype_number(as_dtype(example.dtype))
            symbols = {size.symbol for each in self.info.inputs for size in each.shape}
            for size in example.shape:
                terms = size.node.expr.free_symbols if isinstance(size, torch.SymInt) else ()
                is_known = symbols.issuperset(map(str, terms))
                output.shape.append(dimension_of(size, self._ranges) if is_known else Dimension())


def _user_inputs(exported: Any) -> list[Any]:
    nodes, specs = exported.graph.find_nodes(op="placeholder"), exported.graph_signature.input_specs
    pairs = zip(nodes, specs, strict=True)
    return [node for node, spec in pairs if spec.kind is InputKind.USER_INPUT]


def _is_tensor(node: Any) -> bool:
    return isinstance(node.meta["val"], torch.Tensor)


def _nested(spec: Any, values: Iterator[Any]) -> Any:
    """In plain containers, since the model's own classes may not be there when it is loaded."""
    if spec.is_leaf():
        return next(values)
    items, keys = [_nested(child, values) for child in spec.children()], spec.context
    if spec.type is collections.namedtuple:
        return keys(*items)
    if spec.type in (dict, collections.OrderedDict):
        return dict(zip(keys, items, strict=True))
    if isinstance(keys, list) and keys and isinstance(keys[0], list):  # A dataclass, and its Nones.
        return nesting.Record(zip(keys[0], items, strict=True), **dict.fromkeys(keys[1]))
    if isinstance(keys, list) and [type(key) for key in keys] == [str] * len(items):
        return nesting.Record(zip(keys, items, strict=True))
    return items if spec.type is list else tuple(items)
