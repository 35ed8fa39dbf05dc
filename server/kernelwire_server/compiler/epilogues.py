"""Moves a chain, such as a bias and an activation, into the product that comes just before it.

Each thread then finishes its own tiles while they are in its cache. No bit changes.
"""

import math
from collections import Counter
from collections.abc import Collection

from kernelwire.dtypes import Shape
from kernelwire_server.compiler.pacing import paced
from kernelwire_server.devices.device import Device, Node
from kernelwire_server.devices.view import contiguous
from kernelwire_server.operators.plan import Instruction, Planned, Slot, Source, is_whole
from kernelwire_server.operators.sizes import typical

# Each matrix of a batch is finished apart, which doesn't pay for small ones.
_FEWEST_ELEMENTS = 256
_PRODUCTS = "gemm", "quantized_gemm", "convolve"


def with_epilogues(
    instructions: list[Instruction], kept: Collection[Slot], cpu: Device
) -> list[Instruction]:
    if not any(primitive in _PRODUCTS for primitive, _, _, _ in instructions):
        return instructions
    uses = Counter(view.storage for _, views, _, _ in instructions for view in views)
    uses.update(kept)
    joined: list[Instruction] = []
    for instruction in paced(instructions):
        if joined and joined[-1][0] in _PRODUCTS and instruction[0] == "elementwise":
            product = joined[-1][1][-1].storage
            if uses[product] == 2 and (both := _joined(joined[-1], instruction, cpu)):
                joined[-1] = both
                continue
        joined.append(instruction)
    return joined


def _joined(gemm: Instruction, chain: Instruction, cpu: Device) -> Instruction | None:
    (*factors, product), (*sources, dst), (nodes,) = gemm[1], chain[1], chain[2]
    slot, shape = product.storage, product.shape
    place = next((at for at, view in enumerate(sources) if view.storage is slot), None)
    if place is None:
        return None
    fits = len(factors) + len(sources) <= cpu.most_sources + 1
    if not (is_whole(sources[place]) and factors[0].shape[-1] and fits):
        return None
    if (dst.storage.source, dst.storage.depth, dst.dtype) != (Source.HOST, slot.depth, slot.dtype):
        return None
    # A lone matrix loses next to nothing by being small, so its size needs no guard.
    elements = math.prod(shape[-2:])
    if gemm[0] == "gemm" and (elements if shape[:-2] else typical(elements)) < _FEWEST_ELEMENTS:
        return None
    if not product.size:
        return None
    others = [_reshaped(view, shape) for view in sources[:place] + sources[place + 1 :]]
    # A source that varies only from row to row is slower here than in a chain of its own.
    if not all(view and (view.strides[-1] == 1 or not view.strides[-2]) for view in others):
        return None

    def renumbered(value: int) -> int:
        """The product becomes the first source."""
        return 0 if value == place else value + 1 if 0 <= value < place else value

    nodes = tuple(Node(op, dtype, *map(renumbered, operands)) for op, dtype, *operands in nodes)
    views = *factors, *filter(None, others), contiguous(dst.storage, dst.dtype, shape, dst.offset)
    return f"{gemm[0]}_then", views, (nodes, *gemm[2]), gemm[3]


def _reshaped(view: Planned, shape: Shape) -> Planned | None:
    """The same elements in the same order, if strides can say that."""
    old = [pair for pair in zip(view.shape, view.strides, strict=True) if pair[0] != 1]
    strides, left, step = [], 1, 0
    for size in reversed(shape):
        if left == 1 and size != 1:
            left, step = old.pop()
        while left // size * size != left:
            if not old or old[-1][1] != left * step:
                return None
            left *= old.pop()[0]
        strides.append(step if size != 1 else 0)
        left, step = left // size, step * size
    return view._replace(shape=shape, strides=tuple(reversed(strides)))
