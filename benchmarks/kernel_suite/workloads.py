"""The rows that are timed: their sizes, their inputs and the work in them."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kernelwire.dtypes import BOOL, FLOATS, Array, DType, Shape, as_dtype

CACHE_LINE = 64
SLICING = ("narrow_copy", "select_copy", "slice_copy")
# Smaller sizes, such as three colours, make a row the kind that it is and stay as they are.
SMALLEST_SCALED = 32
SMALLEST_MADE_ODD = 8


@dataclass(frozen=True)
class Operand:
    dtype: DType
    shape: Shape
    layout: tuple[str, ...] = ()
    """How memory differs from row-major. "transposed": the last two axes are swapped.
    "interleaved": then the first two are, as with heads in a cache of [token, head, feature]."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class Workload:
    name: str
    op: str
    operands: tuple[Operand, ...]
    args: dict[str, int]
    mask: str = "random"
    misalignment: int = 0
    """Elements between a cache line's start and each input's."""

    @property
    def window(self) -> tuple[slice | int, ...]:
        """The index of the part of the first input that a slicing operator means."""
        args = self.args
        part: slice | int
        if self.op == "select_copy":
            part = args["index"]
        elif self.op == "narrow_copy":
            part = slice(args["start"], args["start"] + args["length"], 1)
        else:
            part = slice(args["start"], args["end"], args["step"])
        return (*[slice(None)] * args["dim"], part)

    @property
    def loop_sizes(self) -> Shape:
        """The sizes whose product the work is proportional to."""
        shapes = [operand.shape for operand in self.operands]
        return (*shapes[0], shapes[1][2]) if self.op == "bmm" else max(shapes, key=math.prod)

    def make_inputs(self) -> list[Array]:
        rng = np.random.default_rng(0)
        return [self._make_input(operand, rng) for operand in self.operands]

    def _make_input(self, operand: Operand, rng: np.random.Generator) -> Array:
        axes = list(range(len(operand.shape)))
        if "transposed" in operand.layout:
            axes[-2:] = axes[-1], axes[-2]
        if "interleaved" in operand.layout:
            axes[:2] = axes[1], axes[0]
        shape = tuple(operand.shape[axis] for axis in axes)
        stored = warm_array(shape, operand.dtype, self.misalignment)
        if operand.dtype in FLOATS:
            stored[...] = rng.standard_normal(shape, np.float32)
        elif operand.dtype != BOOL:
            stored[...] = rng.integers(0, 100, shape, operand.dtype)
        elif self.mask == "lower triangle":
            rows, columns = (size for size in shape if size > 1)
            stored[...] = np.tri(rows, columns, dtype=bool).reshape(shape)
        else:
            stored[...] = rng.integers(0, 2, shape, bool)
        return stored.transpose(np.argsort(axes))

    def bytes_moved(self, inputs: list[Array], output: Array) -> int:
        """The bytes that any implementation must write, and read in whole cache lines."""
        if self.op == "slice_scatter":
            return 2 * output.nbytes
        if self.op in SLICING:
            return _bytes_in_lines(inputs[0][self.window]) + output.nbytes
        return sum(array.nbytes for array in inputs) + output.nbytes

    def odd(self) -> "Workload":
        return self._resized(lambda size: size if size < SMALLEST_MADE_ODD else (size - 1) | 1)

    def unaligned(self) -> "Workload":
        return replace(self, misalignment=1)

    def scaled(self, factor: float) -> "Workload":
        """About `factor` times the work, spread evenly over the large dimensions."""
        each = factor ** (1 / sum(size >= SMALLEST_SCALED for size in self.loop_sizes))
        return self._resized(lambda size: size if size < SMALLEST_SCALED else round(size * each))

    def _resized(self, resize: Callable[[int], int]) -> "Workload":
        operands = [replace(o, shape=tuple(map(resize, o.shape))) for o in self.operands]
        args = {
            name: resize(value) if name in ("start", "end", "length") else value
            for name, value in self.args.items()
        }
        if self.op == "slice_scatter":
            shape = list(operands[0].shape)
            shape[args["dim"]] = len(range(args["start"], args["end"], args["step"]))
            operands[1] = replace(operands[1], shape=tuple(shape))
        return replace(self, operands=tuple(operands), args=args)


def load(file_name: str) -> list[Workload]:
    rows = json.loads((Path(__file__).parent.parent / file_name).read_text("utf-8"))
    return [
        Workload(
            row["name"],
            row["op"],
            tuple(
                Operand(as_dtype(dtype), tuple(shape), tuple(layout))
                for dtype, shape, *layout in row["inputs"]
            ),
            row["args"],
            row.get("mask", "random"),
        )
        for row in rows
    ]


def warm_array(shape: Shape, dtype: DType, misalignment: int = 0) -> Array:
    """Zeros on pages that are already mapped, `misalignment` elements into a cache line."""
    nbytes = math.prod(shape) * dtype.itemsize
    memory = np.full(nbytes + 2 * CACHE_LINE, 0, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE + misalignment * dtype.itemsize
    return memory[start : start + nbytes].view(dtype).reshape(shape)


def _bytes_in_lines(view: Array) -> int:
    """A gap shorter than a cache line is read along with its neighbours."""
    run = view.itemsize
    for size, stride in zip(reversed(view.shape), reversed(view.strides), strict=True):
        run = size * (stride if stride - run < CACHE_LINE else run)
    return run
