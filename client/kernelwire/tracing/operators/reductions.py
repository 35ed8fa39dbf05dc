"""Operators that work along dimensions. Without a `dim`, a reduction takes all the elements."""

from typing import Any

import numpy as np

from kernelwire.errors import InvalidArgument
from kernelwire.inputs.arguments import (
    integer,
    integers,
    optional_dtype,
    optional_integer,
    optional_real,
)
from kernelwire.tracing.operators.base import DTypeLike, Family, Integers, One, TensorLike, Two


class Reductions(Family[One, Two]):
    def sum(
        self,
        input: TensorLike,
        dim: Integers | None = None,
        keepdim: bool = False,
        *,
        dtype: DTypeLike = None,
    ) -> One:
        """Integers and bools give int64. `dtype` casts the input first."""
        return self._reduce("sum", input, dim, keepdim, dtype=optional_dtype(dtype))

    def mean(
        self,
        input: TensorLike,
        dim: Integers | None = None,
        keepdim: bool = False,
        *,
        dtype: DTypeLike = None,
    ) -> One:
        """Integers need a float `dtype`."""
        return self._reduce("mean", input, dim, keepdim, dtype=optional_dtype(dtype))

    def prod(
        self,
        input: TensorLike,
        dim: int | None = None,
        keepdim: bool = False,
        *,
        dtype: DTypeLike = None,
    ) -> One:
        options = _along(dim, keepdim)
        return self._one("prod", {"input": input}, **options, dtype=optional_dtype(dtype))

    def amax(self, input: TensorLike, dim: Integers | None = None, keepdim: bool = False) -> One:
        return self._reduce("amax", input, dim, keepdim)

    def amin(self, input: TensorLike, dim: Integers | None = None, keepdim: bool = False) -> One:
        return self._reduce("amin", input, dim, keepdim)

    def logsumexp(self, input: TensorLike, dim: Integers, keepdim: bool = False) -> One:
        return self._reduce("logsumexp", input, dim, keepdim)

    def any(self, input: TensorLike, dim: Integers | None = None, keepdim: bool = False) -> One:
        return self._quantify("any", input, dim, keepdim)

    def all(self, input: TensorLike, dim: Integers | None = None, keepdim: bool = False) -> One:
        return self._quantify("all", input, dim, keepdim)

    def max(
        self, input: TensorLike, dim: Any = None, keepdim: bool = False, *, other: TensorLike = None
    ) -> Any:
        """With `dim`, gives values and indices. With two tensors, works element by element."""
        return self._extreme("max", input, dim, keepdim, other)

    def min(
        self, input: TensorLike, dim: Any = None, keepdim: bool = False, *, other: TensorLike = None
    ) -> Any:
        """With `dim`, gives values and indices. With two tensors, works element by element."""
        return self._extreme("min", input, dim, keepdim, other)

    def argmax(self, input: TensorLike, dim: int | None = None, keepdim: bool = False) -> One:
        """NaN wins, and ties go to the lowest index."""
        return self._one("argmax", {"input": input}, **_along(dim, keepdim))

    def argmin(self, input: TensorLike, dim: int | None = None, keepdim: bool = False) -> One:
        """NaN wins, and ties go to the lowest index."""
        return self._one("argmin", {"input": input}, **_along(dim, keepdim))

    def var(
        self,
        input: TensorLike,
        dim: Integers | None = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        *,
        correction: float | None = None,
    ) -> One:
        """The divisor is the count less `correction`, which is 1 unless `unbiased` is false."""
        return self._spread("var", input, dim, unbiased, keepdim, correction)

    def std(
        self,
        input: TensorLike,
        dim: Integers | None = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        *,
        correction: float | None = None,
    ) -> One:
        """The square root of `var`."""
        return self._spread("std", input, dim, unbiased, keepdim, correction)

    def cumsum(self, input: TensorLike, dim: int, dtype: DTypeLike = None) -> One:
        """Running sums. Integers and bools give int64. `dtype` casts the input first."""
        return self._scan("cumsum", input, dim, dtype)

    def cumprod(self, input: TensorLike, dim: int, dtype: DTypeLike = None) -> One:
        """Running products, with the dtypes of `cumsum`."""
        return self._scan("cumprod", input, dim, dtype)

    def softmax(self, input: TensorLike, dim: int, dtype: DTypeLike = None) -> One:
        return self._scan("softmax", input, dim, dtype)

    def log_softmax(self, input: TensorLike, dim: int, dtype: DTypeLike = None) -> One:
        return self._scan("log_softmax", input, dim, dtype)

    def _scan(self, operator: str, input: TensorLike, dim: int, dtype: DTypeLike) -> One:
        dim, dtype = integer("dim", dim), optional_dtype(dtype)
        return self._one(operator, {"input": input}, dim=dim, dtype=dtype)

    def _reduce(
        self, operator: str, input: TensorLike, dim: Integers | None, keepdim: bool, **options: Any
    ) -> One:
        dims = None if dim is None else integers("dim", dim)
        return self._one(operator, {"input": input}, dim=dims, keepdim=bool(keepdim), **options)

    def _quantify(
        self, operator: str, input: TensorLike, dim: Integers | None, keepdim: bool
    ) -> One:
        if dim is not None and not (dim := integers("dim", dim)):
            # Here PyTorch takes no dimensions to mean none, and on the wire they mean all.
            return self._composed(lambda p: p._reduce(operator, p.unsqueeze(input, -1), -1, False))
        return self._reduce(operator, input, dim, keepdim)

    def _extreme(
        self, operator: str, input: TensorLike, dim: Any, keepdim: bool, other: TensorLike
    ) -> Any:
        if other is None and hasattr(dim, "__array__") and not isinstance(dim, np.generic):
            dim, other = None, dim
        if other is not None:
            if dim is not None:
                raise InvalidArgument(f"{operator}: give dim or other, not both")
            pairwise = "maximum" if operator == "max" else "minimum"
            return self._one(pairwise, {"input": input, "other": other})
        results = 1 if dim is None else 2
        return self._apply(operator, {"input": input}, results, **_along(dim, keepdim))

    def _spread(
        self,
        operator: str,
        input: TensorLike,
        dim: Integers | None,
        unbiased: bool | None,
        keepdim: bool,
        correction: float | None,
    ) -> One:
        if isinstance(dim, bool) and unbiased is None:  # PyTorch's `var(input, unbiased)`.
            dim, unbiased = None, dim
        if unbiased is not None:
            if correction is not None:
                raise InvalidArgument(f"{operator}: give correction or unbiased, not both")
            correction = bool(unbiased)
        correction = optional_real("correction", correction)
        return self._reduce(operator, input, dim, keepdim, correction=correction)


def _along(dim: int | None, keepdim: bool) -> dict[str, Any]:
    return {"dim": optional_integer("dim", dim), "keepdim": bool(keepdim)}
