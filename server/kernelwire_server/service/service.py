"""The one way in which a program is run, for every transport and for `local`."""

import functools
import zlib
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from google.protobuf.message import Message

from kernelwire.errors import Error, InvalidArgument, ResourceExhausted, show_bytes
from kernelwire.v1.program_pb2 import Program, RunRequest
from kernelwire.v1.tensor_pb2 import Tensor
from kernelwire_server._native import Reservation
from kernelwire_server.compiler.compiler import Compiler
from kernelwire_server.compiler.executable import Destination, Launch
from kernelwire_server.compiler.graph import Graph, Input
from kernelwire_server.devices.catalog import Devices
from kernelwire_server.devices.device import labelled
from kernelwire_server.limits import Limits
from kernelwire_server.service.admission import Caller
from kernelwire_server.service.batches import Batches
from kernelwire_server.service.decoder import Decoder
from kernelwire_server.service.envelope import Envelope
from kernelwire_server.service.functions import Functions
from kernelwire_server.service.model_state import check_no_earlier_state
from kernelwire_server.service.served import Served
from kernelwire_server.service.uploads import Uploads
from kernelwire_server.sessions.accounts import Accounts
from kernelwire_server.sessions.records import Output
from kernelwire_server.sessions.registry import Sessions
from kernelwire_server.sessions.session import LiveSession
from kernelwire_server.sessions.store import Store
from kernelwire_server.sessions.transaction import Call, rehearse

# A longer program holds large tensors, and is unlikely to come again as it is.
_REMEMBERED_BYTES = 1 << 20
_CARRIED_BYTES = 128 << 20
_NOTHING = nullcontext()


class Service:
    def __init__(
        self,
        devices: Devices,
        limits: Limits,
        store: Store | None = None,
        functions: Path | None = None,
    ) -> None:
        self.devices = devices
        self.limits = limits
        self.accounts = Accounts(limits.owner_memory_bytes or None)
        self.compiler = Compiler(devices)
        self.sessions = Sessions(self.compiler, limits, store, self.accounts)
        served = Served(devices.cpu, functions)
        self.functions = Functions(devices.cpu, self.compiler.programs, served, self.accounts)
        self.uploads = Uploads()
        self._caches = self.functions.cache, self.compiler.programs
        self._batches = Batches(devices.cpu, self._run)

    def define(self, owner: str, carried: Sequence[tuple[Program, Sequence[Input]]]) -> list[Graph]:
        """Keep a request's functions. Hold the graphs until the call is over."""
        functions, nbytes = [], 0
        for position, (program, constants) in enumerate(carried):
            try:
                functions.append(self.functions.define(owner, program, constants))
            except Error as error:
                raise labelled(f"functions[{position}]", error) from None
            if (nbytes := nbytes + functions[-1].nbytes) > _CARRIED_BYTES:
                raise ResourceExhausted(
                    f"the functions' steps are past the limit of {show_bytes(_CARRIED_BYTES)} for "
                    "one call; send them in several"
                )
        return functions

    def graph_of(self, owner: str, encoded: bytes, function: str, envelope: Envelope) -> Graph:
        """Of the function, if one is named, or else of the program with these bytes."""
        if function:
            return self.functions.find(owner, function)
        programs = self.compiler.programs
        known: tuple[Graph, Envelope] | None = programs.get((owner, encoded))
        if known is None:
            decoder = self._decoder(owner)
            known = decoder.program(Program.FromString(encoded)), decoder.envelope
            if len(encoded) <= _REMEMBERED_BYTES:
                # It keeps its functions alive, even once they have left their own cache.
                nbytes = sum(each.nbytes for each in (known[0], *known[0].callees))
                programs.put((owner, encoded), known, nbytes + len(encoded), owner)
        graph, own = known
        if own.session or own.incarnation:
            envelope.join(own.session, own.incarnation)
        envelope.saw_raw |= own.saw_raw
        return graph

    def graph_of_step(self, owner: str, operator: str, request: Message) -> tuple[Graph, Envelope]:
        """For a typed method. It takes the tensors out of the request."""
        decoder = self._decoder(owner)
        return decoder.single(operator, request), decoder.envelope

    def session_of(
        self, caller: Caller, envelope: Envelope
    ) -> AbstractContextManager[LiveSession | None]:
        """The session that a request touches, if any, kept from expiring."""
        if not envelope.session:
            return _NOTHING
        return self.sessions.using(caller.session_key(envelope.session, envelope.incarnation))

    def run(self, session: LiveSession | None, call: Call) -> None:
        succeeded = False
        try:
            with self._using(call.graph):
                if call.graph.batches and not call.keep and call.profile is None:
                    self._batches.run(session, call)
                else:
                    self._run(session, call)
            succeeded = True
        finally:
            for cache in self._caches:
                if cache.waiting:
                    cache.settle(succeeded)

    def rehearse(
        self, session: LiveSession | None, call: Call, input_bytes: int
    ) -> Reservation | None:
        """Check a call whose inputs are still to come, and make room for it and them.

        Gives its claim on the owner's limit, to hold until just before the call runs.
        """
        with self._using(call.graph):
            if session is None:
                self._launch(call).make_room(call.cancel, [(input_bytes, "")])
                return None
            with session.lock.reading(call.cancel):
                return rehearse(session, call, input_bytes)

    def _run(self, session: LiveSession | None, call: Call) -> None:
        if session:
            if call.graph.state and (call.graph.name or call.graph.callees):  # Not a restore.
                check_no_earlier_state(self.functions.served, session, call.graph)
            return self.sessions.run(session, call)
        launch = self._launch(call)
        launch.check_values()
        launch.aim(call.destination)
        launch.make_room(call.cancel)
        call.outputs = list(map(Output, launch.execute(call.cancel, call.profile)))

    def _using(self, graph: Graph) -> AbstractContextManager[None]:
        return self.functions.using(graph) if graph.callees or graph.name else _NOTHING

    def _launch(self, call: Call) -> Launch:
        if call.keep:
            raise InvalidArgument("keep needs a session, and the call names none")
        return self.compiler.launch(call.graph, call.inputs, call.cancel)

    def _decoder(self, owner: str) -> Decoder:
        return Decoder(owner, functools.partial(self.functions.find, owner), lifts=True)


def tidy(session: LiveSession | None, release: Sequence[str], settled: Sequence[str]) -> None:
    """Free what the caller is done with, before the call needs the memory."""
    if session and release:
        session.results.release(release)
    if session and settled:
        session.receipts.forget(session.spec, settled)


def call_of(
    caller: Caller,
    request: RunRequest,
    graph: Graph,
    inputs: Sequence[Input],
    destination: Destination,
) -> Call:
    call = Call(graph, inputs, caller.cancel, destination, request.keep[:], request.holder)
    if request.profile:
        call.profile = {}
    if request.request_id:
        # A retry may send its large inputs another way, so only their layout counts.
        call.request_id = request.request_id
        call.fingerprint = program_fingerprint(
            request.program.SerializeToString(), request.function
        )
        for tensor in request.inputs[:]:
            bulk = tensor.chunked or tensor.HasField("shared")
            same = Tensor(dtype=tensor.dtype, shape=tensor.shape) if bulk else tensor
            call.fingerprint = fingerprint(same, call.fingerprint)
    return call


def program_fingerprint(program: bytes, function: str) -> int:
    return zlib.crc32(program, zlib.crc32(function.encode()))


def fingerprint(message: Message, so_far: int = 0) -> int:
    return zlib.crc32(message.SerializeToString(), so_far)
