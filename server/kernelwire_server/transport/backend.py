"""What the gRPC methods work on, and the one way in which they run a program."""

import zlib
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from google.protobuf.message import Message

from kernelwire.errors import InvalidArgument
from kernelwire.v1.program_pb2 import RunRequest
from kernelwire.v1.tensor_pb2 import Tensor
from kernelwire_server.devices.catalog import Devices
from kernelwire_server.limits import Limits
from kernelwire_server.programs.outputs import Destination
from kernelwire_server.programs.program import Operand, Program
from kernelwire_server.programs.stateless import rehearse_stateless, run_stateless
from kernelwire_server.sessions.records import Output
from kernelwire_server.sessions.registry import Sessions
from kernelwire_server.sessions.session import Session
from kernelwire_server.sessions.transaction import Call, rehearse
from kernelwire_server.transport.arenas import Arenas
from kernelwire_server.transport.decoder import Decoder
from kernelwire_server.transport.gateway import Rpc
from kernelwire_server.transport.program_cache import ProgramCache
from kernelwire_server.transport.segment_socket import SegmentSocket
from kernelwire_server.transport.workers import Workers


@dataclass(frozen=True)
class Backend:
    devices: Devices
    sessions: Sessions
    arenas: Arenas
    segment_socket: SegmentSocket | None
    limits: Limits
    workers: Workers
    programs: ProgramCache = field(default_factory=ProgramCache)

    def session_of(self, rpc: Rpc, decoder: Decoder) -> AbstractContextManager[Session | None]:
        """The session that a decoded request touches, if any, kept from expiring."""
        if not decoder.session:
            return nullcontext()
        return self.sessions.using(rpc.session_key(decoder.session, decoder.incarnation))

    def run(self, session: Session | None, call: Call) -> None:
        if session:
            self.sessions.run(session, call)
        elif call.keep:
            raise InvalidArgument("keep needs a session, and the call names none")
        else:
            views = run_stateless(
                self.devices.cpu, call.program, call.inputs, call.cancel, call.destination
            )
            call.outputs = [Output(view) for view in views]

    def rehearse(self, session: Session | None, call: Call, input_bytes: int) -> None:
        if session:
            with session.lock.reading(call.cancel):
                rehearse(session, call, input_bytes)
        else:
            rehearse_stateless(
                self.devices.cpu, call.program, call.inputs, call.cancel, input_bytes
            )


def tidy(session: Session | None, request: RunRequest) -> None:
    """Free what the caller is done with, before the call needs the memory."""
    if session and request.release:
        session.results.release(request.release)
    if session and request.settled:
        session.receipts.forget(session.spec, request.settled)


def call_of(
    rpc: Rpc,
    request: RunRequest,
    program: Program,
    inputs: Sequence[Operand],
    destination: Destination,
) -> Call:
    call = Call(
        program, inputs, rpc.cancel, destination, keep=request.keep[:], holder=request.holder
    )
    if request.request_id:
        # A retry may send its large inputs another way, so only their layout counts.
        call.request_id = request.request_id
        call.fingerprint = fingerprint(request.program)
        for tensor in request.inputs:
            bulk = tensor.chunked or tensor.HasField("shared")
            same = Tensor(dtype=tensor.dtype, shape=tensor.shape) if bulk else tensor
            call.fingerprint = fingerprint(same, call.fingerprint)
    return call


def fingerprint(message: Message, so_far: int = 0) -> int:
    return zlib.crc32(message.SerializeToString(), so_far)
