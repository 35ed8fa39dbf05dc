"""Operators that make new tensors. Without a `seed`, a random one draws afresh at every run."""

from collections.abc import Sequence
from typing import Any

from kernelwire.errors import InvalidArgument
from kernelwire.inputs.arguments import (
    integer,
    integers,
    is_integer,
    optional_dtype,
    real,
    unpacked,
)
from kernelwire.tracing.operators.base import (
    DTypeLike,
    Family,
    Integers,
    One,
    TensorLike,
    Two,
    given,
)


class Creation(Family[One, Two]):
    def arange(
        self,
        start: float = 0,
        end: float | None = None,
        step: float = 1,
        *,
        dtype: DTypeLike = None,
    ) -> One:
        """Also `arange(end)`. Integers give int64, and any float gives float32."""
        if end is None:
            start, end = 0, start
        options: dict[str, float | None] = {}
        for name, value in (("start", start), ("end", end), ("step", step)):
            whole = is_integer(value)
            options[name] = integer(name, value) if whole else None
            options[f"float_{name}"] = None if whole else real(name, value)
        return self._one("arange", {}, **options, dtype=optional_dtype(dtype))

    def full(self, size: Integers, fill_value: TensorLike, *, dtype: DTypeLike = None) -> One:
        return self._new("full", {"fill_value": fill_value}, size, dtype)

    def zeros(self, *sizes: Integers, size: Integers | None = None, dtype: DTypeLike = None) -> One:
        return self._new("zeros", {}, unpacked("size", sizes, size), dtype)

    def ones(self, *sizes: Integers, size: Integers | None = None, dtype: DTypeLike = None) -> One:
        return self._new("ones", {}, unpacked("size", sizes, size), dtype)

    def rand(
        self,
        *sizes: Integers,
        size: Integers | None = None,
        dtype: DTypeLike = None,
        seed: TensorLike = None,
    ) -> One:
        """Uniform on [0, 1)."""
        return self._new("rand", given(seed=seed), unpacked("size", sizes, size), dtype)

    def randn(
        self,
        *sizes: Integers,
        size: Integers | None = None,
        dtype: DTypeLike = None,
        seed: TensorLike = None,
    ) -> One:
        """Standard normal."""
        return self._new("randn", given(seed=seed), unpacked("size", sizes, size), dtype)

    def randint(
        self,
        low: int = 0,
        high: Integers | None = None,
        size: Sequence[int] | None = None,
        *,
        dtype: DTypeLike = None,
        seed: TensorLike = None,
    ) -> One:
        """Also `randint(high, size)`. `high` itself is never drawn."""
        shape: Any = size
        if size is None:
            low, high, shape = 0, low, high
        elif high is None:
            low, high = 0, low
        if shape is None or is_integer(shape):  # `randint(3, 10)` must not give ten numbers.
            raise InvalidArgument("randint: size is required, as a tuple or a list")
        bounds = {"low": integer("low", low), "high": integer("high", high)}
        return self._new("randint", given(seed=seed), shape, dtype, **bounds)

    def multinomial(
        self,
        input: TensorLike,
        num_samples: int,
        replacement: bool = False,
        *,
        seed: TensorLike = None,
    ) -> One:
        """Positions drawn in proportion to the weights in a vector, or in each row of a matrix."""
        return self._one(
            "multinomial",
            {"input": input, **given(seed=seed)},
            num_samples=integer("num_samples", num_samples),
            replacement=bool(replacement),
        )

    def _new(
        self,
        operator: str,
        operands: dict[str, TensorLike],
        size: Integers,
        dtype: DTypeLike,
        **options: Any,
    ) -> One:
        size, dtype = integers("size", size), optional_dtype(dtype)
        return self._one(operator, operands, size=size, dtype=dtype, **options)


CREATING = frozenset(name for name in vars(Creation) if not name.startswith("_"))
