"""Turns a `RunRequest` into a call, and its outputs into a `RunResponse`."""

import zlib
from collections.abc import Sequence
from typing import Any

from kernelwire import wire
from kernelwire.dtypes import Array
from kernelwire.errors import Reason, ResourceExhausted, show_bytes
from kernelwire.v1.program_pb2 import Program, RunRequest, RunResponse
from kernelwire.v1.tensor_pb2 import Tensor
from kernelwire_server.compiler.graph import Graph, Input
from kernelwire_server.devices.view import HostView, View
from kernelwire_server.service import codec
from kernelwire_server.service.envelope import Envelope, limited
from kernelwire_server.service.functions import Constants
from kernelwire_server.service.service import Service, call_of
from kernelwire_server.sessions.call import Upload, filled
from kernelwire_server.sessions.pauses import Steps
from kernelwire_server.transport.connection import Connection

_TENSOR_HEADER_BYTES = 200


class Run:
    """One call, with all of its tensors in its two messages. Exchange has more ways for them."""

    def __init__(self, service: Service, connection: Connection, raw: bool) -> None:
        self.raw = raw
        self._service = service
        self._connection = connection

    def answer(self, request: RunRequest, response: RunResponse) -> Steps[None]:
        service, connection = self._service, self._connection
        connection.set_deadline(request.timeout if request.HasField("timeout") else None)
        envelope, program = Envelope(request.session, request.incarnation), request.program
        functions = self._define(request) if request.functions else ()
        encoded = program.SerializeToString()
        inputs = self.read(envelope, "inputs", request.inputs)  # They may name the session.
        graph = service.graph_of(connection.owner, encoded, request.function, envelope)
        self.raw |= envelope.saw_raw
        key = connection.session_in(envelope)
        call = call_of(graph, inputs, connection.cancel, bool(key), keep=request.keep[:])
        call.holder, call.release, call.settled = request.holder, request.release, request.settled
        call.destination, call.upload = self.destination, self._upload(inputs)
        call.profile = {} if request.profile else None
        if request.request_id:
            call.request_id = request.request_id
            call.fingerprint = _fingerprint(request, program_fingerprint(encoded, request.function))

        yield from service.drive(key, call)

        response.functions.extend([each.name for each in functions])
        response.kept.extend(map(codec.encode_spec, call.kept))
        codec.encode_profile(call.profile, response)
        for position, view in enumerate(call.outputs):
            self._encode(position, view, response.outputs.add())

    def read(self, envelope: Envelope, field: str, tensors: Sequence[Tensor]) -> list[Input]:
        named = enumerate(limited(field, tensors))
        return [self._input(envelope, f"{field}[{at}]", tensor) for at, tensor in named]

    def destination(self, outputs: Sequence[View[Any]]) -> Sequence[Array | None]:
        raw = self.raw
        nbytes = sum(codec.encoded_size(view, raw) + _TENSOR_HEADER_BYTES for view in outputs)
        if nbytes > wire.MESSAGE_BYTES:
            raise ResourceExhausted(
                f"the reply could take {show_bytes(nbytes)}, and the limit for one message is "
                f"{show_bytes(wire.MESSAGE_BYTES)}; "
                f"{'' if raw else 'set raw, or '}use Kernels/Exchange or the SDK",
                Reason.REPLY_TOO_LARGE,
            )
        self._connection.charge_message(nbytes, 0 if raw else sum(view.size for view in outputs))
        return ()

    def _input(self, envelope: Envelope, argument: str, tensor: Tensor) -> Input:
        return envelope.input(argument, tensor)

    def _upload(self, inputs: Sequence[Input]) -> Upload | None:
        """Of those among these inputs whose elements are still to come."""
        return None

    def _encode(self, position: int, view: HostView, tensor: Tensor) -> None:
        codec.encode(view, tensor, self.raw)

    def _define(self, request: RunRequest) -> list[Graph]:
        service, connection = self._service, self._connection
        constants, carried = self._read_functions(request)
        while constants.lacking and not service.uploads.take_turn(connection, constants.lacking):
            constants, carried = self._read_functions(request)
        constants.check_found()
        service.uploads.begin(connection)
        try:
            if upload := self._upload([each for _, inputs in carried for each in inputs]):
                claim = service.functions.claim_upload(connection.owner, upload.nbytes)
                data = iter(upload.receive())
                del claim
                carried = [(program, filled(inputs, data)) for program, inputs in carried]
            return service.define(connection.owner, request.session, carried)
        finally:
            service.uploads.end(connection)

    def _read_functions(
        self, request: RunRequest
    ) -> tuple[Constants, list[tuple[Program, list[Input]]]]:
        constants = Constants(self._service.functions, self._connection.owner)
        return constants, [
            (each.program, self.read(constants, f"functions[{at}].constants", each.constants))
            for at, each in enumerate(limited("functions", request.functions))
        ]


def program_fingerprint(program: bytes, function: str) -> int:
    return zlib.crc32(program, zlib.crc32(function.encode()))


def layout_only(tensor: Tensor) -> Tensor:
    """What a large input adds to a fingerprint, since a retry may send it another way."""
    return Tensor(dtype=tensor.dtype, shape=tensor.shape)


def _fingerprint(request: RunRequest, so_far: int) -> int:
    for tensor in request.inputs[:]:
        if tensor.chunked or tensor.HasField("shared"):
            tensor = layout_only(tensor)
        so_far = zlib.crc32(tensor.SerializeToString(), so_far)
    return so_far
