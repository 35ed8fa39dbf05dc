"""Operators that take or give positions."""

from typing import Any, NoReturn

from kernelwire.errors import InvalidArgument
from kernelwire.inputs.arguments import bound, integer
from kernelwire.inputs.subscripts import subscripts
from kernelwire.tracing.operators.base import Family, One, TensorLike, Two, listed


class Indexing(Family[One, Two]):
    def index(self, input: TensorLike, key: Any) -> One:
        """`input[key]`, for integers, slices, `None`, `...`, and tensors or lists of integers."""
        items, tensors = subscripts(key)
        return self._one("index", {"input": input, **listed("tensors", tensors)}, subscripts=items)

    def slice_copy(
        self,
        input: TensorLike,
        dim: int = 0,
        start: int | None = None,
        end: int | None = None,
        step: int = 1,
    ) -> One:
        """`input[start:end:step]` along `dim`. `step` is positive, and the bounds clamp."""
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
        """`input` with that slice replaced by `src`, which has the slice's shape and is cast."""
        operands = {"input": input, "src": src}
        return self._one("slice_scatter", operands, **_slice(dim, start, end, step))

    def index_select(self, input: TensorLike, dim: int, index: TensorLike) -> One:
        """The slices along `dim` that the vector `index` names."""
        return self._one("index_select", {"input": input, "index": index}, dim=integer("dim", dim))

    def gather(self, input: TensorLike, dim: int, index: TensorLike) -> One:
        """One element along `dim` for each of `index`, which has the result's shape."""
        return self._one("gather", {"input": input, "index": index}, dim=integer("dim", dim))

    def scatter(
        self,
        input: TensorLike,
        dim: int,
        index: TensorLike,
        src: TensorLike = None,
        *,
        value: float | None = None,
    ) -> One:
        """`input`, with `src` or the number `value` written at `index`. The last write wins."""
        if (src is None) == (value is None):
            raise InvalidArgument("scatter: give either src or value")
        operands = {"input": input, "index": index, "src": value if src is None else src}
        return self._one("scatter", operands, dim=integer("dim", dim))

    def scatter_add(self, input: TensorLike, dim: int, index: TensorLike, src: TensorLike) -> One:
        """`input`, with `src` added at `index`."""
        operands = {"input": input, "index": index, "src": src}
        return self._one("scatter_add", operands, dim=integer("dim", dim))

    def index_add(
        self,
        input: TensorLike,
        dim: int,
        index: TensorLike,
        source: TensorLike,
        *,
        alpha: TensorLike = 1,
    ) -> One:
        """`input`, with the slices of `alpha * source` added to those that `index` names."""
        operands = {"input": input, "index": index, "source": source}
        if type(alpha) is not int or alpha != 1:
            operands["alpha"] = alpha
        return self._one("index_add", operands, dim=integer("dim", dim))

    def embedding(
        self, input: TensorLike, weight: TensorLike, padding_idx: int | None = None
    ) -> One:
        """The rows of `weight` that `input` names. `padding_idx` concerns only gradients."""
        return self._with_weight("embedding", weight, input=input)

    def nonzero(self, input: TensorLike, *, as_tuple: bool = False) -> NoReturn:
        """Refused, since its shape would depend on the values."""
        raise InvalidArgument(
            "nonzero: the result's shape would depend on input's values; "
            "use `where` to keep the shape"
        )

    def topk(
        self, input: TensorLike, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
    ) -> Two:
        """The `k` best values, always sorted, and their indices. NaN is the largest value."""
        k, dim = integer("k", k), integer("dim", dim)
        return self._two("topk", {"input": input}, k=k, dim=dim, largest=bool(largest))

    def sort(
        self, input: TensorLike, dim: int = -1, descending: bool = False, *, stable: bool = True
    ) -> Two:
        """Values and indices. It is always stable, and NaN is the largest value."""
        dim = integer("dim", dim)
        return self._two("sort", {"input": input}, dim=dim, descending=bool(descending))

    def argsort(
        self, input: TensorLike, dim: int = -1, descending: bool = False, *, stable: bool = True
    ) -> One:
        """The indices of `sort`."""
        dim = integer("dim", dim)
        return self._one("argsort", {"input": input}, dim=dim, descending=bool(descending))

    def searchsorted(
        self,
        sorted_sequence: TensorLike,
        values: TensorLike,
        *,
        out_int32: bool = False,
        right: bool = False,
        side: str | None = None,
        sorter: TensorLike = None,
    ) -> One:
        """Where each of `values` would go in the last dimension of `sorted_sequence`."""
        if side not in (None, "left", "right"):
            raise InvalidArgument(f'searchsorted: side is {side!r}; it must be "left" or "right"')
        if right and side == "left":
            raise InvalidArgument('searchsorted: side is "left" and right is true; give only one')
        options = {"out_int32": bool(out_int32), "right": bool(right) or side == "right"}
        if sorter is not None:
            return self._composed(
                lambda p: p.searchsorted(p.gather(sorted_sequence, -1, sorter), values, **options)
            )
        operands = {"sorted_sequence": sorted_sequence, "values": values}
        return self._one("searchsorted", operands, **options)


def _slice(dim: int, start: int | None, end: int | None, step: int) -> dict[str, int | None]:
    return {
        "dim": integer("dim", dim),
        "start": bound("start", start),
        "end": bound("end", end),
        "step": bound("step", step),
    }
