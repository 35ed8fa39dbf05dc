"""`kw.quantize`, and the layout of a quantized weight, which is the same in files and in memory.

The matrix is padded with zeros to whole panels of rows and whole groups of columns. An element is
`(code - zero) * scale`, where `zero` is 128 for int8 and 8 for int4.

`scales` is bfloat16 `[panels, groups, PANEL]`, and `codes` is uint8 `[panels, groups, bits, PANEL,
STEP]`. So 64 bytes hold the next four columns of 16 rows, as dot product instructions want them.
For int4, their high halves hold the four columns after those.
"""

from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

import numpy as np

from kernelwire import dtypes
from kernelwire.dtypes import FLOAT32, UINT8, Array, Shape, is_float
from kernelwire.errors import InvalidArgument, show_name, show_shape
from kernelwire.inputs.arrays import Opaque, as_array

PANEL, GROUP, STEP = 16, 32, 4
LARGEST = 1e34
"""With a larger weight, a group's sum could pass float32's range before it is scaled."""

_BITS = {"int8": 8, "int4": 4}
_ELEMENTS_AT_ONCE = 1 << 18


@dataclass(frozen=True, eq=False, repr=False)
class Quantized(Opaque):
    """A weight for `linear`, `embedding` and `x @ w.T`. `np.asarray` gives its float32 values."""

    codes: Array
    scales: Array
    shape: tuple[int, int]
    is_transposed: bool = False

    refusal = (
        "it is a quantized weight, which is only for linear(x, w), embedding(ids, w) and x @ w.T; "
        "np.asarray(w) gives its values"
    )
    __array_ufunc__ = None  # Or `array @ w.T` would quietly make all the floats.

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes + self.scales.nbytes

    @property
    def T(self) -> Self:
        return replace(self, shape=self.shape[::-1], is_transposed=not self.is_transposed)

    def __rmatmul__(self, other: Any) -> NoReturn:
        raise InvalidArgument("only a server multiplies by a quantized weight; use k.linear(x, w)")

    def __repr__(self) -> str:
        return f"<Quantized int{self.codes.shape[2]} {show_shape(self.shape)}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self.is_transposed:
            return np.asarray(self.T, dtype).T
        panels, groups, bits, _, _ = self.codes.shape
        codes = self.codes.transpose(0, 3, 1, 2, 4)
        if bits == 4:
            codes = np.stack([codes & 15, codes >> 4], -2)
        values = codes.astype(FLOAT32, order="C").reshape(panels, PANEL, groups, GROUP)
        values -= 2 ** (bits - 1)
        values *= self.scales.astype(FLOAT32).transpose(0, 2, 1)[..., None]
        rows, columns = self.shape
        return np.asarray(values.reshape(panels * PANEL, -1)[:rows, :columns], dtype)


def quantize(matrix: Any, format: str) -> Quantized:
    """`matrix` is `[outputs, inputs]`, as `linear` takes it, and `format` is "int8" or "int4"."""
    bits, array = bits_of("format", format), as_array("matrix", matrix).array
    if array.ndim != 2 or not array.size or not is_float(array.dtype.newbyteorder("=")):
        raise InvalidArgument(
            f"matrix is {array.dtype} {show_shape(array.shape)}; it must hold floats, in at least "
            "one row and one column"
        )
    rows, columns = array.shape
    panels, groups = panels_and_groups(rows, columns)
    codes = np.empty((panels, groups, bits, PANEL, STEP), UINT8)
    scales = np.empty((panels, groups, PANEL), dtypes.BFLOAT16)
    count = max(_ELEMENTS_AT_ONCE // (PANEL * columns), 1)
    for first in range(0, panels, count):
        block = array[first * PANEL : (first + count) * PANEL]
        with np.errstate(over="ignore"):
            values = block.astype(FLOAT32)
        if not (is_good := np.abs(values) <= LARGEST).all():
            row, column = np.argwhere(~is_good)[0]
            raise InvalidArgument(
                f"matrix has {block[row, column]} at [{first * PANEL + row}, {column}]; a weight "
                f"must be finite, and no larger than {LARGEST}"
            )
        values = np.pad(values, [(0, -len(block) % PANEL), (0, -columns % GROUP)])
        grouped = values.reshape(-1, PANEL, groups, GROUP)
        codes[first : first + count], scales[first : first + count] = _panels(grouped, bits)
    codes.flags.writeable = scales.flags.writeable = False
    return Quantized(codes, scales, (rows, columns))


def panels_and_groups(rows: int, columns: int) -> tuple[int, int]:
    return (rows + PANEL - 1) // PANEL, (columns + GROUP - 1) // GROUP


def bytes_for(shape: Shape, format: str) -> int:
    panels, groups = panels_and_groups(*shape)
    return panels * groups * PANEL * (bits_of("format", format) * STEP + dtypes.BFLOAT16.itemsize)


def bits_of(argument: str, format: str) -> int:
    if bits := _BITS.get(str(format).strip().lower()):
        return bits
    raise InvalidArgument(f"{argument} is {show_name(str(format))}; it must be 'int8' or 'int4'")


def _panels(values: Array, bits: int) -> tuple[Array, Array]:
    """There is one more code below zero than above, so the scale's sign gives it to the extreme."""
    zero = 2 ** (bits - 1)
    above, below = values.max(-1), -values.min(-1)
    least = np.maximum(np.maximum(above, below) / zero, np.minimum(above, below) / (zero - 0.5))
    rounded_up = ((np.abs(least).view(np.uint32) + 0xFFFF) & 0xFFFF0000).view(FLOAT32)
    scales = np.where(above > below, -rounded_up, rounded_up)
    steps = np.rint(values / np.where(scales == 0, 1, scales)[..., None])
    codes = (steps.clip(-zero, zero - 1) + zero).astype(UINT8).reshape(*scales.shape, -1, STEP)
    if bits == 4:
        codes = codes[..., ::2, :] | codes[..., 1::2, :] << 4
    return codes.transpose(0, 2, 3, 1, 4), scales.transpose(0, 2, 1)
