"""Marks a reduction and the chains around it as a group that can run on some rows at a time.

A norm or a softmax that is written by hand then reads memory once. No bit changes.
"""

from collections import Counter

from kernelwire_server.compiler.pacing import paced
from kernelwire_server.operators.plan import Instruction, Origin, Planned, Slot, Source
from kernelwire_server.operators.sizes import known_equal, typical

# Smaller operands stay in the cache anyway.
_FEWEST_BYTES = 1 << 20
_MOST_STEPS = 12


def with_row_groups(instructions: list[Instruction]) -> list[Instruction]:
    if not any(map(_starts_group, instructions)):
        return instructions
    writes = Counter(views[-1].storage for _, views, _, _ in instructions if views)
    grouped: list[Instruction] = []
    end = free = 0  # In `instructions`: where the last group ends, and the steps after it.
    for at, instruction in paced(enumerate(instructions)):
        if at < end:
            continue
        if _starts_group(instruction) and (group := _Group(instruction, writes)).steps:
            before = group.take_before(grouped[len(grouped) - min(free, _MOST_STEPS) :])
            after = group.take_after(instructions[at + 1 : at + _MOST_STEPS])
            if group.reads_again():
                grouped[len(grouped) - before :] = group.instructions()
                end, free = at + 1 + after, 0
                continue
        grouped.append(instruction)
        free += 1
    return grouped


def _starts_group(instruction: Instruction) -> bool:
    primitive, views, _, _ = instruction
    return primitive == "reduce" and bool(views[-1].shape) and any(map(_is_large, views[:-1]))


def _is_large(view: Planned) -> bool:
    """And read along its rows."""
    return typical(view.storage.nbytes) >= _FEWEST_BYTES and (
        bool(view.shape) and known_equal(view.strides[-1], 1)
    )


class _Group:
    def __init__(self, reduction: Instruction, writes: Counter[Slot]) -> None:
        result = reduction[1][-1]
        self._rows, self._depth, self._writes = result.shape, result.storage.depth, writes
        self._scalars: list[Instruction] = []
        """Steps that lay among the others, and can run before them."""
        self.steps = [reduction] if self._holds([reduction]) else []

    def take_before(self, earlier: list[Instruction]) -> int:
        """Those that make what it reads. Says how many."""
        count = 0
        for each in reversed(earlier):
            read = {view.storage for _, views, _, _ in self.steps for view in views}
            if not (self._holds([each, *self.steps]) and each[1][-1].storage in read):
                break
            self.steps.insert(0, each)
            count += 1
        return count

    def take_after(self, later: list[Instruction]) -> int:
        """Those that read what it makes. Says how many."""
        for count, each in enumerate(later):
            primitive, views, _, _ = each
            made = {views[-1].storage for _, views, _, _ in self.steps}
            if not any(view.storage in made for view in views):
                if primitive not in ("copy", "elementwise") or not self._is_new_scalar(views[-1]):
                    return count
                self._scalars.append(each)
            elif self._holds([*self.steps, each]):
                self.steps.append(each)
            else:
                return count
        return len(later)

    def reads_again(self) -> bool:
        uses = Counter(
            slot
            for _, views, _, _ in self.steps
            for slot in {view.storage for view in views if _is_large(view)}
        )
        return max(uses.values()) > 1

    def instructions(self) -> list[Instruction]:
        label = self.steps[-1][3]
        start: Instruction = "group", (), (len(self._rows),), label
        return [*self._scalars, start, *self.steps, ("end", (), (), label)]

    def _holds(self, steps: list[Instruction]) -> bool:
        """Whether a row of each result needs only the same row of the earlier ones."""
        rank = len(self._rows)
        made: dict[Slot, Planned] = {}
        for primitive, views, _, _ in steps:
            if primitive not in ("elementwise", "reduce") or not self._is_new(views[-1]):
                return False
            for view in views:
                if not known_equal(view.shape[:rank], self._rows):
                    return False
                if view.storage in made and not self._has_rows_of(view, made[view.storage]):
                    return False
            made[views[-1].storage] = views[-1]
        return True

    def _has_rows_of(self, view: Planned, result: Planned) -> bool:
        """A view that starts where a result does, and steps as it does, stays within each row."""
        steps = zip(self._rows, view.strides, result.strides, strict=False)
        return known_equal(view.offset, 0) and all(
            known_equal(size, 1) or known_equal(step, own) for size, step, own in steps
        )

    def _is_new(self, view: Planned) -> bool:
        """All of a slot that only this step writes."""
        slot = view.storage
        is_own = slot.source is Source.HOST and slot.origin is not Origin.RESIDENT
        is_all = known_equal(view.nbytes, slot.nbytes) and known_equal(view.offset, 0)
        return is_own and is_all and slot.depth == self._depth and self._writes[slot] == 1

    def _is_new_scalar(self, view: Planned) -> bool:
        return not view.shape and self._is_new(view)
