"""Runs calls on a session, each wholly or not at all, and at most once.

The native `Transaction` binds, grows, runs, and publishes or undoes. This module decides what may
run, finds the room for it, and puts the store's commit between the run and the publishing.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from kernelwire.dtypes import INT64
from kernelwire.errors import (
    Error,
    FailedPrecondition,
    InvalidArgument,
    Reason,
    ResourceExhausted,
    show_bytes,
    show_name,
)
from kernelwire_server._native import (
    ENTRY_BYTES,
    MOST_REPLY_BYTES,
    Job,
    OutOfRange,
    Reservation,
    Transaction,
)
from kernelwire_server.compiler.assembly import Residents
from kernelwire_server.compiler.compilations import Request
from kernelwire_server.compiler.executable import Executable, size_in, values_of
from kernelwire_server.compiler.graph import Inline
from kernelwire_server.devices.device import labelled
from kernelwire_server.devices.records import Receipt
from kernelwire_server.devices.view import contiguous
from kernelwire_server.limits import check_name
from kernelwire_server.operators.planned_state import Blocked, Resident, unchanging
from kernelwire_server.operators.registry import Effect
from kernelwire_server.sessions.call import Blockage, Call, data_of, version_of
from kernelwire_server.sessions.results import Result
from kernelwire_server.sessions.session import NATIVE_ERRORS, LiveSession

T = TypeVar("T")

# How a receipt is charged, in the order of `Launch::Charge`. Dropping must work when memory is
# full, and can't happen more often than names are made. So must truncating.
_NEVER, _IF_FREE, _ALWAYS, _WITH_REPLY = range(4)
_FREEING = (Effect.FREES, Effect.FREES | Effect.READS)
_SHRINKING = tuple(Effect.SHRINKS | each for each in (Effect.NONE, Effect.READS, *_FREEING))


class _Uncompiled(Exception):
    """No executable fits. `args[0]` is the request for one, to compile with no session held."""


class _Unloaded(Exception):
    """A reader has met a tensor that is only on the disk. Loading it takes the writer's turn."""


class _Pending(NamedTuple):
    """What a transaction's calls have beside its native part."""

    held: list[object]
    """Claims and reservations, which last until its end."""
    after_commit: list[Callable[[], None]]


def run(session: LiveSession, call: Call) -> None:
    """Afterwards it has its outputs, or else `blocked_on`."""
    with contextlib.suppress(Blocked):
        with_code(_attempt, session, call)


def with_code(attempt: Callable[[LiveSession, Call], T], session: LiveSession, call: Call) -> T:
    """Make the attempt and, if it finds no executable, compile one and make it again."""
    while True:
        try:
            return attempt(session, call)
        except _Uncompiled as missing:
            request = missing.args[0]
        except NATIVE_ERRORS as error:
            raise session.explained(error, call.cancel) from None
        call.compiled = request.layouts, session.compiler.compile(request, call.cancel)


def _attempt(session: LiveSession, call: Call) -> None:
    if (writes := call.writes) and (writers := session.durable_writers):
        return writers.submit(call, call.cancel)
    try:
        return transact(session, (call,), writes)
    except _Unloaded:
        pass
    transact(session, (call,))


def transact(session: LiveSession, calls: Sequence[Call], writes: bool = True) -> None:
    """Run the calls in order and commit them together."""
    transaction = Transaction(session.state, writes, calls[0].cancel)
    pending = _Pending([], [])
    try:
        for call in calls:
            _execute(session, transaction, call, writes, pending)
        if writes:
            if session.store:
                session.store.commit(session.spec, transaction, session.devices)
            transaction.publish()
        for change in pending.after_commit:
            change()
    except BaseException:
        for call in calls:
            call.outputs = ()
        raise
    finally:
        pending.held.clear()
        pending.after_commit.clear()
        transaction.close()
    if session.store:
        session.note_use({name: None for call in calls for name in call.prepared.names})
    if writes and session.followers.waiting:
        written = (call.prepared.names for call in calls if not call.blocked_on)
        session.followers.wake([name for names in written for name in names])


def rehearse(session: LiveSession, call: Call) -> Reservation | None:
    """An attempt that checks a call whose upload is to come, and makes room for both.

    Gives its claim on the owner's limit, to hold until just before the call runs.
    """
    assert call.upload
    transaction = Transaction(session.state, False, call.cancel)
    try:
        if call.request_id and call.writes and _earlier(transaction, call):
            session.devices.cpu.make_room(call.upload.nbytes, call.cancel)
            return None
        executable = _start(session, transaction, call)
        if executable.waits_for is None:
            _check_names(session, transaction, call, executable)
        claim = _claim(session, transaction, call) if session.account.limit else None
        nbytes = call.upload.nbytes + _bytes_to_load(transaction)
        _make_room(session, transaction, call, executable, nbytes)
        return claim
    finally:
        transaction.close()


def job_for(session: LiveSession, call: Call) -> tuple[Executable, Job]:
    """An attempt that only finds the call's code, and works out its sizes."""
    transaction = Transaction(session.state, False, call.cancel)
    try:
        return _start(session, transaction, call), transaction.job()
    finally:
        transaction.close()


def _execute(
    session: LiveSession, transaction: Transaction, call: Call, writes: bool, pending: _Pending
) -> None:
    remembered, call.blocked_on = call.request_id and call.writes, None
    if remembered and (receipt := _earlier(transaction, call)):
        return _replay(receipt, call)
    executable = _start(session, transaction, call)
    if executable.waits_for is not None:
        need = call.prepared.key, *call.prepared.names, *_arguments(call, executable)
        return _block(transaction, call, executable.waits_for, need)
    if call.keep or executable.most_added_names:
        written = [call.prepared.names[at] for at, _ in executable.writes]
        pending.held.append(session.results.reserve(call.keep, call.holder, written))
        _check_names(session, transaction, call, executable)
    if session.account.limit:
        pending.held.append(_claim(session, transaction, call))
    if executable.checks:
        _check_values(transaction, call, executable)
    for slot in executable.seeds:
        transaction.give(slot, os.urandom(INT64.itemsize))
    if call.destination and not call.keep and transaction.output_bytes() > call.inline_bytes:
        for position, target in enumerate(call.destination(transaction.layouts())):
            if target is not None:
                transaction.aim(position, target)

    if session.store and (unloaded := transaction.unloaded()):
        if not writes:
            raise _Unloaded
        _make_room(session, transaction, call, executable, _bytes_to_load(transaction))
        session.load(transaction, unloaded, call.cancel)
    if not transaction.fits():
        _make_room(session, transaction, call, executable, 0)
    outputs = _run_code(transaction, call, executable)

    if call.keep:
        results = [Result(tensor, call.holder, session.charges_for(tensor)) for tensor in outputs]
        call.kept = [tensor.spec for tensor in outputs]
        pending.after_commit.append(functools.partial(session.results.add, results))
    else:
        call.outputs = outputs
    if executable.drops:
        dropped = [call.prepared.names[at] for at in executable.drops]
        pending.after_commit.append(functools.partial(session.results.release, dropped))
    if remembered:
        transaction.remember(call.request_id, call.fingerprint, receipt_charge(call), call.cancel)


def receipt_charge(call: Call) -> int:
    if Effect.TAKES in (effect := call.graph.effect):
        return _WITH_REPLY
    return _NEVER if effect in _FREEING else _IF_FREE if effect in _SHRINKING else _ALWAYS


def _start(session: LiveSession, transaction: Transaction, call: Call) -> Executable:
    """Bind the call's names, and start the first executable whose guards hold."""
    graph, prepared = call.graph, call.prepared
    layouts = found = transaction.bind(prepared.names)
    if graph.state:  # Copies of one model's file have one key, and mark their buffers differently.
        layouts += "\0".join(graph.state.values()).encode()
    data = call.data + data_of(graph.literals) if graph.literals else call.data
    known = session.compiler.executables(prepared, layouts)
    if call.compiled and call.compiled[0] == layouts:
        known = (call.compiled[1], *known)
    for executable in known:
        if transaction.start(executable.code, _arguments(call, executable), data):
            break
    else:
        request = _request_for(session, transaction, call, layouts)
        # Once it has compiled, other calls have changed the session, and might do so every time.
        # A short durable write compiles in less time than it would take to break up its batch.
        if not (call.compiled or (session.store and call.writes and request.is_short)):
            raise _Uncompiled(request)
        executable = session.compiler.compile(request, call.cancel)
        if not transaction.start(executable.code, _arguments(call, executable), data):
            raise AssertionError("the guards fail for the call that they were compiled for")
    call.ran = session, found, executable
    return executable


def _block(transaction: Transaction, call: Call, place: int, need: Hashable) -> None:
    seen = version_of(transaction.bound()[place])
    call.blocked_on = Blockage(call.prepared.names[place], seen, need)


def _arguments(call: Call, executable: Executable) -> list[int]:
    if not executable.size_inputs:
        return call.prepared.arguments
    return call.prepared.arguments + [size_in(call.operand(at)) for at in executable.size_inputs]


def _request_for(
    session: LiveSession, transaction: Transaction, call: Call, layouts: bytes
) -> Request:
    tensors = [Resident(each.spec, each.strides) if each else None for each in transaction.bound()]
    held = dict(zip(call.prepared.names, tensors, strict=True))
    residents = Residents(session.spec.id, held) if session.spec.id else None
    return Request(call.graph, call.prepared, layouts, residents, call.operands())


def _check_names(
    session: LiveSession, transaction: Transaction, call: Call, executable: Executable
) -> None:
    """Those that the call adds to the session."""
    names, results = call.prepared.names, session.results
    if call.keep:
        if len(set(call.keep)) != len(call.keep) or len(call.keep) != executable.outputs:
            raise InvalidArgument(
                f"keep must have a different name for each of {executable.outputs} outputs"
            )
        written = {names[at] for at, _ in executable.writes}
        for name in call.keep:
            check_name("a name in keep", name)
            if name in written or transaction.has_tensor(name):
                raise InvalidArgument(f"keep has {show_name(name)}, which is a named tensor")
            # A holder repeats a name only in a retry, and has seen no earlier result under it.
            if (result := results.find(name)) and not (
                call.holder and result.holder == call.holder
            ):
                raise InvalidArgument(f"keep has {show_name(name)}, which is a result already")
        if call.holder:
            check_name("holder", call.holder)
        session.check_room(transaction, executable.outputs + executable.added_names)
    for at, label in executable.writes if executable.most_added_names else ():
        try:
            check_name("name", names[at])
            if results.find(names[at]):  # Since the call bound its names.
                raise unchanging(names[at])
            session.check_room(transaction, executable.most_added_names)
        except Error as error:
            raise labelled(label, error) from None


def _check_values(transaction: Transaction, call: Call, executable: Executable) -> None:
    operands = call.operands()
    for position, slot, check, label in executable.checks:
        operand = None if position is None else operands[position]
        try:
            if isinstance(operand, Inline):
                check(values_of(operand))
            else:
                check(np.array(transaction.size_in(slot), INT64))
        except Error as error:
            raise labelled(label, error) from None


def _claim(session: LiveSession, transaction: Transaction, call: Call) -> Reservation | None:
    """The owner's room for what the call will add."""
    account, growth = session.account, transaction.growth()
    kept = transaction.output_bytes() + ENTRY_BYTES * len(call.keep) if call.keep else 0
    if growth <= 0 and account.allows("results", kept):
        kept = 0
    if growth + kept > 0:
        return account.claim("calls", growth + kept)
    adds_only_a_receipt = call.request_id and not growth and Effect.WRITES in call.graph.effect
    if adds_only_a_receipt and not account.allows("receipts", ENTRY_BYTES):
        account.claim("receipts", 0)  # Refuses if the owner is past its limit already.
    return None


def _bytes_to_load(transaction: Transaction) -> int:
    bound = transaction.bound() if (unloaded := transaction.unloaded()) else []
    specs = (tensor.spec for at in unloaded if (tensor := bound[at]))
    return sum(spec.nbytes for spec in specs if spec.device == "cpu")


def _make_room(
    session: LiveSession, transaction: Transaction, call: Call, executable: Executable, more: int
) -> None:
    """For the whole call at once, and so many more bytes. Otherwise nothing gives way."""
    make_room = session.devices.cpu.make_room
    try:
        make_room(transaction.bytes_needed() + more, call.cancel)
    except ResourceExhausted:
        transaction.free_forgotten_rows(call.cancel)
        needed = transaction.bytes_needed()
        try:
            make_room(needed + more, call.cancel)
        except ResourceExhausted as error:
            label = _culprit(transaction, executable) if needed > more else ""
            raise labelled(label, error) from None


def _run_code(transaction: Transaction, call: Call, executable: Executable) -> list[Any]:
    seconds: list[float] | None = None if call.profile is None else []
    walk = None
    if call.graph.batches and seconds is None:
        transaction.allow(call.batching)
    if executable.accelerator:
        execute = executable.accelerator.execute
        walk = functools.partial(execute, executable.legend, call.cancel, seconds)
    try:
        outputs = transaction.run(call.cancel, call.keep, walk, seconds)
    except OutOfRange as error:
        tag, value, low, high = error.args
        label, refuse = executable.refusals[tag]
        if isinstance(refusal := refuse(value=value, low=low, high=high), Blocked):
            _block(transaction, call, refusal.place, id(call))  # Its inputs' values may matter.
        raise labelled(label, refusal) from None
    except Error as error:
        raise labelled(_culprit(transaction, executable), error) from None
    if call.graph.batches:
        call.batch_size = transaction.batch_size()
    if seconds and call.profile is not None:
        for label, spent in zip(executable.legend.labels, seconds, strict=True):
            step = label or "inputs"
            call.profile[step] = call.profile.get(step, 0) + spent
    return outputs


def _culprit(transaction: Transaction, executable: Executable) -> str:
    write, instruction = transaction.culprit()
    if write >= 0:
        return executable.writes[write][1]
    return executable.legend.labels[instruction] if instruction >= 0 else ""


def _earlier(transaction: Transaction, call: Call) -> Receipt | None:
    """The receipt of a write that this one repeats. Otherwise there is room for a new one."""
    check_name("request_id", call.request_id)
    return transaction.earlier(call.request_id, call.graph.effect not in _FREEING)


def _replay(receipt: Receipt, call: Call) -> None:
    shown = show_name(call.request_id)
    if receipt.fingerprint != call.fingerprint:
        raise InvalidArgument(
            f"request_id {shown} was used for another request; use a new one",
            Reason.REQUEST_ID_REUSED,
        )
    if receipt.outputs is None:
        raise FailedPrecondition(
            f"request_id {shown} was applied already, and its outputs were too large to remember "
            f"(over {show_bytes(MOST_REPLY_BYTES)}, or past the room for replies); "
            "read what it wrote instead",
            Reason.REPLY_LOST,
        )
    call.kept = [spec for spec, _ in receipt.outputs if spec.name]
    call.outputs = [
        contiguous(data, spec.dtype, spec.shape) for spec, data in receipt.outputs if not spec.name
    ]
