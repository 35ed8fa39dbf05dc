"""The one way in which a program is run, for every transport and for `local`."""

import functools
import time
from collections.abc import Sequence
from typing import Any

from google.protobuf.message import Message

from kernelwire import wire
from kernelwire.errors import INTERNAL, Error, InvalidArgument, ResourceExhausted, show_bytes
from kernelwire.v1.program_pb2 import Program
from kernelwire_server._native import Cancel
from kernelwire_server.compiler.compiler import Compiler
from kernelwire_server.compiler.graph import Block, Find, Graph, Input, Step, built_graph
from kernelwire_server.compiler.prepared_call import prepare
from kernelwire_server.devices.catalog import Devices
from kernelwire_server.devices.device import labelled
from kernelwire_server.limits import Limits
from kernelwire_server.operators.registry import Effect
from kernelwire_server.service import linker
from kernelwire_server.service.decoder import Decoder
from kernelwire_server.service.envelope import Envelope
from kernelwire_server.service.functions import Functions
from kernelwire_server.service.served.catalog import Catalog
from kernelwire_server.service.served.loader import Loader
from kernelwire_server.service.served.state import check_no_earlier_state, models_of, state_of
from kernelwire_server.service.uploads import Uploads
from kernelwire_server.sessions import transaction
from kernelwire_server.sessions.accounts import Accounts
from kernelwire_server.sessions.batcher import Batcher
from kernelwire_server.sessions.call import Call, Upload, data_of
from kernelwire_server.sessions.pauses import Pause, Steps
from kernelwire_server.sessions.registry import SessionKey, Sessions
from kernelwire_server.sessions.session import LiveSession
from kernelwire_server.sessions.store.store import Store

# A longer program holds large tensors, and is unlikely to come again as it is.
_REMEMBERED_BYTES = 1 << 20
_CARRIED_BYTES = 128 << 20
_MOST_HEADER_BYTES = 400


class Service:
    def __init__(self, devices: Devices, limits: Limits, store: Store | None = None) -> None:
        self.devices = devices
        self.limits = limits
        self.accounts = Accounts(limits.owner_memory_bytes or None)
        self.compiler = Compiler(devices)
        self.sessions = Sessions(self.compiler, limits, store, self.accounts)
        programs = self.compiler.programs
        self.served = Catalog(Loader(devices.cpu), programs, self.sessions)
        self.functions = Functions(devices.cpu, programs, self.served, self.accounts)
        self.uploads = Uploads()
        self._caches = self.functions.cache, programs

    def define(
        self, owner: str, session_id: str, carried: Sequence[tuple[Program, Sequence[Input]]]
    ) -> list[Graph]:
        """Keep a request's functions. Hold the graphs until the call is over."""
        functions, nbytes, session = [], 0, self.sessions.get(owner, session_id)
        for position, (program, constants) in enumerate(carried):
            try:
                functions.append(self.functions.define(owner, program, constants, session))
            except Error as error:
                raise labelled(f"functions[{position}]", error) from None
            if (nbytes := nbytes + functions[-1].nbytes) > _CARRIED_BYTES:
                raise ResourceExhausted(
                    f"the functions' steps are past the limit of {show_bytes(_CARRIED_BYTES)} for "
                    "one call; send them in several"
                )
        return functions

    def graph_of(self, owner: str, encoded: bytes, function: str, envelope: Envelope) -> Graph:
        """Of the function, if one is named, or else of the program with these bytes.

        It is linked to the versions that the envelope's session runs.
        """
        if function:
            return self.functions.find(owner, self.sessions.get(owner, envelope.session), function)
        programs = self.compiler.programs
        known: tuple[Graph, Envelope] | None = programs.get((owner, encoded))
        if known is None:
            own, find = Envelope(), self._finder(owner, envelope.session)
            decode = functools.partial(_decode, owner, encoded, own)
            if len(encoded) > _REMEMBERED_BYTES:
                known = linker.for_one_call(decode, find), own
            else:
                known = linker.unlinked(decode, find), own
                # It keeps its functions alive, even once they have left their own cache.
                nbytes = sum(each.nbytes for each in (known[0], *known[0].callees))
                programs.put((owner, encoded), known, nbytes + len(encoded), owner)
        graph, own = known
        if own.session or own.incarnation:
            envelope.join(own.session, own.incarnation)
        envelope.saw_raw |= own.saw_raw
        if graph.source:
            return self.served.link(graph, self.sessions.get(owner, envelope.session))
        return graph

    def graph_of_step(self, owner: str, operator: str, request: Message) -> tuple[Graph, Envelope]:
        """For a typed method. It takes the tensors out of the request."""
        envelope = Envelope()

        def decode(find: Find) -> Graph:
            return _decoder(owner, envelope, find).single(operator, request)

        find = self._finder(owner, getattr(request, "session", ""))
        return linker.for_one_call(decode, find), envelope

    def reset(self, key: SessionKey, functions: Sequence[str], cancel: Cancel) -> None:
        """Start these served functions afresh, and those that they run."""
        with self.sessions.using(key) as session:
            models = models_of(self.served, session, functions)
            if names := state_of(self.served, session, models):
                steps = [Step("drop", {}, {"name": name}) for name in names]
                graph = built_graph(key.owner, names, Block((), steps, ()), Effect.FREES, {})
                self.run(key, call_of(graph, (), cancel, True))
            self.served.release(session, models)

    def run(self, key: SessionKey | None, call: Call) -> None:
        """`drive`, for a call that can't pause."""
        for _ in self.drive(key, call):
            raise AssertionError("only the steps on a table's rows wait")

    def drive(self, key: SessionKey | None, call: Call) -> Steps[None]:
        """The driver: every call of every transport ends up here, and leaves with its outputs."""
        graph, succeeded, status = call.graph, False, "CANCELLED"
        session = self.sessions.enter(key) if key else self.sessions.stateless
        began, calls_begun = time.monotonic(), session.calls_begun
        first_run: Sequence[str] = ()
        has_sent_functions = not graph.version and (graph.callees or graph.name)
        if has_sent_functions:
            self.functions.enter(graph)
        try:
            if key and graph.versions:
                first_run = self.served.begin_with(session, graph)
            # First, since the call may need the memory.
            if call.release:
                session.results.release(call.release)
                session.state.forget_replies(call.release)
            if call.settled:
                session.state.forget_receipts(call.settled)
            if call.upload:
                self._upload(session, call, call.upload)
            if graph.state and (graph.name or graph.callees):  # Not a restore.
                check_no_earlier_state(self.served, session, graph)
            if (writers := session.durable_writers) and call.pauses_for_disk and call.writes:
                succeeded = yield from _commit_later(writers, call)
            if not succeeded:
                transaction.run(session, call)
                if call.blocked_on:
                    yield from session.waiters.wait(call, lambda: transaction.run(session, call))
            if call.keep and session.is_leaving:  # The results may have missed the move.
                raise session.absence()
            succeeded, status = True, "OK"
        except Exception as error:
            status = error.code.name if isinstance(error, Error) else INTERNAL.name
            if session.is_leaving:  # Its tensors may have gone from under the call.
                raise session.absence() from None
            raise
        finally:
            for version in graph.versions:
                usage = self.served.usage[version.info.name]
                usage.add(status, time.monotonic() - began, call.batch_size)
            # A refused call keeps no version, unless another call may have relied on that.
            if (
                first_run
                and not succeeded
                and session.calls == 1
                and session.calls_begun == calls_begun
            ):
                self.served.release(session, first_run)
            if has_sent_functions:
                self.functions.leave(graph)
            if key:
                self.sessions.leave(session)
            for cache in self._caches:
                if cache.waiting:
                    cache.settle(succeeded)

    def _upload(self, session: LiveSession, call: Call, upload: Upload) -> None:
        """A call that is wrong, or that won't fit, is refused before its inputs take memory."""
        claim = None
        if upload.leaves_sizes_known:
            claim = transaction.with_code(transaction.rehearse, session, call)
        call.data = upload.receive()
        del claim

    def _finder(self, owner: str, session_id: str) -> Find:
        return functools.partial(self.functions.find, owner, self.sessions.get(owner, session_id))


def _decode(owner: str, encoded: bytes, envelope: Envelope, find: Find) -> Graph:
    return _decoder(owner, envelope, find).program(Program.FromString(encoded))


def _decoder(owner: str, envelope: Envelope, find: Find) -> Decoder:
    decoder = Decoder(owner, find, lifts=True)
    decoder.envelope = envelope
    return decoder


def _commit_later(writers: Batcher[Call], call: Call) -> Steps[bool]:
    """Says whether it has run. If not it has changed nothing, and running it again tells why."""
    pause, has_run = Pause(is_long=False), False

    def report(succeeded: bool) -> None:
        nonlocal has_run
        has_run = succeeded and not call.blocked_on
        nbytes = sum(view.nbytes + _MOST_HEADER_BYTES for view in call.outputs)
        pause.is_quick = has_run and nbytes <= wire.PACKET_BYTES
        pause.end()

    writers.submit_later(call, call.cancel, report)
    yield pause
    return has_run


def call_of(
    graph: Graph, inputs: Sequence[Input], cancel: Cancel, in_session: bool, **fields: Any
) -> Call:
    """A call that is prepared on the spot. `fields` are more of `Call`'s."""
    graph.check_inputs(len(inputs))
    if fields.get("keep") and not in_session:
        raise InvalidArgument("keep needs a session, and the call names none")
    prepared = prepare(graph, inputs, in_session, bool(fields.get("keep")))
    return Call(graph, prepared, inputs, data_of(inputs), cancel, **fields)
