"""A strided window on a block of memory: what every primitive reads and writes."""

import functools
import math
from typing import Any, NamedTuple

from kernelwire.dtypes import DType, Shape


class View(NamedTuple):
    """Element `i` lies `offset + sum(i * strides)` elements into `storage`.

    A stride of 0 broadcasts. The native module reads these fields by position.
    """

    storage: Any
    dtype: DType
    shape: Shape
    strides: Shape
    offset: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_contiguous(self) -> bool:
        expected = 1
        for size, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if size != 1 and stride != expected:
                return 0 in self.shape
            expected *= size
        return True

    def on(self, storage: Any) -> "View":
        """The same window on other storage. This skips the constructor, at half its cost."""
        return tuple.__new__(View, (storage, *self[1:]))

    def sliced(self, axis: int, start: int, length: int, step: int = 1) -> "View":
        shape, strides = list(self.shape), list(self.strides)
        offset = self.offset + start * strides[axis] if length else self.offset
        shape[axis] = length
        if length > 1:  # A step that is never taken may be too large for a stride.
            strides[axis] *= step
        return View(self.storage, self.dtype, tuple(shape), tuple(strides), offset)

    def selected(self, axis: int, index: int) -> "View":
        return View(
            self.storage,
            self.dtype,
            self.shape[:axis] + self.shape[axis + 1 :],
            self.strides[:axis] + self.strides[axis + 1 :],
            self.offset + index * self.strides[axis],
        )

    def unsqueezed(self, axis: int) -> "View":
        return View(
            self.storage,
            self.dtype,
            (*self.shape[:axis], 1, *self.shape[axis:]),
            (*self.strides[:axis], 0, *self.strides[axis:]),
            self.offset,
        )

    def permuted(self, axes: Shape) -> "View":
        return View(
            self.storage,
            self.dtype,
            tuple(self.shape[axis] for axis in axes),
            tuple(self.strides[axis] for axis in axes),
            self.offset,
        )

    def broadcast(self, shape: Shape) -> "View":
        if shape == self.shape:
            return self
        kept = (
            0 if size == 1 else stride
            for size, stride in zip(self.shape, self.strides, strict=True)
        )
        strides = (0,) * (len(shape) - len(self.shape)) + tuple(kept)
        return View(self.storage, self.dtype, shape, strides, self.offset)


def contiguous(storage: Any, dtype: DType, shape: Shape, offset: int = 0) -> View:
    """The row-major view of `shape`."""
    return View(storage, dtype, shape, _row_major_strides(shape), offset)


@functools.lru_cache(1024)
def _row_major_strides(shape: Shape) -> Shape:
    strides = []
    stride = 1
    for size in reversed(shape):
        strides.append(stride)
        stride *= size or 1
    return tuple(reversed(strides))
