"""Runs programs on a session, each wholly or not at all, and at most once."""

import contextlib
import time
from collections.abc import Sequence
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
from kernelwire.wire import writes
from kernelwire_server._native import Cancel
from kernelwire_server.devices.cpu import array_of
from kernelwire_server.devices.device import raise_if_stopped
from kernelwire_server.devices.view import View, contiguous
from kernelwire_server.limits import check_name
from kernelwire_server.operators.plan import Plan
from kernelwire_server.programs.executor import execute, make_room
from kernelwire_server.programs.outputs import Destination, anywhere, for_caller, for_session
from kernelwire_server.programs.program import Operand, Program
from kernelwire_server.sessions.drafts import Drafts, UndoLog
from kernelwire_server.sessions.locks import holding
from kernelwire_server.sessions.receipts import REPLY_BYTES, reply_bytes
from kernelwire_server.sessions.records import (
    ENTRY_BYTES,
    Named,
    Output,
    Receipt,
    Result,
    TensorChange,
    TensorSpec,
)
from kernelwire_server.sessions.session import Session
from kernelwire_server.sessions.store import Commit


@dataclass(slots=True)
class Call:
    """A program to run and, afterwards, its reply. The fields are those of `RunRequest`."""

    program: Program
    inputs: Sequence[Operand]
    cancel: Cancel
    destination: Destination = anywhere
    request_id: str = ""
    fingerprint: int = 0
    """Tells a retry from another request under the same id."""
    keep: Sequence[str] = ()
    holder: str = ""
    outputs: list[Output] = field(default_factory=list)
    kept: list[TensorSpec] = field(default_factory=list)
    writes: bool = field(init=False)

    def __post_init__(self) -> None:
        self.writes = any(writes(step.operator, step.arguments) for step in self.program.steps)

    @property
    def remembered(self) -> bool:
        return bool(self.request_id) and self.writes

    @property
    def only_drops(self) -> bool:
        return all(step.operator == "drop" for step in self.program.steps)


def transact(session: Session, calls: list[Call]) -> None:
    """Run the calls in order and commit them together. The caller holds the session's lock."""
    session.check_open()
    transaction = _Transaction(session)
    try:
        for call in calls:
            transaction.run(call)
        transaction.commit()
    except BaseException:
        transaction.roll_back()
        raise
    finally:
        session.give_back(transaction.borrowed)


def rehearse(session: Session, call: Call, input_bytes: int) -> None:
    """Check a call whose inputs are still to come, and make room for it and them."""
    session.check_open()
    transaction = _Transaction(session)
    try:
        if transaction.earlier(call):
            session.devices.cpu.make_room(input_bytes, call.cancel)
        else:
            plan, drafts, planned = transaction.lower(call)
            with holding(session.loading, call.cancel):
                extra = input_bytes + session.bytes_to_load(drafts.on_disk)
                make_room(plan, planned, call.cancel, extra)
    finally:
        session.give_back(transaction.borrowed)


class _Transaction:
    def __init__(self, session: Session) -> None:
        self.borrowed: list[str] = []
        self._changes: dict[str, TensorChange] = {}
        self._session = session
        self._cpu = session.devices.cpu
        self._receipts: dict[str, Receipt] = {}
        self._results: list[Result] = []
        self._undo: UndoLog = []

    def earlier(self, call: Call) -> Receipt | None:
        """The receipt of a write that this one repeats."""
        if not call.remembered:
            return None
        check_name("request_id", call.request_id)
        session, request_id = self._session, call.request_id
        return self._receipts.get(request_id) or session.receipts.get(session.spec, request_id)

    def lower(self, call: Call) -> tuple[Plan, Drafts, list[View]]:
        session, plan = self._session, Plan(self._cpu)
        if call.remembered and not call.only_drops:
            session.receipts.check_room(session.spec)
        drafts = Drafts(session, plan, self._undo, self._borrow)
        planned = drafts.lower(call.program, call.inputs)
        if not call.keep:
            return plan, drafts, for_caller(plan, planned, call.destination)
        self._check_keep(call, len(planned), drafts)
        return plan, drafts, [for_session(plan, view) for view in planned]

    def run(self, call: Call) -> None:
        if earlier := self.earlier(call):
            return _replay(earlier, call)
        plan, drafts, planned = self.lower(call)
        if drafts.on_disk:
            session = self._session
            with holding(session.loading, call.cancel):
                make_room(plan, planned, call.cancel, session.bytes_to_load(drafts.on_disk))
                for name, slot in drafts.on_disk.items():
                    slot.storage = session.load(name, call.cancel)
        views = execute(plan, planned, call.cancel)
        raise_if_stopped(call.cancel)

        if call.keep:
            results = [
                self._result(name, view, plan_view, drafts, call.holder)
                for name, view, plan_view in zip(call.keep, views, planned, strict=True)
            ]
            self._results += results
            call.kept = [result.spec for result in results]
        else:
            call.outputs = [Output(v, drafts.pin(p)) for v, p in zip(views, planned, strict=True)]
        if call.remembered:
            self._receipts[call.request_id] = self._receipt(call)
        for name, named, change in drafts.changes():
            self._publish(name, named, change)

    def commit(self) -> None:
        session = self._session
        if session.store and (self._changes or self._receipts):
            tensors = {name: session.tensors.get(name) for name in self._changes}
            commit = Commit(session.spec, tensors, self._changes, self._receipts, session.devices)
            session.store.commit(commit)
        session.receipts.add(session.spec, self._receipts.items())
        for result in self._results:
            session.results.add(result)

    def roll_back(self) -> None:
        while self._undo:
            with contextlib.suppress(DataLoss):  # A lost device has nothing left to restore.
                self._undo.pop()()

    def _borrow(self, name: str) -> None:
        self._session.borrow(name)
        self.borrowed.append(name)

    def _publish(self, name: str, named: Named | None, change: TensorChange) -> None:
        session = self._session
        if change.replaced or name not in self._changes:
            self._changes[name] = change
        else:
            self._changes[name].byte_ranges += change.byte_ranges
        self._borrow(name)  # Until the commit, the disk has only the old version.
        previous = session.tensors.get(name)
        self._undo.append(lambda: session.assign(name, previous))
        session.assign(name, named)

    def _check_keep(self, call: Call, outputs: int, drafts: Drafts) -> None:
        if len(set(call.keep)) != len(call.keep) or len(call.keep) != outputs:
            raise InvalidArgument(f"keep must have a different name for each of {outputs} outputs")
        for name in call.keep:
            check_name("a name in keep", name)
            if drafts.exists(name):
                raise InvalidArgument(f"keep has {show_name(name)}, which is a named tensor")
            results = self._session.results
            # A holder repeats a name only in a retry, and has seen no earlier result under it.
            if name in results and not (call.holder and results.get(name).holder == call.holder):
                raise InvalidArgument(f"keep has {show_name(name)}, which is a result already")
        if call.holder:
            check_name("holder", call.holder)
        self._session.check_room(outputs + drafts.added_names)

    def _result(self, name: str, view: View, planned: View, drafts: Drafts, holder: str) -> Result:
        slot = planned.storage
        spec = TensorSpec(name, view.dtype, view.shape, slot.device.name, slot.texture)
        charge = self._cpu.reserve(ENTRY_BYTES)
        return Result(spec, view, slot.device, drafts.pin(planned), holder, charge)

    def _receipt(self, call: Call) -> Receipt:
        # Dropping must work when memory is full, and can't happen more often than names are made.
        charge = None if call.only_drops else self._cpu.reserve(ENTRY_BYTES)
        bare = Receipt(call.fingerprint, None, time.monotonic(), charge)
        views = [output.view for output in call.outputs]
        nbytes = reply_bytes([0] * len(call.kept) + [view.nbytes for view in views])
        if nbytes > REPLY_BYTES:
            return bare
        try:
            reply_charge = self._cpu.reserve(nbytes) if nbytes else None
        except ResourceExhausted:
            return bare
        outputs = [(spec, b"") for spec in call.kept] + [
            (TensorSpec("", view.dtype, view.shape, "cpu"), array_of(view).tobytes())
            for view in views
        ]
        return bare._replace(outputs=outputs, reply_charge=reply_charge)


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
