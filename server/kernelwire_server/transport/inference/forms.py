"""What repeats from one request to the next: all but its elements, its id and its parameters."""

from collections.abc import Sequence
from typing import NamedTuple

from kernelwire.errors import InvalidArgument, show_name
from kernelwire.v1.signature_pb2 import FunctionInfo
from kernelwire_server.compiler.cache import ENTRY_BYTES, STEP_BYTES, Cache
from kernelwire_server.compiler.graph import Graph, Inline
from kernelwire_server.compiler.prepared_call import PreparedCall, prepare
from kernelwire_server.service import codec
from kernelwire_server.service.envelope import limited
from kernelwire_server.service.served.catalog import version_of
from kernelwire_server.transport.inference import inference_pb2 as pb
from kernelwire_server.transport.inference import tensors
from kernelwire_server.transport.inference.parameters import check_parameters


class Form(NamedTuple):
    prepared: PreparedCall
    inputs: Sequence[Inline]
    """Their layouts, in the function's order."""
    positions: Sequence[int]
    """Of each among the request's."""
    sizes: Sequence[int]
    """The bytes of each of the request's."""
    output_names: tuple[str, ...]
    output_positions: Sequence[int]
    """Of those to send, among the function's."""

    def in_order(self, request: pb.ModelInferRequest, data: Sequence[bytes]) -> list[bytes]:
        if [*map(len, data)] != self.sizes:
            if len(data) != len(self.sizes):
                raise InvalidArgument(
                    f"raw_input_contents has {len(data)} items for {len(self.sizes)} inputs; give "
                    "one for each"
                )
            for tensor, elements in zip(request.inputs, data, strict=True):
                argument, layout = tensors.layout_of(tensor)
                codec.check_bytes(argument, layout.dtype, layout.shape, len(elements))
        return [data[at] for at in self.positions]


def find_form(
    cache: Cache, owner: str, graph: Graph, in_session: bool, request: pb.ModelInferRequest
) -> Form:
    """`request` has only its form left."""
    encoded = request.SerializeToString()
    key = owner, Form, graph.versions, in_session, encoded
    form: Form | None = cache.get(key)
    if form is None:
        form = _decode(graph, in_session, request)
        parts = len(form.inputs) + len(form.output_names) + len(graph.names) // 16
        cache.put(key, form, ENTRY_BYTES + len(encoded) + parts * STEP_BYTES, owner, graph.versions)
    return form


def _decode(graph: Graph, in_session: bool, request: pb.ModelInferRequest) -> Form:
    info = version_of(graph).info
    if graph.effect and not in_session:
        raise InvalidArgument(
            f"model {show_name(info.name)} uses a session's tensors, so the request needs a "
            "sequence_id"
        )
    given: dict[str, int] = {}
    layouts = []
    for position, tensor in enumerate(limited("inputs", request.inputs)):
        argument, layout = tensors.layout_of(tensor)
        if given.setdefault(tensor.name, position) != position:
            raise InvalidArgument(f"{argument} is given twice")
        if tensor.contents.ListFields():
            raise InvalidArgument(f"{argument} has both contents and raw_input_contents; give one")
        layouts.append(layout)
    names = [each.name for each in info.inputs]
    if given.keys() != set(names):
        raise InvalidArgument(
            f"model {show_name(info.name)} takes the inputs {_listed(names)}, and got "
            f"{_listed([*given])}"
        )
    positions, wanted = [given[name] for name in names], _wanted(info, request)
    inputs, sizes = [Inline(layouts[at]) for at in positions], [each.nbytes for each in layouts]
    graph.check_inputs(len(inputs))
    prepared = prepare(graph, inputs, in_session, keeps=False)
    return Form(prepared, inputs, positions, sizes, tuple(wanted), list(wanted.values()))


def _wanted(info: FunctionInfo, request: pb.ModelInferRequest) -> dict[str, int]:
    """The outputs to send, each with its position among the function's."""
    positions = {each.name: at for at, each in enumerate(info.output_tensors)}
    asked = limited("outputs", request.outputs)
    for output in asked:
        check_parameters(output)
        if output.name not in positions:
            raise InvalidArgument(
                f"model {show_name(info.name)} has no output {show_name(output.name)}; it has "
                f"{_listed([*positions])}"
            )
    return {each.name: positions[each.name] for each in asked} or positions


def _listed(names: Sequence[str]) -> str:
    return f"({', '.join(map(show_name, names))})"
