"""`map` and `scan`. The body is lowered once, for one row.

A `map` runs it on a block of rows at a time. A block is one more leading dimension on every view.
Kernels give a row the same result whatever the leading dimensions are, so this equals the loop over
single rows. A `scan` has blocks of one row, and its state is a tensor whose rows all lie in one
place.
"""

import functools
from collections.abc import Sequence

from kernelwire import wire
from kernelwire.errors import InvalidArgument, show_shape
from kernelwire_server.compiler.graph import Malformed
from kernelwire_server.devices.view import View
from kernelwire_server.operators.expression import positions
from kernelwire_server.operators.plan import OpenLoop, Origin, Plan, Planned, Source
from kernelwire_server.operators.sizes import INT64_MAX


class LoopBuilder:
    """Opens a scope on the plan. Lower the body on `arguments`, then call `finish`."""

    def __init__(self, plan: Plan, xs: Sequence[Planned], init: Sequence[Planned] = ()) -> None:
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
        self._depth, self._floor = len(plan.loops), plan.floor
        self._first_slot = len(plan.slots)
        self._xs, self._count = xs, xs[0].shape[0]
        self._pairs: list[Planned] = []
        self._state = [self._state_from(each, [*init, *xs]) for each in init]
        plan.scopes.append([])
        plan.loops.append(OpenLoop(functools.cache(self._row_number), bool(init)))
        self._carried = [
            self._row_of(each.broadcast((self._count, *each.shape))) for each in self._state
        ]
        self.arguments = [*self._carried, *map(self._row_of, xs)]

    def finish(self, results: Sequence[Planned]) -> tuple[Planned, ...]:
        """The last state, and then the body's other results, stacked."""
        plan, depth, count = self._plan, self._depth, len(self._state)
        if not results:
            raise Malformed("body has no outputs")
        if len(results) < count:
            raise Malformed(
                f"body has {len(results)} outputs; it needs one for each of {count} init"
            )
        stacks = []
        for result in results[count:]:
            slot, shape = result.storage, (self._count, *result.shape)
            stacks.append(plan.allocate(slot.device, result.dtype, shape, depth, slot.anchored))
            plan.emit("copy", result, self._row_of(stacks[-1]))
        self._carry(results[:count])
        row_bytes = sum(
            slot.nbytes for slot in plan.slots[self._first_slot :] if slot.depth > depth
        )
        if plan.loops.pop().takes_single_rows:
            self._check_turns()
            row_bytes = INT64_MAX
        body = plan.scopes.pop()
        loop = ("loop", tuple(self._pairs), (row_bytes,), plan.label)
        plan.scopes[depth] += [loop, *body, ("end", (), (), plan.label)]
        return (*self._state, *stacks)

    def _check_turns(self) -> None:
        """The memory limit bounds the rows of any tensor but an empty one."""
        if self._count > wire.LOOP_TURNS and all(0 in x.shape for x in self._xs):
            raise InvalidArgument(
                f"xs[0] is {show_shape(self._xs[0].shape)}; a loop that takes one row at a time "
                f"can have at most {wire.LOOP_TURNS} empty rows"
            )

    def _state_from(self, first: Planned, operands: Sequence[Planned]) -> Planned:
        """It lies with the resident operands, where the body's steps will run."""
        home = next((v.storage for v in (first, *operands) if v.storage.anchored), first.storage)
        state = self._plan.allocate(
            home.device, first.dtype, first.shape, self._depth, home.anchored
        )
        self._plan.emit("copy", first, state)
        return state

    def _carry(self, results: Sequence[Planned]) -> None:
        for at, (new, old) in enumerate(zip(results, self._carried, strict=True)):
            if (new.dtype, new.shape) != (old.dtype, old.shape):
                raise InvalidArgument(
                    f"init[{at}] is {old.dtype} {show_shape(old.shape)} and the body's output {at} "
                    f"is {new.dtype} {show_shape(new.shape)}; they must have one dtype and shape"
                )
        # A new state may be a view of the old one, as in a swap.
        overwritten = {each.storage for each in self._carried}
        results = [self._plan.copy(new) if new.storage in overwritten else new for new in results]
        for new, old in zip(results, self._carried, strict=True):
            self._plan.emit("copy", new, old)

    def _row_number(self) -> Planned:
        """The numbers are made before the loop, even if a branch inside it asks for them."""
        plan = self._plan
        inner, plan.floor = plan.floor, self._floor
        numbers = positions(plan, self._count)
        plan.floor = inner
        return self._row_of(numbers)

    def _row_of(self, view: Planned) -> Planned:
        whole, shape = view.storage, view.shape[1:]
        slot = self._plan.slot(whole.device, view.dtype, shape, Source.ROW, Origin.BORROWED)
        slot.depth, slot.anchored = self._depth + 1, whole.anchored
        self._pairs += [view, row := View(slot, view.dtype, shape, view.strides[1:])]
        return row
