"""Joins elementwise steps, so that what lies between them never reaches memory.

The pass runs from the last instruction to the first. A step moves into the instructions that read
its result, if they all can take it. Each node still rounds to its own dtype, so a chain changes no
bit. A product may sum in another order, since that depends on its operands' layouts.

So what moves into a product is decided by guards, as it would be for fixed sizes. A chain goes by
what is known of its sizes, and adds no guard for two that just happen to be equal or to differ.
"""

import bisect
import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from kernelwire_server.compiler.pacing import paced
from kernelwire_server.devices.device import MOST_NODES, Device, Expression, Node
from kernelwire_server.devices.view import View
from kernelwire_server.operators.plan import (
    CONTROL,
    Instruction,
    Origin,
    Plan,
    Planned,
    Slot,
    Source,
)
from kernelwire_server.operators.sizes import known_equal, typical

_ALLOCATED = (Source.HOST, Source.DEVICE)
_TINY_BYTES = 512

_Equal = Callable[[Any, Any], bool]


class _Step(NamedTuple):
    sources: Sequence[Planned]
    nodes: Expression
    result: Slot


class _Reader:
    """An instruction, with the steps that have moved into it. This kind takes none."""

    def __init__(self, instruction: Instruction, position: int) -> None:
        self.instruction = instruction
        self.position = position
        self.sources = list(instruction[1])

    def offer(self, step: _Step, dst: Planned, same_block: bool) -> _Step | None:
        """The step as this would run it, if it can."""
        return None

    def take(self, step: _Step) -> None:
        raise NotImplementedError

    def fused(self, plan: Plan) -> list[Instruction]:
        return [self.instruction]

    def _view_of(self, slot: Slot) -> Planned | None:
        """None if it reads the slot in more than one way."""
        first, *rest = [view for view in self.sources if view.storage is slot]
        return first if all(known_equal(view, first) for view in rest) else None


class _Product(_Reader):
    """It casts its operands as it packs them."""

    def offer(self, step: _Step, dst: Planned, same_block: bool) -> _Step | None:
        view = self._view_of(step.result)
        if view and _is_cast(step) and view.dtype == self.sources[-1].dtype:
            return _seen_through(view, step, dst, operator.eq)
        return None

    def take(self, step: _Step) -> None:
        self.sources = [step.sources[0] if v.storage is step.result else v for v in self.sources]

    def fused(self, plan: Plan) -> list[Instruction]:
        primitive, _, options, label = self.instruction
        return [(primitive, tuple(self.sources), options, label)]


class _Gather(_Product):
    """It casts the elements that it picks, in place of their table."""

    def offer(self, step: _Step, dst: Planned, same_block: bool) -> _Step | None:
        is_index = self.sources[1].storage is step.result
        return None if is_index else super().offer(step, dst, same_block)

    def fused(self, plan: Plan) -> list[Instruction]:
        (table, index, picked), (_, _, options, label) = self.sources, self.instruction
        if table.dtype == picked.dtype:
            return super().fused(plan)
        slot = picked.storage
        uncast = plan.allocate(slot.device, table.dtype, picked.shape, slot.depth)
        return [
            ("gather", (table, index, uncast), options, label),
            ("copy", (uncast, picked), (), label),
        ]


class _Chain(_Reader):
    def __init__(self, instruction: Instruction, position: int, last: _Step) -> None:
        super().__init__(instruction, position)
        self.sources = _with([], last.sources)
        self._steps = [last]
        self._nodes = len(last.nodes)

    def offer(self, step: _Step, dst: Planned, same_block: bool) -> _Step | None:
        view = self._view_of(step.result)
        if not (view and same_block) or self._nodes + len(step.nodes) > MOST_NODES:
            return None
        if not known_equal(view, dst):
            # A broadcast would repeat the work, and only a reduction picks its own order.
            is_reduction = self.instruction[0] == "reduce"
            if not (_is_distinct(view) if is_reduction else view.is_contiguous):
                return None
            if (seen := _seen_through(view, step, dst, known_equal)) is None:
                return None
            step = seen
        return step if len(self._sources_with(step)) <= step.result.device.most_sources else None

    def take(self, step: _Step) -> None:
        self.sources = self._sources_with(step)
        self._steps.append(step)
        self._nodes += len(step.nodes)

    def fused(self, plan: Plan) -> list[Instruction]:
        if len(self._steps) == 1:
            return [self.instruction]
        primitive, views, options, label = self.instruction
        nodes: list[Node] = []
        computed: dict[Slot, int] = {}
        for sources, own_nodes, result in reversed(self._steps):
            values = [
                computed[view.storage] if view.storage in computed else _place(self.sources, view)
                for view in sources
            ]
            for op, dtype, *operands in own_nodes:
                nodes.append(Node(op, dtype, *[values[each] for each in operands if each >= 0]))
                values.append(len(self.sources) + len(nodes) - 1)
            computed[result] = values[-1]
        views = (*self.sources, views[-1])
        if primitive == "copy" and not nodes:
            return [(primitive, views, (), label)]
        primitive = "reduce" if primitive == "reduce" else "elementwise"
        return [(primitive, views, (tuple(nodes), *options[1:]), label)]

    def _sources_with(self, step: _Step) -> list[Planned]:
        return _with([v for v in self.sources if v.storage is not step.result], step.sources)


_KINDS = {"gemm": _Product, "gather": _Gather}


def fuse(plan: Plan, kept: Collection[Slot], is_function: bool) -> list[Instruction]:
    """The plan's instructions. `kept` are the slots that outlast them."""
    instructions = plan.scopes[0]
    if len(instructions) < 2:
        return instructions
    # Tiny steps gain under a microsecond each, which repays this pass only if no call traces them.
    # A product is always fused, or its bits could change once its sizes are dynamic.
    is_tiny = not is_function and all(_is_tiny(slot, plan.cpu) for slot in plan.slots)
    if is_tiny and all(primitive != "gemm" for primitive, _, _, _ in instructions):
        return instructions
    return _Pass(instructions, kept).run(plan)


class _Pass:
    def __init__(self, instructions: list[Instruction], kept: Collection[Slot]) -> None:
        self._instructions = instructions
        self._kept = kept
        self._writes: dict[Slot, list[int]] = defaultdict(list)
        self._after_convolution = _steps_after_convolutions(instructions)
        for position, (primitive, views, _, _) in enumerate(instructions):
            if primitive != "require" and primitive not in CONTROL:
                self._writes[views[-1].storage].append(position)
        self._readers: dict[Slot, dict[_Reader, None]] = defaultdict(dict)
        self._block_end = len(instructions)
        self._allocated = 0
        """The bytes that the instructions after the current one allocate."""
        self._remaining: dict[_Reader, int] = {}
        """The instructions that stay, each with `_allocated` as it stood before it."""

    def run(self, plan: Plan) -> list[Instruction]:
        for position, instruction in paced(reversed(list(enumerate(self._instructions)))):
            primitive, views, _, _ = instruction
            if primitive == "copy" and self._is_unread(views[-1].storage):
                continue
            step = _step_of(instruction, plan.cpu)
            if step and primitive != "reduce" and self._moves(step, views[-1], position):
                continue
            if primitive in CONTROL:
                self._block_end = position
            elif self._writes[views[-1].storage][:1] == [position]:
                self._allocated += _bytes_of(views[-1].storage)
            kind = _KINDS.get(primitive, _Reader)
            reader = _Chain(instruction, position, step) if step else kind(instruction, position)
            self._remaining[reader] = self._allocated
            for view in reader.sources:
                self._readers[view.storage][reader] = None
        return [each for reader in paced(reversed(self._remaining)) for each in reader.fused(plan)]

    def _is_unread(self, slot: Slot) -> bool:
        """A convolution may have read what lies inside the padding instead."""
        is_spare = slot.padded is not None and slot.origin is Origin.OWN and slot not in self._kept
        return is_spare and not self._readers[slot]

    def _moves(self, step: _Step, dst: Planned, position: int) -> bool:
        slot = step.result
        takers = self._readers[slot]
        if slot in self._kept or slot.origin is not Origin.OWN or len(self._writes[slot]) > 1:
            return False
        if any(self._would_miss_epilogue(position, taker) for taker in takers):
            return False
        if not takers or (len(takers) > 1 and not _widens(step, dst)) or not _fills(dst):
            return False
        offers = {}
        for taker in takers:
            offer = taker.offer(step, dst, taker.position < self._block_end)
            if not offer or not self._can_wait(step, position, taker):
                return False
            offers[taker] = offer
        for taker, offer in offers.items():
            taker.take(offer)
            for view in step.sources:
                self._readers[view.storage][taker] = None
        return True

    def _can_wait(self, step: _Step, position: int, taker: _Reader) -> bool:
        """Whether its sources stay as they are until the taker, and don't pile up meanwhile."""
        held = 0
        for slot in {view.storage for view in step.sources}:
            writes = self._writes[slot]
            if bisect.bisect(writes, position) < bisect.bisect(writes, taker.position):
                return False
            last = next(iter(self._readers[slot]), None)
            if slot not in self._kept and not (last and last.position >= taker.position):
                held += _bytes_of(slot)
        saved = _bytes_of(step.result)
        return held < 2 * saved or self._allocated - self._remaining[taker] < saved

    def _would_miss_epilogue(self, position: int, taker: _Reader) -> bool:
        """The steps just after a convolution cost next to nothing, if they stay there."""
        after = self._after_convolution
        return position in after and after[position] != after.get(taker.position)


def _steps_after_convolutions(instructions: list[Instruction]) -> dict[int, int]:
    """From the position of each step that could be in a convolution's epilogue, to the latter's."""
    after: dict[int, int] = {}
    for position, (primitive, views, _, _) in enumerate(instructions):
        if primitive == "convolve":
            after[position] = position
        elif primitive == "elementwise" and position - 1 in after:
            product = instructions[after[position - 1]][1][-1]
            if known_equal(views[-1].size, product.size):
                after[position] = after[position - 1]
    return after


def _step_of(instruction: Instruction, cpu: Device) -> _Step | None:
    """The instruction's expression, if it has one or could be written as one."""
    primitive, views, options, _ = instruction
    if primitive in ("elementwise", "reduce"):
        return _Step(views[:-1], options[0], views[-1].storage)
    if primitive != "copy":
        return None
    src, dst = views
    slot = dst.storage
    # Inside a loop, a window of each row is not one range.
    is_range = _fills(dst) or (slot.device is cpu and slot.depth == 0 and dst.is_contiguous)
    if src.storage.device is not slot.device or not is_range:
        return None
    return _Step((src,), () if src.dtype == dst.dtype else (Node("cast", dst.dtype, 0),), slot)


def _fills(view: Planned) -> bool:
    """Whether it is all of a slot that the run allocates, in order."""
    slot = view.storage
    return slot.source in _ALLOCATED and known_equal(view.shape, slot.shape) and view.is_contiguous


def _is_distinct(view: Planned) -> bool:
    return all(stride or size == 1 for size, stride in zip(view.shape, view.strides, strict=True))


def _is_cast(step: _Step) -> bool:
    return len(step.nodes) == 1 and step.nodes[0].op == "cast"


def _widens(step: _Step, dst: Planned) -> bool:
    """Only such a step is worth repeating: each reader then has less to read."""
    return _is_cast(step) and step.sources[0].dtype.itemsize <= dst.dtype.itemsize


def _is_tiny(slot: Slot, cpu: Device) -> bool:
    return slot.device is cpu and type(slot.nbytes) is int and slot.nbytes <= _TINY_BYTES


def _bytes_of(slot: Slot) -> int:
    return typical(slot.nbytes) if slot.source in _ALLOCATED else 0


def _with(views: list[Planned], more: Sequence[Planned]) -> list[Planned]:
    for view in more:
        if _place(views, view) < 0:
            views.append(view)
    return views


def _place(items: Sequence[Any], item: Any, equal: _Equal = known_equal) -> int:
    """-1 if it isn't among them."""
    for at, each in enumerate(items):
        if equal(each, item):
            return at
    return -1


def _seen_through(view: Planned, step: _Step, dst: Planned, equal: _Equal) -> _Step | None:
    """The step that computes just this view of its `dst`, if strides can say that."""
    sources = []
    for source in step.sources:
        if source.is_contiguous:
            strides, offset = view.strides, source.offset + view.offset
        elif not any(source.strides):
            strides, offset = (0,) * len(view.shape), source.offset
        else:
            axes = list(zip(dst.strides, dst.shape, strict=True))
            wanted = list(zip(view.strides, view.shape, strict=True))
            places = [_place(axes, axis, equal) for axis in wanted]
            others = [axis for axis, at in zip(wanted, places, strict=True) if at < 0]
            if view.offset or any(stride and size != 1 for stride, size in others):
                return None
            strides = tuple(source.strides[at] if at >= 0 else 0 for at in places)
            offset = source.offset
        sources.append(View(source.storage, source.dtype, view.shape, strides, offset))
    return step._replace(sources=sources)
