"""The stateless operators, defined once for clients, sessions, programs and `local`."""

import abc
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeAlias, TypeVar, cast

import numpy as np

from kernelwire.dtypes import as_dtype
from kernelwire.inputs.arguments import bound, integer, integers, optional_integer, subscripts

TensorLike: TypeAlias = Any
"""An array, a CPU torch tensor, a DLPack object, nested lists, a number, or a Kernelwire tensor."""
DTypeLike: TypeAlias = Any
"""A NumPy or torch dtype, or its name."""

One = TypeVar("One")
Two = TypeVar("Two")


class Operators(abc.ABC, Generic[One, Two]):
    """Each method has the arguments and the results of its namesake in PyTorch."""

    @abc.abstractmethod
    def _apply(
        self, operator: str, operands: dict[str, TensorLike], results: int = 1, **options: Any
    ) -> Any:
        """Run or record one step. An option of None is left out."""

    @abc.abstractmethod
    def _record(self, steps: Callable[[Any], Any]) -> Any:
        """Run or record, as one call, what `steps` does with a `Program`."""

    def _one(self, operator: str, operands: dict[str, TensorLike], **options: Any) -> One:
        result: One = self._apply(operator, operands, **options)
        return result

    def slice_copy(
        self,
        input: TensorLike,
        dim: int = 0,
        start: int | None = None,
        end: int | None = None,
        step: int = 1,
    ) -> One:
        """`input[start:end:step]` along `dim`. `step` is positive."""
        return self._one("slice_copy", {"input": input}, **_slice(dim, start, end, step))

    def narrow_copy(self, input: TensorLike, dim: int, start: int, length: int) -> One:
        """`length` positions along `dim`, from `start`. Out of range is an error."""
        return self._one(
            "narrow_copy",
            {"input": input},
            dim=integer("dim", dim),
            start=integer("start", start),
            length=integer("length", length),
        )

    def select_copy(self, input: TensorLike, dim: int, index: int) -> One:
        """Position `index` along `dim`, which the result lacks."""
        return self._one(
            "select_copy", {"input": input}, dim=integer("dim", dim), index=integer("index", index)
        )

    def slice_scatter(
        self,
        input: TensorLike,
        src: TensorLike,
        dim: int = 0,
        start: int | None = None,
        end: int | None = None,
        step: int = 1,
    ) -> One:
        """`input` with that slice replaced by `src`, cast to `input`'s dtype."""
        operands = {"input": input, "src": src}
        return self._one("slice_scatter", operands, **_slice(dim, start, end, step))

    def index(self, input: TensorLike, key: Any) -> One:
        """`input[key]`, for integers, slices, None and an ellipsis."""
        return self._one("index", {"input": input}, subscripts=subscripts(key))

    def cumsum(self, input: TensorLike, dim: int, dtype: DTypeLike = None) -> One:
        """Running sums. Integers and bools give int64; `dtype` casts the input first."""
        dtype = None if dtype is None else as_dtype(dtype)
        return self._one("cumsum", {"input": input}, dim=integer("dim", dim), dtype=dtype)

    def bmm(self, input: TensorLike, mat2: TensorLike) -> One:
        """`[b, m, k]` times `[b, k, n]`, in one dtype."""
        return self._one("bmm", {"input": input, "mat2": mat2})

    def matmul(self, input: TensorLike, other: TensorLike) -> One:
        """`input @ other`: vectors, matrices, and batches that broadcast."""
        return self._one("matmul", {"input": input, "other": other})

    def where(self, condition: TensorLike, input: TensorLike, other: TensorLike) -> One:
        """`input` where `condition` is true, else `other`. All three broadcast."""
        return self._one("where", {"condition": condition, "input": input, "other": other})

    def neg(self, input: TensorLike) -> One:
        return self._one("neg", {"input": input})

    def add(self, input: TensorLike, other: TensorLike) -> One:
        return self._one("add", {"input": input, "other": other})

    def sub(self, input: TensorLike, other: TensorLike) -> One:
        return self._one("sub", {"input": input, "other": other})

    def mul(self, input: TensorLike, other: TensorLike) -> One:
        return self._one("mul", {"input": input, "other": other})

    def div(self, input: TensorLike, other: TensorLike) -> One:
        """True division: integers give float32."""
        return self._one("div", {"input": input, "other": other})

    def eq(self, input: TensorLike, other: TensorLike) -> One:
        return self._one("eq", {"input": input, "other": other})

    def ne(self, input: TensorLike, other: TensorLike) -> One:
        return self._one("ne", {"input": input, "other": other})

    def lt(self, input: TensorLike, other: TensorLike) -> One:
        return self._one("lt", {"input": input, "other": other})

    def le(self, input: TensorLike, other: TensorLike) -> One:
        return self._one("le", {"input": input, "other": other})

    def gt(self, input: TensorLike, other: TensorLike) -> One:
        return self._one("gt", {"input": input, "other": other})

    def ge(self, input: TensorLike, other: TensorLike) -> One:
        return self._one("ge", {"input": input, "other": other})

    def to(self, input: TensorLike, dtype: DTypeLike) -> One:
        return self._one("to", {"input": input}, dtype=as_dtype(dtype))

    def permute(self, input: TensorLike, dims: Sequence[int]) -> One:
        return self._one("permute", {"input": input}, dims=integers("dims", dims))

    def transpose(self, input: TensorLike, dim0: int | None = None, dim1: int | None = None) -> One:
        """Swap two dimensions or, with neither given, reverse them all."""
        dim0, dim1 = optional_integer("dim0", dim0), optional_integer("dim1", dim1)
        return self._one("transpose", {"input": input}, dim0=dim0, dim1=dim1)

    def reshape(self, input: TensorLike, shape: int | Sequence[int]) -> One:
        """One size may be -1."""
        return self._one("reshape", {"input": input}, shape=integers("shape", shape))

    def softmax(self, input: TensorLike, dim: int) -> One:
        return self._one("softmax", {"input": input}, dim=integer("dim", dim))

    def topk(self, input: TensorLike, k: int, dim: int = -1, largest: bool = True) -> Two:
        """The `k` best values, sorted, and their indices. Ties go to the lowest index."""
        options = {"k": integer("k", k), "dim": integer("dim", dim), "largest": bool(largest)}
        return cast(Two, self._apply("topk", {"input": input}, 2, **options))

    def map(self, body: Callable[..., Any], xs: TensorLike, *more: TensorLike) -> Any:
        """Stack `body(row)` over the rows of `xs`.

        With several tensors, given one by one or as a tuple, `body` takes a row of each. It is
        traced once, may use tensors from around it, and returns one tensor or several.
        """
        tensors = tuple(xs) if not more and _holds_several(xs, body) else (xs, *more)
        return self._record(lambda p: p._map(body, tensors))


def _holds_several(xs: TensorLike, body: Callable[..., Any]) -> bool:
    """Whether a tuple or list is the tensors to map over, or else the rows of one."""
    if not isinstance(xs, tuple | list) or not xs:
        return False
    if isinstance(xs, tuple) and all(hasattr(x, "__array__") and not np.isscalar(x) for x in xs):
        return True
    try:
        inspect.signature(body).bind(None)
    except TypeError:
        return True
    return False


def _slice(dim: int, start: int | None, end: int | None, step: int) -> dict[str, int | None]:
    return {
        "dim": integer("dim", dim),
        "start": bound("start", start),
        "end": bound("end", end),
        "step": bound("step", step),
    }
