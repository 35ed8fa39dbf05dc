"""The steps that take a quantized weight. `kernelwire.quantized` describes its layout."""

import math
from collections.abc import Sequence

import numpy as np

from kernelwire.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT64, UINT8
from kernelwire.errors import InvalidArgument, show_shape
from kernelwire.quantized import GROUP, PANEL, STEP, panels_and_groups
from kernelwire_server.devices.cpu import view_of
from kernelwire_server.devices.view import contiguous
from kernelwire_server.operators.checks import check_dtype
from kernelwire_server.operators.expression import compute, scalar
from kernelwire_server.operators.indexing import take_at
from kernelwire_server.operators.plan import Plan, Planned


class QuantizedWeight:
    def __init__(
        self, plan: Plan, codes: Planned, scales: Planned | None, shape: Sequence[int]
    ) -> None:
        if scales is None or len(shape) != 2 or min(shape) < 1:
            raise InvalidArgument(
                "a quantized weight needs scales, and two positive sizes in quantized_shape"
            )
        check_dtype("a quantized weight", codes.dtype, (UINT8,))
        check_dtype("scales", scales.dtype, (BFLOAT16,))
        self.shape = tuple(shape)
        self.rows, self.columns = shape
        outer = panels_and_groups(*shape)
        layouts = [(*outer, bits, PANEL, STEP) for bits in (8, 4)]
        if codes.shape not in layouts or scales.shape != (*outer, PANEL):
            raise InvalidArgument(
                f"weight is {show_shape(codes.shape)} and scales is {show_shape(scales.shape)}; "
                f"for {show_shape(self.shape)} they must be "
                f"{' or '.join(map(show_shape, layouts))}, and {show_shape((*outer, PANEL))}"
            )
        if codes.storage.depth or scales.storage.depth:
            raise InvalidArgument("a quantized weight can't vary with a loop's rows")
        self._plan, self._codes, self._scales = plan, codes, scales

    def times(self, input: Planned) -> Planned:
        """`input @ weight.T`, in float32."""
        plan = self._plan
        check_dtype("input", input.dtype, (FLOAT32, FLOAT16, BFLOAT16))
        input, codes, scales = (
            view if view.is_contiguous else plan.copy(view)
            for view in (plan.cast(input, FLOAT32), self._codes, self._scales)
        )
        count = math.prod(input.shape[:-1])
        tall = contiguous(input.storage, FLOAT32, (count, self.columns), input.offset)
        out = plan.empty(FLOAT32, (count, self.rows))
        plan.emit("quantized_gemm", tall, codes, scales, out)
        return contiguous(out.storage, FLOAT32, (*input.shape[:-1], self.rows))

    def rows_at(self, index: Planned) -> Planned:
        """The float32 values that those rows stand for."""
        plan, (_, groups, bits, _, _) = self._plan, self._codes.shape
        index, panel = plan.cast(index, INT64), scalar(plan, PANEL, INT64)
        panels = compute(plan, "floor_divide", INT64, index, panel)
        lanes = compute(plan, "remainder", INT64, index, panel)
        codes = plan.cast(take_at(plan, self._codes, {0: panels, 3: lanes}, 0), FLOAT32)
        scales = plan.cast(take_at(plan, self._scales, {0: panels, 2: lanes}, 0), FLOAT32)
        rank = len(index.shape)
        codes = codes.unsqueezed(rank + 2)
        if bits == 4:
            codes = _nibbles(plan, codes)
        values = compute(plan, "sub", FLOAT32, codes, scalar(plan, 2 ** (int(bits) - 1), FLOAT32))
        scales = scales.unsqueezed(rank + 1).unsqueezed(rank + 2).unsqueezed(rank + 3)
        values = compute(plan, "mul", FLOAT32, values, scales)
        padded = contiguous(values.storage, FLOAT32, (*index.shape, groups * GROUP))
        return padded.sliced(rank, 0, self.columns)


def quantized_weight(
    plan: Plan, weight: Planned, scales: Planned | None, shape: Sequence[int]
) -> QuantizedWeight | None:
    """From a step's fields. None if its weight is a plain one."""
    return QuantizedWeight(plan, weight, scales, shape) if scales or shape else None


def _nibbles(plan: Plan, codes: Planned) -> Planned:
    """The last dimension but one grows from 1 to 2: the low half of each byte, and the high."""
    places = plan.constant(view_of(np.array([[1], [16]], FLOAT32)))
    shifted = compute(plan, "floor", FLOAT32, compute(plan, "div", FLOAT32, codes, places))
    return compute(plan, "remainder", FLOAT32, shifted, scalar(plan, 16, FLOAT32))
