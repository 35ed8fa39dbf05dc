"""`batch=True`: the calls that arrive during a run of a function make up its next one.

One of their threads runs the function in a `map` over their stacked inputs, under its own deadline.
If that passes, the others wait for the next batch. If anything else fails, each runs alone.
"""

import dataclasses
import threading
from collections.abc import Hashable, Sequence
from typing import Any
from weakref import WeakValueDictionary

from kernelwire.errors import Error
from kernelwire_server._native import Cancel
from kernelwire_server.compiler.graph import Block, Graph, Inline, Input, Step
from kernelwire_server.compiler.prepared_call import prepare
from kernelwire_server.devices.cpu import Cpu, bytes_of
from kernelwire_server.devices.device import raise_if_stopped
from kernelwire_server.devices.view import View, contiguous
from kernelwire_server.sessions import transaction
from kernelwire_server.sessions.call import Call, data_of
from kernelwire_server.sessions.locks import POLL_SECONDS
from kernelwire_server.sessions.session import LiveSession


@dataclasses.dataclass(eq=False)
class _Ticket:
    call: Call
    inputs: Sequence[Input]
    settled: bool = False
    rows: list[View[Any]] | None = None
    """Its part of the batch's outputs. Once it is settled, None means that it runs alone."""


class _Queue:
    def __init__(self) -> None:
        self.changed = threading.Condition(threading.Lock())
        self.waiting: list[_Ticket] = []
        self.running = False

    def wait(self, ticket: _Ticket) -> list[_Ticket]:
        """Gives the batch that this thread must run, or none if another has settled the ticket."""
        cancel = ticket.call.cancel
        with self.changed:
            self.waiting.append(ticket)
            while self.running and not ticket.settled:
                self.changed.wait(POLL_SECONDS)
                if cancel.stopped:
                    self.waiting = [each for each in self.waiting if each is not ticket]
                    raise_if_stopped(cancel)
            if ticket.settled:
                return []
            batch, self.waiting, self.running = self.waiting, [], True
            return batch

    def end(self, batch: list[_Ticket]) -> None:
        with self.changed:
            unsettled = [each for each in batch if not (each.settled or each.call.cancel.stopped)]
            self.waiting[:0], self.running = unsettled, False
            self.changed.notify_all()


class Batches:
    def __init__(self, cpu: Cpu) -> None:
        self._cpu = cpu
        self._queues: WeakValueDictionary[Hashable, _Queue] = WeakValueDictionary()
        self._lock = threading.Lock()

    def run(self, session: LiveSession, call: Call) -> None:
        if not any(map(_stacks, call.inputs)):
            return transaction.run(session, call)
        inputs = call.operands()[: len(call.inputs)]
        key, ticket = (call.graph, session, *map(_likeness, inputs)), _Ticket(call, inputs)
        with self._lock:
            queue = self._queues.get(key) or self._queues.setdefault(key, _Queue())
        if batch := queue.wait(ticket):
            try:
                ticket.settled = True
                if len(batch) == 1:
                    return transaction.run(session, call)
                self._run_together(session, call, batch)
            finally:
                queue.end(batch)
        if ticket.rows is None:
            return transaction.run(session, call)
        call.outputs = ticket.rows
        if not call.destination or sum(row.nbytes for row in ticket.rows) <= call.inline_bytes:
            return None
        for at, target in enumerate(call.destination(ticket.rows)):
            if target is not None:
                row = ticket.rows[at]
                self._cpu.copy(row, contiguous(target, row.dtype, row.shape), Cancel())

    def _run_together(self, session: LiveSession, own: Call, batch: list[_Ticket]) -> None:
        try:
            columns = zip(*(each.inputs for each in batch), strict=True)
            inputs = [self._stacked(c) if _stacks(c[0]) else c[0] for c in columns]
            graph = _mapped(own.graph, list(map(_stacks, own.inputs)))
            prepared = prepare(graph, inputs, bool(session.spec.id), keeps=False)
            whole = Call(graph, prepared, inputs, data_of(inputs), own.cancel)
            transaction.run(session, whole)
        except Error:
            raise_if_stopped(own.cancel)
        else:
            for at, ticket in enumerate(batch):
                ticket.rows = [output.selected(0, at) for output in whole.outputs]
        for ticket in batch:
            ticket.settled = True

    def _stacked(self, column: Sequence[Any]) -> Inline:
        dtype, shape = column[0].view.dtype, (len(column), *column[0].view.shape)
        stack = contiguous(self._cpu.allocate(dtype, shape), dtype, shape)
        for at, operand in enumerate(column):
            self._cpu.copy(operand.view, stack.selected(0, at), Cancel())
        return Inline(stack)


def _stacks(operand: Input) -> bool:
    """Python's numbers adapt to their use, and a lone integer may be a size. A row can't."""
    if not isinstance(operand, Inline) or operand.weak:
        return False
    return bool(operand.view.shape) or operand.view.dtype.kind not in "iu"


def _likeness(operand: Input) -> Hashable:
    """What the calls of a batch have in common."""
    if not isinstance(operand, Inline):
        return operand
    layout = operand.view.dtype, operand.view.shape, operand.weak, operand.counts_as
    return layout if _stacks(operand) else (layout, bytes_of(operand.view))


def _mapped(function: Graph, stacked: list[bool]) -> Graph:
    def names(prefix: str, count: int) -> list[str]:
        return [f"{prefix}{at}" for at in range(count)]

    parameters, count = names("in", len(stacked)), len(function.block.outputs or ())
    xs = [name for name, stacks in zip(parameters, stacked, strict=True) if stacks]
    arguments = [f"{name} row" if name in xs else name for name in parameters]
    rows, outputs = names("row", count), names("out", count)
    run = Step("run", {}, {"function": function, "inputs": arguments}, (), rows)
    body = Block([f"{name} row" for name in xs], [run], rows)
    return dataclasses.replace(
        function,
        key=(function.owner, b"\0batch\0%b%b" % (function.name.encode(), bytes(stacked))),
        block=Block(parameters, [Step("map", {}, {"body": body, "xs": xs}, (), outputs)], outputs),
        constants=(),
        parameters=(),
        is_batch=True,
    )
