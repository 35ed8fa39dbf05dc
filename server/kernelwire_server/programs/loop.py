"""`map`. The body is lowered once, for one row, and runs on a block of rows at a time.

A block is one more leading dimension on every view. Kernels give a row the same result whatever
the leading dimensions are, so this equals the loop over single rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kernelwire.errors import InvalidArgument, show_shape
from kernelwire_server.devices.cpu import Cpu
from kernelwire_server.devices.view import View
from kernelwire_server.operators.plan import Instruction, Origin, Plan, Slot
from kernelwire_server.programs.executor import run_instructions

# Enough to keep every thread busy, and little enough that the body's intermediates stay in cache.
_BLOCK_BYTES = 8 << 20


class LoopBuilder:
    """Opens a scope on the plan. Lower the body on `rows`, then call `finish`."""

    def __init__(self, plan: Plan, xs: Sequence[View]) -> None:
        if not xs:
            raise InvalidArgument("xs is empty; it needs at least one tensor")
        for position, x in enumerate(xs):
            if not x.shape:
                raise InvalidArgument(f"xs[{position}] has rank 0, so it has no rows")
            if x.shape[0] != xs[0].shape[0]:
                raise InvalidArgument(
                    f"xs[0] is {show_shape(xs[0].shape)} and xs[{position}] is "
                    f"{show_shape(x.shape)}; their first sizes must be equal"
                )
        self._plan = plan
        self._xs = xs
        self._depth = len(plan.scopes) - 1
        plan.scopes.append([])
        self.rows = [self._row_of(x) for x in xs]

    def finish(self, results: Sequence[View]) -> tuple[View, ...]:
        """The body's results, stacked."""
        plan = self._plan
        if not results:
            raise InvalidArgument("body has no outputs")
        stacks, stack_rows = [], []
        for result in results:
            plan.place_like(result.storage)
            plan.depth = self._depth
            stacks.append(plan.empty(result.dtype, self._xs[0].shape[:1] + result.shape))
            stack_rows.append(self._row_of(stacks[-1]))
            plan.emit("copy", result, stack_rows[-1])

        body = plan.scopes.pop()
        used = {view.storage: view for instruction in body for view in instruction.views}
        captured = [view for slot, view in used.items() if slot.depth <= self._depth]
        bytes_per_row = sum(slot.nbytes for slot in used if slot.depth > self._depth)
        bytes_per_row += sum(i.action.bytes_per_row for i in body if isinstance(i.action, _Loop))
        row_slots = [row.storage for row in self.rows + stack_rows]
        loop = _Loop(plan.cpu, self._depth, row_slots, body, bytes_per_row)
        # Naming the captured tensors here keeps them until the last block is done.
        plan.append(loop, (*self._xs, *stacks, *captured), depth=self._depth)
        if self._xs[0].shape[0]:
            plan.scopes[self._depth][-1].body = body
        return tuple(stacks)

    def _row_of(self, view: View) -> View:
        whole = view.storage
        slot = Slot(
            whole.device,
            view.dtype,
            view.shape[1:],
            self._depth + 1,
            whole.anchored,
            Origin.BORROWED,
        )
        return View(slot, view.dtype, view.shape[1:], view.strides[1:])


@dataclass
class _Loop:
    cpu: Cpu
    depth: int
    row_slots: list[Slot]
    body: list[Instruction]
    bytes_per_row: int

    def __call__(self, *arguments: Any) -> None:
        """Takes the tensor behind each of `row_slots`, the captured ones, and the cancel flag."""
        wholes: Sequence[View] = arguments[: len(self.row_slots)]
        outer, rows = wholes[0].shape[: self.depth], wholes[0].shape[self.depth]
        if not self.bytes_per_row:
            return
        block = max(1, _BLOCK_BYTES // (self.bytes_per_row * math.prod(outer)))
        for start in range(0, rows, block):
            for slot, whole in zip(self.row_slots, wholes, strict=True):
                slot.storage = whole.storage
                slot.offset = whole.offset + start * whole.strides[self.depth]
                slot.row_strides = whole.strides[: self.depth + 1]
            sizes = (*outer, min(block, rows - start))
            run_instructions(self.cpu, self.body, sizes, arguments[-1])
        for slot in self.row_slots:
            slot.storage = None
