"""Python's operators and indexing, for tensors whose elements are elsewhere."""

import abc
from collections.abc import Sequence
from typing import Any, Generic, NoReturn

import numpy as np

from kernelwire.errors import InvalidArgument
from kernelwire.tracing.operators import DTypeLike, One, Operators, TensorLike, Two


class TensorSyntax(abc.ABC, Generic[One, Two]):
    # NumPy then leaves `array + tensor` to the reflected methods here.
    __array_ufunc__ = None

    @property
    @abc.abstractmethod
    def _operators(self) -> Operators[One, Two]: ...

    @property
    def T(self) -> One:
        return self._operators.transpose(self)

    @property
    def mT(self) -> One:
        return self._operators.transpose(self, -2, -1)

    def transpose(self, dim0: int, dim1: int) -> One:
        return self._operators.transpose(self, dim0, dim1)

    def reshape(self, *shape: int | Sequence[int]) -> One:
        return self._operators.reshape(self, _unpacked(shape))

    def permute(self, *dims: int | Sequence[int]) -> One:
        return self._operators.permute(self, _unpacked(dims))

    def to(self, dtype: DTypeLike) -> One:
        return self._operators.to(self, dtype)

    def cumsum(self, dim: int, dtype: DTypeLike = None) -> One:
        return self._operators.cumsum(self, dim, dtype)

    def softmax(self, dim: int) -> One:
        return self._operators.softmax(self, dim)

    def topk(self, k: int, dim: int = -1, largest: bool = True) -> Two:
        return self._operators.topk(self, k, dim, largest)

    def __getitem__(self, key: Any) -> One:
        return self._operators.index(self, key)

    def __neg__(self) -> One:
        return self._operators.neg(self)

    def __matmul__(self, other: TensorLike) -> One:
        return self._operators.matmul(self, other)

    def __rmatmul__(self, other: TensorLike) -> One:
        return self._operators.matmul(other, self)

    def __add__(self, other: TensorLike) -> One:
        return self._operators.add(self, other)

    def __radd__(self, other: TensorLike) -> One:
        return self._operators.add(other, self)

    def __sub__(self, other: TensorLike) -> One:
        return self._operators.sub(self, other)

    def __rsub__(self, other: TensorLike) -> One:
        return self._operators.sub(other, self)

    def __mul__(self, other: TensorLike) -> One:
        return self._operators.mul(self, other)

    def __rmul__(self, other: TensorLike) -> One:
        # The order matters: only a number on the right escapes rounding to a 16-bit dtype.
        return self._operators.mul(*((self, other) if np.isscalar(other) else (other, self)))

    def __truediv__(self, other: TensorLike) -> One:
        return self._operators.div(self, other)

    def __rtruediv__(self, other: TensorLike) -> One:
        if not np.isscalar(other):
            return self._operators.div(other, self)
        # As PyTorch does it, and so with its rounding.
        one = type(other)(1) if isinstance(other, np.number) else 1
        result: One = self._operators._record(lambda p: p.mul(p.div(one, self), other))
        return result

    def __eq__(self, other: TensorLike) -> One:  # type: ignore[override]
        return self._operators.eq(self, other)

    def __ne__(self, other: TensorLike) -> One:  # type: ignore[override]
        return self._operators.ne(self, other)

    def __lt__(self, other: TensorLike) -> One:
        return self._operators.lt(self, other)

    def __le__(self, other: TensorLike) -> One:
        return self._operators.le(self, other)

    def __gt__(self, other: TensorLike) -> One:
        return self._operators.gt(self, other)

    def __ge__(self, other: TensorLike) -> One:
        return self._operators.ge(self, other)

    def __hash__(self) -> int:
        return id(self)

    def __bool__(self) -> NoReturn:
        raise InvalidArgument("this tensor's values aren't here to test; use where, or numpy()")

    def __iter__(self) -> NoReturn:
        raise InvalidArgument("this tensor's rows aren't here to loop over; use map, or numpy()")


def _unpacked(items: tuple[Any, ...]) -> Any:
    return items[0] if len(items) == 1 else items
