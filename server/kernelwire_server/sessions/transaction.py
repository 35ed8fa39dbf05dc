"""Runs programs on a session, each wholly or not at all, and at most once."""

import contextlib
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from kernelwire.errors import (
    DataLoss,
    FailedPrecondition,
    InvalidArgument,
    ResourceExhausted,
    show_bytes,
    show_name,
)
from kernelwire_server._native import Cancel, Reservation
from kernelwire_server.compiler.assembly import Residents
from kernelwire_server.compiler.executable import Destination, Launch, anywhere
from kernelwire_server.compiler.graph import Graph, Input, Stored, mark_of, models_in
from kernelwire_server.devices.cpu import bytes_of
from kernelwire_server.devices.device import raise_if_stopped
from kernelwire_server.devices.view import contiguous
from kernelwire_server.limits import check_name
from kernelwire_server.operators.registry import Effect
from kernelwire_server.sessions.compaction import compact
from kernelwire_server.sessions.preparation import Preparation, UndoLog
from kernelwire_server.sessions.receipts import REPLY_BYTES, reply_bytes
from kernelwire_server.sessions.records import (
    ENTRY_BYTES,
    Named,
    Output,
    Pin,
    Receipt,
    Result,
    TensorChange,
    TensorSpec,
)
from kernelwire_server.sessions.session import LiveSession
from kernelwire_server.sessions.store_rows import Commit

# Flags are slow to combine, so each call looks its own up.
_HARMLESS = (Effect.NONE, Effect.READS)
_FREEING = tuple(each | Effect.FREES for each in _HARMLESS)
_SHRINKING = tuple(each | Effect.SHRINKS for each in (*_HARMLESS, *_FREEING))


@dataclass(slots=True)
class Call:
    """A program to run and, afterwards, its reply. The fields are those of `RunRequest`."""

    graph: Graph
    inputs: Sequence[Input]
    cancel: Cancel
    destination: Destination = anywhere
    keep: Sequence[str] = ()
    holder: str = ""
    request_id: str = ""
    fingerprint: int = 0
    """Tells a retry from another request under the same id."""
    profile: dict[str, float] | None = None
    """If there is one, the run adds each step's seconds to it."""
    outputs: list[Output] = field(default_factory=list)
    kept: list[TensorSpec] = field(default_factory=list)

    @property
    def writes(self) -> bool:
        return self.graph.effect not in _HARMLESS

    @property
    def only_frees(self) -> bool:
        return self.graph.effect in _FREEING


def transact(session: LiveSession, calls: list[Call]) -> None:
    """Run the calls in order and commit them together. The caller holds the session's lock."""
    session.check_open()
    if session.untidy and calls[0].writes:  # Its readers may be gone by now.
        compact(session)
    transaction = _Transaction(session)
    try:
        for call in calls:
            transaction.run(call)
        transaction.commit()
    except BaseException:
        transaction.roll_back()
        raise
    else:
        transaction.conclude()
    finally:
        if transaction.borrowed:
            session.give_back(transaction.borrowed)


def rehearse(session: LiveSession, call: Call, input_bytes: int) -> Reservation | None:
    """`Service.rehearse`, for a call in a session."""
    session.check_open()
    transaction = _Transaction(session)
    try:
        if call.request_id and call.writes and transaction.earlier(call):
            session.devices.cpu.make_room(input_bytes, call.cancel)
            return None
        _, preparation, claim = transaction.prepare(call)
        preparation.make_room(call.cancel, input_bytes, load=False)
        return claim
    finally:
        session.give_back(transaction.borrowed)


class _Transaction:
    def __init__(self, session: LiveSession) -> None:
        self.borrowed: list[str] = []
        self._changes: dict[str, TensorChange] = {}
        self._session = session
        self._cpu = session.devices.cpu
        self._receipts: dict[str, Receipt] = {}
        self._results: list[Result] = []
        self._undo: UndoLog = []
        self._written: list[str] = []
        self._dropped: list[str] = []
        self._pins: list[Pin] = []
        """On the tensors that were truncated, whose rows an undo would need."""

    def earlier(self, call: Call) -> Receipt | None:
        """The receipt of a write that this one repeats. Otherwise there is room for a new one."""
        session, request_id = self._session, call.request_id
        check_name("request_id", request_id)
        receipt = self._receipts.get(request_id) or session.receipts.get(session.spec, request_id)
        if not (receipt or call.only_frees):
            session.receipts.check_room(session.spec)
        return receipt

    def prepare(self, call: Call) -> tuple[Launch, Preparation, Reservation | None]:
        """Check the call, all but its values, and claim its owner's room for what it will add."""
        session, held = self._session, {}
        tensors, results = session.tensors, session.results
        for name in call.graph.names:
            held[name] = tensors.get(name) or results.find(name)
        for each in call.inputs:
            if type(each) is Stored:
                held[each.name] = tensors.get(each.name) or results.find(each.name)
        residents, names = tuple.__new__(Residents, (session.spec.id, held)), list(held)
        launch = session.compiler.launch(
            call.graph, call.inputs, call.cancel, residents, bool(call.keep)
        )
        if session.store:
            self._borrow([names[at] for at, _ in launch.executable.effects.reads])
        if call.keep:
            self._check_keep(call, launch, names)
        preparation = Preparation(session, launch, names)
        claim = self._claim(call, launch, preparation) if session.account.limit else None
        return launch, preparation, claim

    def run(self, call: Call) -> None:
        remembered, cancel = call.request_id and call.writes, call.cancel
        if remembered and (earlier := self.earlier(call)):
            return _replay(earlier, call)
        launch, preparation, _claim = self.prepare(call)
        launch.check_values()
        if not call.keep:
            launch.aim(call.destination)
        preparation.make_room(cancel)
        preparation.apply(self._undo, cancel)
        views = launch.execute(cancel, call.profile)
        raise_if_stopped(cancel)

        versions, outputs = preparation.versions(), []
        for position, view in enumerate(views):
            slot = launch.results[position].storage
            pin = preparation.pin(slot) if view.storage is launch.storages[slot] else None
            outputs.append(Output(view, pin))
        if call.keep:
            self._keep(call, outputs, launch)
        else:
            call.outputs = outputs
        if remembered:
            self._receipts[call.request_id] = self._receipt(call)
        if call.graph.state:
            self._mark_state(versions, call.graph.state)
        if launch.executable.effects.drops:
            self._dropped += [name for name, named in versions.items() if named is None]
        if versions:
            self._publish(versions, preparation)

    def commit(self) -> None:
        session = self._session
        if session.store and (self._changes or self._receipts):
            tensors = {name: session.tensors.get(name) for name in self._changes}
            commit = Commit(session.spec, tensors, self._changes, self._receipts, session.devices)
            session.store.commit(commit)
        if self._receipts:
            session.receipts.add(session.spec, self._receipts.items())
        if self._dropped:
            session.results.release(self._dropped)
        for result in self._results:
            session.results.add(result)

    def conclude(self) -> None:
        """After the commit."""
        session = self._session
        session.followers.wake(self._written)
        if self._written and session.untidy:
            self._pins.clear()
            self._undo.clear()
            compact(session)

    def roll_back(self) -> None:
        while self._undo:
            with contextlib.suppress(DataLoss):  # A lost device has nothing left to restore.
                undo, arguments = self._undo.pop()
                undo(*arguments)

    def _claim(self, call: Call, launch: Launch, preparation: Preparation) -> Reservation | None:
        account, growth = self._session.account, preparation.growth()
        kept = sum(view.nbytes + ENTRY_BYTES for view in launch.results[: len(call.keep)])
        if growth <= 0 and account.allows("results", kept):
            kept = 0
        if growth + kept > 0:
            return account.claim("calls", growth + kept)
        adds_only_a_receipt = call.request_id and not growth and Effect.WRITES in call.graph.effect
        if adds_only_a_receipt and not account.allows("receipts", ENTRY_BYTES):
            account.claim("receipts", 0)  # Refuses if the owner is past its limit already.
        return None

    def _borrow(self, names: Iterable[str]) -> None:
        for name in names:
            self._session.borrow(name)
            self.borrowed.append(name)

    def _mark_state(self, versions: dict[str, Named | None], state: dict[str, str]) -> None:
        """A buffer stays that of each served name that has used it, whoever writes it next."""
        for name, model in state.items():
            if named := versions.get(name):
                old = self._session.tensors.get(name, named).spec.model
                mark = old if old == model else mark_of([*models_in(old), *models_in(model)])
                if mark != named.spec.model:
                    versions[name] = named._replace(spec=named.spec._replace(model=mark))

    def _publish(self, versions: dict[str, Named | None], preparation: Preparation) -> None:
        session = self._session
        if session.store:
            self._borrow(versions)  # Until the commit, the disk has only the old versions.
            for name, change in preparation.changes():
                if change.replaced or name not in self._changes:
                    self._changes[name] = change
                else:
                    self._changes[name].byte_ranges += change.byte_ranges
                    self._changes[name].cuts += change.cuts
        self._undo.append((session.assign, (session.assign(versions),)))
        self._written += versions
        for name, named, truncated in preparation.shrunk():
            session.untidy.add(name)
            if truncated:
                self._pins.append(named.readers.pin())

    def _check_keep(self, call: Call, launch: Launch, names: Sequence[str]) -> None:
        outputs, effects = launch.executable.outputs, launch.executable.effects
        written = {names[write.name] for write in effects.writes}
        if len(set(call.keep)) != len(call.keep) or len(call.keep) != outputs:
            raise InvalidArgument(f"keep must have a different name for each of {outputs} outputs")
        for name in call.keep:
            check_name("a name in keep", name)
            if name in written or name in self._session.tensors:
                raise InvalidArgument(f"keep has {show_name(name)}, which is a named tensor")
            results = self._session.results
            # A holder repeats a name only in a retry, and has seen no earlier result under it.
            if name in results and not (call.holder and results.get(name).holder == call.holder):
                raise InvalidArgument(f"keep has {show_name(name)}, which is a result already")
        if call.holder:
            check_name("holder", call.holder)
        self._session.check_room(outputs + effects.added_names)

    def _keep(self, call: Call, outputs: Sequence[Output], launch: Launch) -> None:
        call.kept, homes, note = [], launch.executable.results, self._session.account.note
        for name, (view, pin), home in zip(call.keep, outputs, homes, strict=False):
            spec = TensorSpec(name, view.dtype, view.shape, home.device.name, home.texture)
            charges = self._cpu.reserve(ENTRY_BYTES), note("results", ENTRY_BYTES + spec.nbytes)
            self._results.append(
                Result(spec, view.storage, view.strides, pin, call.holder, charges)
            )
            call.kept.append(spec)

    def _receipt(self, call: Call) -> Receipt:
        # Dropping must work when memory is full, and can't happen more often than names are made.
        # So must truncating, which `check_room` bounds.
        reserve = (
            self._cpu.reserve_if_free if call.graph.effect in _SHRINKING else self._cpu.reserve
        )
        charge = None if call.only_frees else reserve(ENTRY_BYTES)
        charges = (charge, self._session.account.note("receipts", ENTRY_BYTES)) if charge else ()
        outputs, reply_charges = self._reply(call)
        return Receipt(call.fingerprint, outputs, time.monotonic(), charges, reply_charges)

    def _reply(
        self, call: Call
    ) -> tuple[list[tuple[TensorSpec, bytes]] | None, tuple[Reservation, ...]]:
        """A copy of the outputs and its charges, if there is room for them."""
        nbytes = reply_bytes([0] * len(call.kept) + [view.nbytes for view, _ in call.outputs])
        if nbytes > REPLY_BYTES:
            return None, ()
        try:
            note = self._session.account.note
            charges = (self._cpu.reserve(nbytes), note("receipts", nbytes)) if nbytes else ()
        except ResourceExhausted:
            return None, ()
        outputs = [(spec, b"") for spec in call.kept] if call.kept else []
        for view, _ in call.outputs:
            outputs.append((TensorSpec("", view.dtype, view.shape, "cpu"), bytes_of(view)))
        return outputs, charges


def _replay(receipt: Receipt, call: Call) -> None:
    shown = show_name(call.request_id)
    if receipt.fingerprint != call.fingerprint:
        raise InvalidArgument(f"request_id {shown} was used for another request; use a new one")
    if receipt.outputs is None:
        raise FailedPrecondition(
            f"request_id {shown} was applied already, and its outputs were too large to remember "
            f"(over {show_bytes(REPLY_BYTES)}, or past the room for replies); "
            "read what it wrote instead"
        )
    call.kept = [spec for spec, _ in receipt.outputs if spec.name]
    call.outputs = [
        Output(contiguous(np.frombuffer(data, np.uint8), spec.dtype, spec.shape))
        for spec, data in receipt.outputs
        if not spec.name
    ]
