"""Takes a session from one server to another, whole: handles, followers and retries all go on.

It travels as pieces that can be pickled, a tensor at a time, so a durable one may be larger than
memory. The pieces are trusted, so no RPC takes them.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from kernelwire.dtypes import Array
from kernelwire_server._native import Cancel
from kernelwire_server.compiler.graph import Block, Inline, Input, Step, Stored, built_graph
from kernelwire_server.devices.records import Receipt, TensorSpec
from kernelwire_server.devices.view import contiguous
from kernelwire_server.operators.registry import Effect
from kernelwire_server.service.service import Service, call_of
from kernelwire_server.sessions import transaction
from kernelwire_server.sessions.call import Call
from kernelwire_server.sessions.registry import SessionKey
from kernelwire_server.sessions.session import LiveSession
from kernelwire_server.sessions.snapshot import chunks_of, filled, snapshot
from kernelwire_server.sessions.store.rows import SessionSpec


class _Header(NamedTuple):
    """The first piece. The named tensors' bytes follow it."""

    spec: SessionSpec
    sequences: set[str] | None
    receipts: list[Receipt]
    tensors: list[tuple[TensorSpec, int, list[tuple[int, int]]]]
    """Each with its identity and its cuts."""


class _Result(NamedTuple):
    """Its bytes follow it."""

    spec: TensorSpec
    holder: str


class Departure:
    """The session's writers wait until this ends. Readers go on until the last pieces."""

    def __init__(self, service: Service, key: SessionKey) -> None:
        self._sessions = service.sessions
        with contextlib.ExitStack() as held:
            self._session = session = held.enter_context(service.sessions.using(key))
            _, chunks = held.enter_context(snapshot(session, Cancel(), holds_writers=True))
            self.pieces = held.enter_context(contextlib.closing(self._pieces(chunks)))
            self._held = held.pop_all()

    def complete(self) -> None:
        """Delete it here. The calls that waited are told that it has moved."""
        with self._held:
            self._sessions.remove(self._session, Cancel())

    def cancel(self) -> None:
        self._session.is_leaving = False
        self._held.close()

    def _pieces(self, chunks: Iterator[Array]) -> Any:
        session, state = self._session, self._session.state
        tensors = [(each.spec, each.identity, each.cuts) for each in state.tensors()]
        yield _Header(session.spec, session.sequences, state.receipts(), tensors)
        yield from (chunk.copy() for chunk in chunks)  # A view would hold its whole tensor.
        session.is_leaving = True
        for spec, holder in [(each.tensor.spec, each.holder) for each in session.results.listing()]:
            if session.results.find(spec.name):
                (view,) = _run(session, Stored(spec.name)).outputs
                yield _Result(spec, holder)
                yield from chunks_of(session, view, "cpu", 0, view.size, Cancel())


def receive(service: Service, header: _Header, pieces: Iterator[Any]) -> None:
    """Make the session of a `Departure`. If this fails, the caller must discard it."""
    devices, cancel = service.devices, Cancel()
    with service.sessions.adopting(header.spec) as session:
        session.sequences = header.sequences
        for spec, identity, cuts in header.tensors:
            storage = devices.placed(spec, filled(devices.cpu, spec, pieces))
            with session.transaction(True, cancel) as writer:
                session.state.add_stored(spec, identity, cuts)
                writer.bind([spec.name])
                session.give(writer, 0, spec, storage)
                if session.store:
                    session.store.add(session.spec, [writer.pin(0)], (), devices)
            del storage  # So that it can be unloaded for the next.
        if session.store:
            session.store.add(session.spec, (), header.receipts, devices)
        for receipt in header.receipts:
            session.state.add_receipt(receipt)
        for spec, holder in pieces:
            view = contiguous(filled(devices.cpu, spec, pieces), spec.dtype, spec.shape)
            place = {"device": spec.device, "storage": "texture" if spec.texture else ""}
            put = Step("put", {"value": "x"}, place, results=["x'"])
            _run(session, Inline(view, owned=True), put, keep=[spec.name], holder=holder)


def _run(session: LiveSession, value: Input, *steps: Step, **fields: Any) -> Call:
    block = Block(["x"], steps, steps[-1].results if steps else ["x"])
    graph = built_graph(session.spec.owner, (), block, Effect.READS, {})
    transaction.run(session, call := call_of(graph, [value], Cancel(), True, **fields))
    return call
