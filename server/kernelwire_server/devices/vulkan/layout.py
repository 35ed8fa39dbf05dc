"""Reshaping and cutting several views of one shape in step, so that a shader can address them."""

import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from kernelwire.dtypes import UNSIGNED
from kernelwire_server.devices.view import View

_BITS = {dtype.itemsize: dtype for dtype in UNSIGNED}


class Unsupported(Exception):
    """The shaders can't take this dtype or size."""


def as_bits(view: View[Any]) -> View[Any]:
    return view._replace(dtype=_BITS[view.dtype.itemsize])


def is_vectors(view: View[Any]) -> bool:
    """Whether the view, taken four elements at a time, gives aligned runs."""
    *outer, inner = view.strides
    edges = [view.offset, *outer, view.shape[-1] if outer else 0]
    return inner == 1 and all(edge % 4 == 0 for edge in edges)


def collapsed(views: Sequence[View[Any]], whole: int = 0) -> list[View[Any]]:
    """The views in the fewest dimensions: the last `whole` as they are, and at least one more."""
    split = len(views[0].shape) - whole
    sizes: list[int] = []
    steps: list[list[int]] = []
    for axis, size in enumerate(views[0].shape[:split]):
        if size == 1:
            continue
        step = [view.strides[axis] for view in views]
        if steps and steps[-1] == [size * stride for stride in step]:
            sizes[-1] *= size
            steps[-1] = step
        else:
            sizes.append(size)
            steps.append(step)
    shape = (*(sizes or [1]), *views[0].shape[split:])
    by_view = zip(*(steps or [[0] * len(views)]), strict=True)
    return [
        View(view.storage, view.dtype, shape, strides + view.strides[split:], view.offset)
        for view, strides in zip(views, by_view, strict=True)
    ]


def extents(view: View[Any]) -> list[int]:
    return [(size - 1) * abs(stride) for size, stride in zip(view.shape, view.strides, strict=True)]


def lowest(view: View[Any]) -> int:
    """Where the view starts in memory, which is before its offset if a stride is negative."""
    sizes = zip(view.shape, view.strides, strict=True)
    return view.offset + sum((size - 1) * stride for size, stride in sizes if stride < 0)


def span(view: View[Any]) -> int:
    """The bytes from the start of a view's lowest element to the end of its highest."""
    return (sum(extents(view)) + 1) * view.dtype.itemsize


def fitting(views: Sequence[View[Any]], axis: int, reach: int) -> int:
    """The places along `axis` that span half of a binding at most, in whole quads if they can."""
    buffers = [view for view in views if not view.storage.texture]
    step = max((abs(view.strides[axis]) * view.dtype.itemsize for view in buffers), default=0)
    return (reach // 2 // step // 4 * 4 or 1) if step else sys.maxsize


def pieces(views: Sequence[View[Any]], reach: int, whole: int = 0) -> Iterator[Sequence[View[Any]]]:
    """Parts in which no buffer's span passes `reach`. The last `whole` dimensions stay uncut."""
    wide = next((view for view in views if not view.storage.texture and span(view) > reach), None)
    if wide is None:
        yield views
        return
    lengths = extents(wide)[: len(wide.shape) - whole]
    if not any(lengths):
        raise Unsupported
    axis = lengths.index(max(lengths))
    size = wide.shape[axis]
    half = size // 8 * 4 or size // 2  # Whole quads keep vector loads and texels aligned.
    for start, length in (0, half), (half, size - half):
        yield from pieces([view.sliced(axis, start, length) for view in views], reach, whole)


def chunks(views: Sequence[View[Any]], count: int, whole: int = 0) -> Iterator[Sequence[View[Any]]]:
    """Parts in row-major order, of `count` places at most, ignoring the last `whole` dimensions."""
    shape = views[0].shape
    inner = math.prod(shape[1 : len(shape) - whole])
    if inner > count:
        for index in range(shape[0]):
            yield from chunks([view.selected(0, index) for view in views], count, whole)
        return
    step = count // inner
    for start in range(0, shape[0], step):
        yield [view.sliced(0, start, min(step, shape[0] - start)) for view in views]
