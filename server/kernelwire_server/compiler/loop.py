"""`map`. The body is lowered once, for one row, and runs on a block of rows at a time.

A block is one more leading dimension on every view. Kernels give a row the same result whatever
the leading dimensions are, so this equals the loop over single rows.
"""

import functools
from collections.abc import Sequence

from kernelwire import wire
from kernelwire.errors import InvalidArgument, show_shape
from kernelwire_server.devices.view import View
from kernelwire_server.operators.expression import positions
from kernelwire_server.operators.plan import Origin, Plan, Planned, Source


class LoopBuilder:
    """Opens a scope on the plan. Lower the body on `rows`, then call `finish`."""

    def __init__(self, plan: Plan, xs: Sequence[Planned]) -> None:
        if len(plan.scopes) > wire.MAP_DEPTH:
            raise wire.maps_too_deep()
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
        self._depth = len(plan.scopes) - 1
        self._first_slot = len(plan.slots)
        self._pairs: list[Planned] = []
        plan.scopes.append([])
        self.rows = [self._row_of(x) for x in xs]
        count = xs[0].shape[0]
        plan.row_numbers.append(functools.cache(lambda: self._row_of(positions(plan, count))))

    def finish(self, results: Sequence[Planned]) -> tuple[Planned, ...]:
        """The body's results, stacked."""
        plan, depth = self._plan, self._depth
        if not results:
            raise InvalidArgument("body has no outputs")
        stacks = []
        for result in results:
            slot, shape = result.storage, self._pairs[0].shape[:1] + result.shape
            stacks.append(plan.allocate(slot.device, result.dtype, shape, depth, slot.anchored))
            plan.emit("copy", result, self._row_of(stacks[-1]))
        row_bytes = sum(
            slot.nbytes for slot in plan.slots[self._first_slot :] if slot.depth > depth
        )
        body = plan.scopes.pop()
        plan.row_numbers.pop()
        loop = ("loop", tuple(self._pairs), (row_bytes,), plan.label)
        plan.scopes[depth] += [loop, *body, ("end", (), (), plan.label)]
        return tuple(stacks)

    def _row_of(self, view: Planned) -> Planned:
        whole, shape = view.storage, view.shape[1:]
        slot = self._plan.slot(whole.device, view.dtype, shape, Source.ROW, Origin.BORROWED)
        slot.depth, slot.anchored = self._depth + 1, whole.anchored
        self._pairs += [view, row := View(slot, view.dtype, shape, view.strides[1:])]
        return row
