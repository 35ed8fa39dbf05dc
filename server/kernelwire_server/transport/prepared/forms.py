"""What repeats from one prepared call to the next. It is decoded only once."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

from kernelwire import wire
from kernelwire.errors import InvalidArgument, show_bytes
from kernelwire.v1.program_pb2 import RunRequest
from kernelwire.v1.tensor_pb2 import SharedRange
from kernelwire_server.compiler.cache import ENTRY_BYTES, STEP_BYTES
from kernelwire_server.compiler.graph import FunctionVersion, Graph, Input
from kernelwire_server.compiler.prepared_call import PreparedCall
from kernelwire_server.devices.view import contiguous
from kernelwire_server.service import codec
from kernelwire_server.service.admission import Caller
from kernelwire_server.service.envelope import Envelope, content_field
from kernelwire_server.service.service import Service, call_of
from kernelwire_server.sessions.call import filled
from kernelwire_server.transport.run_request import layout_only, program_fingerprint

_FORM_FIELDS = ("program", "function", "inputs", "session", "incarnation")


class Place(NamedTuple):
    """An input whose elements each call brings."""

    position: int
    """In `Call.data`."""
    argument: str
    nbytes: int


class Form(NamedTuple):
    encoded: bytes
    program: bytes
    function: str
    envelope: Envelope
    inputs: Sequence[Input]
    inline: Sequence[Place]
    shared: Sequence[Place]
    fingerprint: int
    """Of the same call as a `run`, up to the first input's elements."""
    gaps: Sequence[bytes]
    """What follows each input's elements in that fingerprint."""
    prepared: PreparedCall
    versions: Sequence[FunctionVersion]
    """Of the served functions that it was prepared for."""

    def check_fit(self, data: Sequence[bytes], ranges: Sequence[SharedRange]) -> None:
        for field, sizes, places in (
            ("data", map(len, data), self.inline),
            ("shared", (each.size for each in ranges), self.shared),
        ):
            if len(given := list(sizes)) != len(places):
                raise InvalidArgument(
                    f"{field} has {len(given)} items, and form takes {len(places)}"
                )
            for size, (_, argument, nbytes) in zip(given, places, strict=True):
                if size != nbytes:
                    raise InvalidArgument(
                        f"{argument} has {size} bytes, and form gives it {nbytes}"
                    )

    def fingerprint_with(self, data: Sequence[bytes]) -> int:
        fingerprint = self.fingerprint
        for elements, gap in zip(data, self.gaps, strict=True):
            fingerprint = zlib.crc32(gap, zlib.crc32(elements, fingerprint))
        return fingerprint


def find_form(service: Service, caller: Caller, encoded: bytes) -> tuple[Form, Graph]:
    key = caller.owner, Form, encoded
    if form := service.compiler.programs.get(key):
        graph = service.graph_of(caller.owner, form.program, form.function, form.envelope)
        if graph.versions == form.versions:
            return form, graph
    return _decode(service, caller, key)


def _decode(service: Service, caller: Caller, key: tuple[str, type, bytes]) -> tuple[Form, Graph]:
    encoded = key[2]
    if len(encoded) > wire.FORM_BYTES:
        raise InvalidArgument(f"form is past the limit of {show_bytes(wire.FORM_BYTES)}; use `run`")
    request = caller.parse(RunRequest, encoded)
    caller.received -= len(encoded)  # It was counted with its message.
    for field, _ in request.ListFields():
        if field.name not in _FORM_FIELDS:
            raise InvalidArgument(f"form has {field.name}, which it can't have; use `run`")
    envelope, room = Envelope(request.session, request.incarnation), wire.PREPARED_BYTES
    inputs: list[Input] = []
    inline: list[Place] = []
    shared: list[Place] = []
    gaps = [b""]
    for position, tensor in enumerate(request.inputs):
        argument = f"inputs[{position}]"
        if tensor.HasField("ref"):
            inputs.append(envelope.input(argument, tensor))
            gaps[-1] += tensor.SerializeToString()
            continue
        dtype, shape, nbytes = codec.decode_layout(argument, tensor)
        place = Place(len(inline) + len(shared), argument, nbytes)
        if content_field(argument, tensor) == "shared":
            inputs.append(codec.inline(argument, tensor, contiguous(b"", dtype, shape)))
            gaps[-1] += layout_only(tensor).SerializeToString()
            shared.append(place)
            continue
        if shape and (room := room - nbytes) < 0:
            raise InvalidArgument(
                f"the inputs are past the limit of {show_bytes(wire.PREPARED_BYTES)}; use `run`"
            )
        tensor.data = bytes(nbytes)
        inputs += filled([envelope.input(argument, tensor)], iter([b""]))
        message = tensor.SerializeToString()
        gaps[-1:] = gaps[-1] + message[: len(message) - nbytes], b""
        inline.append(place)

    program, function = request.program.SerializeToString(), request.function
    graph = service.graph_of(caller.owner, program, function, envelope)
    prepared = call_of(graph, inputs, caller.cancel, bool(envelope.session)).prepared
    fingerprint = zlib.crc32(gaps[0], program_fingerprint(program, function))
    form = Form(
        encoded,
        program,
        function,
        envelope,
        inputs,
        inline,
        shared,
        fingerprint,
        gaps[1:],
        prepared,
        graph.versions,
    )
    parts = len(inputs) + len(graph.literals) + len(graph.names) // 16
    nbytes = ENTRY_BYTES + 2 * len(encoded) + parts * STEP_BYTES
    service.compiler.programs.put(key, form, nbytes, caller.owner, graph.versions)
    return form, graph
