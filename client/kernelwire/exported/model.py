"""An exported program as a whole: its inputs, weights, buffers and outputs."""

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from kernelwire import wire
from kernelwire.dtypes import INT64, as_dtype
from kernelwire.errors import InvalidArgument
from kernelwire.exported.buffers import Buffer, name_state
from kernelwire.exported.guards import require_guards
from kernelwire.exported.preparation import prepared
from kernelwire.exported.sizes import Sizes, dimension_of
from kernelwire.exported.walk import Walk
from kernelwire.tracing import nesting
from kernelwire.tracing.function import Recorded, definition_of, record
from kernelwire.tracing.program import Program
from kernelwire.tracing.traced import Traced
from kernelwire.v1.signature_pb2 import FunctionInfo


def translate(original: Any) -> Recorded:
    model = _Model(original)
    with torch.no_grad():
        trace = record(model.run, len(model.info.inputs))
    trace.program.inputs.extend(model.info.inputs)
    definition, state = name_state(definition_of(trace))
    outputs = nesting.encode(trace.returned)
    model.info.MergeFrom(FunctionInfo(outputs=outputs, writes=trace.writes, state=state))
    return Recorded(model.info, [definition])


class _Model:
    def __init__(self, original: Any) -> None:
        self._exported = exported = prepared(original)
        self._original, self._names = original, _input_names(original)
        self._examples: list[Any] = []
        self._inputs: list[Any] = []
        self._weights: dict[Any, Any] = {}
        self._targets: dict[str, Any] = {}
        self.info = FunctionInfo()
        if containers := _containers(original):
            self.info.arguments.CopyFrom(nesting.encode(containers))
        stored = exported.state_dict | exported.constants
        nodes = exported.graph.find_nodes(op="placeholder")
        for node, spec in zip(nodes, exported.graph_signature.input_specs, strict=True):
            if spec.kind is InputKind.USER_INPUT:
                self._declare(node, spec.arg)
            elif isinstance(weight := stored.get(spec.target), torch.Tensor):
                if weight.is_meta:
                    raise InvalidArgument(f"{spec.target} is on the meta device, and has no values")
                self._weights[node], self._targets[spec.target] = weight.detach().cpu(), node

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

        given = dict(zip(self._inputs, inputs, strict=True))
        sizes = Sizes([(node.meta["val"], value) for node, value in given.items()])
        unchecked = require_guards(p, self._original, self._names, self._examples, sizes)
        given |= {each.node: each.read(p, inputs) for each in buffers}
        in_place = {each.result: each.update for each in buffers if each.axis is not None}
        walk = Walk(p, sizes, dict.fromkeys(unchecked), in_place)
        values = walk.run(graph, given, self._weights, results + [each.result for each in buffers])
        if walk.unsupported:
            listed = ", ".join(sorted(walk.unsupported))
            raise InvalidArgument(f"the model uses what Kernelwire doesn't have: {listed}")
        for buffer, value in zip(buffers, values[len(results) :], strict=True):
            buffer.write(p, value)
        return _nested(self._exported.call_spec.out_spec, iter(values))

    def _declare(self, node: Any, argument: Any) -> None:
        name = self._names[position := len(self._examples)]
        self._examples.append(node.meta.get("val"))
        if isinstance(argument, ConstantArgument):
            self.info.fixed.add(name=name, position=position, value=repr(argument.value))
            return
        example, dtype, shape = node.meta["val"], INT64, []
        if isinstance(example, torch.Tensor):
            try:
                dtype = as_dtype(example.dtype)
            except InvalidArgument as error:
                raise InvalidArgument(f"input {name}: {error}") from None
            shape = [dimension_of(size, self._original.range_constraints) for size in example.shape]
        self.info.inputs.add(name=name, dtype=wire.dtype_number(dtype), shape=shape)
        self._inputs.append(node)


def _containers(exported: Any) -> dict[str, Any]:
    """`forward`'s arguments by name, if any of them holds several tensors."""
    names = exported.module_call_graph[0].signature.forward_arg_names or ()
    specs = [each for group in exported.call_spec.in_spec.children() for each in group.children()]
    if all(spec.is_leaf() for spec in specs) or len(names) != len(specs):
        return {}
    return {
        name: _nested(spec, itertools.repeat("")) for name, spec in zip(names, specs, strict=True)
    }


def _input_names(exported: Any) -> Sequence[str]:
    """`forward`'s own if it takes no containers, since the graph may spell them otherwise."""
    specs = exported.graph_signature.input_specs
    in_graph = [spec.arg.name for spec in specs if spec.kind is InputKind.USER_INPUT]
    own = exported.module_call_graph[0].signature.forward_arg_names or ()
    return own if len(own) == len(in_graph) and not _containers(exported) else in_graph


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
