"""Operators that rearrange, join and pad."""

from collections.abc import Sequence

from kernelwire.errors import InvalidArgument
from kernelwire.inputs.arguments import integer, integers, optional_integer
from kernelwire.tracing.operators.base import Family, Integers, One, TensorLike, Two, given, listed


class Layout(Family[One, Two]):
    def permute(self, input: TensorLike, dims: Sequence[int]) -> One:
        return self._one("permute", {"input": input}, dims=integers("dims", dims))

    def flip(self, input: TensorLike, dims: Integers) -> One:
        return self._one("flip", {"input": input}, dims=integers("dims", dims))

    def transpose(self, input: TensorLike, dim0: int | None = None, dim1: int | None = None) -> One:
        """Swaps two dimensions or, with neither given, reverses them all."""
        dim0, dim1 = optional_integer("dim0", dim0), optional_integer("dim1", dim1)
        return self._one("transpose", {"input": input}, dim0=dim0, dim1=dim1)

    def reshape(self, input: TensorLike, shape: Integers) -> One:
        """One size may be -1."""
        return self._one("reshape", {"input": input}, shape=integers("shape", shape))

    def flatten(self, input: TensorLike, start_dim: int = 0, end_dim: int = -1) -> One:
        start_dim, end_dim = integer("start_dim", start_dim), integer("end_dim", end_dim)
        return self._one("flatten", {"input": input}, start_dim=start_dim, end_dim=end_dim)

    def squeeze(self, input: TensorLike, dim: Integers | None = None) -> One:
        """Removes the dimensions of size 1: all of them, or those among `dim`."""
        dims = None if dim is None else integers("dim", dim)
        if (
            dims == ()
        ):  # Here PyTorch takes no dimensions to mean none, and on the wire they mean all.
            return self._one("index", {"input": input}, subscripts=())
        return self._one("squeeze", {"input": input}, dim=dims)

    def unsqueeze(self, input: TensorLike, dim: int) -> One:
        return self._one("unsqueeze", {"input": input}, dim=integer("dim", dim))

    def expand(self, input: TensorLike, size: Integers) -> One:
        """Broadcasts to `size`, where -1 keeps a dimension as it is."""
        return self._one("expand", {"input": input}, size=integers("size", size))

    def cat(self, tensors: Sequence[TensorLike], dim: int = 0) -> One:
        return self._join("cat", tensors, dim)

    def stack(self, tensors: Sequence[TensorLike], dim: int = 0) -> One:
        return self._join("stack", tensors, dim)

    def tril(self, input: TensorLike, diagonal: int = 0) -> One:
        return self._one("tril", {"input": input}, diagonal=integer("diagonal", diagonal))

    def triu(self, input: TensorLike, diagonal: int = 0) -> One:
        return self._one("triu", {"input": input}, diagonal=integer("diagonal", diagonal))

    def pad(
        self,
        input: TensorLike,
        pad: Sequence[int],
        mode: str = "constant",
        value: TensorLike = None,
    ) -> One:
        """`pad` has a pair of widths for each dimension, from the last one back."""
        if mode != "constant":
            raise InvalidArgument(f'pad: mode is {mode!r}; it must be "constant"')
        return self._one("pad", {"input": input, **given(value=value)}, pad=integers("pad", pad))

    def _join(self, operator: str, tensors: Sequence[TensorLike], dim: int) -> One:
        if not isinstance(tensors, Sequence):
            raise InvalidArgument(
                f"{operator}: tensors is of type {type(tensors).__name__}; "
                "it must be a list or a tuple"
            )
        return self._one(operator, listed("tensors", tensors), dim=integer("dim", dim))
