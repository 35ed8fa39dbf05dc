"""A strided window on a block of memory: what every primitive reads and writes."""

import functools
import math
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from kernelwire.dtypes import Array, DType, Shape
from kernelwire_server._native import Buffer

S = TypeVar("S", covariant=True)
T = TypeVar("T")


class View(NamedTuple, Generic[S]):
    """Element `i` lies `offset + sum(i * strides)` elements into `storage`.

    A stride of 0 broadcasts. The native module reads and makes these. A view is bound, if
    its storage is a device's memory, or else planned. Each test of a planned view's size may add a
    guard, so the methods make few.
    """

    storage: S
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
            if stride != expected and size != 1:
                return 0 in self.shape
            expected *= size
        return True

    def on(self, storage: T) -> "View[T]":
        """The same window on other storage."""
        return View(storage, self.dtype, self.shape, self.strides, self.offset)

    def sliced(self, axis: int, start: int, length: int, step: int = 1) -> "View[S]":
        shape, strides = list(self.shape), list(self.strides)
        offset = self.offset + start * strides[axis]
        shape[axis] = length
        if step != 1 and length > 1:  # A step that is never taken may be too large for a stride.
            strides[axis] *= step
        return View(self.storage, self.dtype, tuple(shape), tuple(strides), offset)

    def selected(self, axis: int, index: int) -> "View[S]":
        return View(
            self.storage,
            self.dtype,
            self.shape[:axis] + self.shape[axis + 1 :],
            self.strides[:axis] + self.strides[axis + 1 :],
            self.offset + index * self.strides[axis],
        )

    def unsqueezed(self, axis: int) -> "View[S]":
        return View(
            self.storage,
            self.dtype,
            (*self.shape[:axis], 1, *self.shape[axis:]),
            (*self.strides[:axis], 0, *self.strides[axis:]),
            self.offset,
        )

    def permuted(self, axes: Shape) -> "View[S]":
        return View(
            self.storage,
            self.dtype,
            tuple([self.shape[axis] for axis in axes]),
            tuple([self.strides[axis] for axis in axes]),
            self.offset,
        )

    def moved_last(self, axis: int) -> "View[S]":
        axes = list(range(len(self.shape)))
        axes.append(axes.pop(axis))
        return self.permuted(tuple(axes))

    def broadcast(self, shape: Shape) -> "View[S]":
        if not self.shape:
            return View(self.storage, self.dtype, shape, (0,) * len(shape), self.offset)
        added = len(shape) - len(self.shape)
        if not added and shape == self.shape:
            return self
        sizes = zip(self.shape, shape[added:], self.strides, strict=True)
        kept = [stride if size == wanted else 0 for size, wanted, stride in sizes]
        return View(self.storage, self.dtype, shape, (0,) * added + tuple(kept), self.offset)


HostView: TypeAlias = View[Buffer | Array | bytes]


def contiguous(storage: T, dtype: DType, shape: Shape, offset: int = 0) -> View[T]:
    """The row-major view of `shape`."""
    if len(shape) < 2:
        return View(storage, dtype, shape, (1,) * len(shape), offset)
    try:
        strides = _row_major_strides(shape[1:])
    except TypeError:  # A run-time size has no hash.
        strides = _row_major_strides.__wrapped__(shape[1:])
    return View(storage, dtype, shape, strides, offset)


@functools.lru_cache(1024)
def _row_major_strides(row_shape: Shape) -> Shape:
    strides = [1]
    for size in reversed(row_shape):
        strides.append(strides[-1] * (size or 1))
    return tuple(reversed(strides))
