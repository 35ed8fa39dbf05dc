"""Convolution and pooling."""

from typing import Any

from kernelwire.errors import InvalidArgument, show_name
from kernelwire.inputs.arguments import integer, integers, optional_integer
from kernelwire.tracing.operators.base import Family, Integers, One, TensorLike, Two, given


class Windows(Family[One, Two]):
    def conv1d(
        self,
        input: TensorLike,
        weight: TensorLike,
        bias: TensorLike = None,
        stride: Integers = 1,
        padding: Integers | str = 0,
        dilation: Integers = 1,
        groups: int = 1,
    ) -> One:
        return self._conv("conv1d", input, weight, bias, stride, padding, dilation, groups)

    def conv2d(
        self,
        input: TensorLike,
        weight: TensorLike,
        bias: TensorLike = None,
        stride: Integers = 1,
        padding: Integers | str = 0,
        dilation: Integers = 1,
        groups: int = 1,
    ) -> One:
        return self._conv("conv2d", input, weight, bias, stride, padding, dilation, groups)

    def conv3d(
        self,
        input: TensorLike,
        weight: TensorLike,
        bias: TensorLike = None,
        stride: Integers = 1,
        padding: Integers | str = 0,
        dilation: Integers = 1,
        groups: int = 1,
    ) -> One:
        return self._conv("conv3d", input, weight, bias, stride, padding, dilation, groups)

    def max_pool2d(
        self,
        input: TensorLike,
        kernel_size: Integers,
        stride: Integers | None = None,
        padding: Integers = 0,
        dilation: Integers = 1,
        ceil_mode: bool = False,
    ) -> One:
        lists = _lists(kernel_size=kernel_size, stride=stride, padding=padding, dilation=dilation)
        return self._one("max_pool2d", {"input": input}, **lists, ceil_mode=bool(ceil_mode))

    def max_pool3d(
        self,
        input: TensorLike,
        kernel_size: Integers,
        stride: Integers | None = None,
        padding: Integers = 0,
        dilation: Integers = 1,
        ceil_mode: bool = False,
    ) -> One:
        lists = _lists(kernel_size=kernel_size, stride=stride, padding=padding, dilation=dilation)
        return self._one("max_pool3d", {"input": input}, **lists, ceil_mode=bool(ceil_mode))

    def avg_pool2d(
        self,
        input: TensorLike,
        kernel_size: Integers,
        stride: Integers | None = None,
        padding: Integers = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> One:
        lists = _lists(kernel_size=kernel_size, stride=stride, padding=padding)
        options = _averaging(ceil_mode, count_include_pad, divisor_override)
        return self._one("avg_pool2d", {"input": input}, **lists, **options)

    def avg_pool3d(
        self,
        input: TensorLike,
        kernel_size: Integers,
        stride: Integers | None = None,
        padding: Integers = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> One:
        lists = _lists(kernel_size=kernel_size, stride=stride, padding=padding)
        options = _averaging(ceil_mode, count_include_pad, divisor_override)
        return self._one("avg_pool3d", {"input": input}, **lists, **options)

    def _conv(
        self,
        operator: str,
        input: TensorLike,
        weight: TensorLike,
        bias: TensorLike,
        stride: Integers,
        padding: Integers | str,
        dilation: Integers,
        groups: int,
    ) -> One:
        if isinstance(padding, str) and padding not in ("same", "valid"):
            raise InvalidArgument(
                f"{operator}: padding is {show_name(padding)}; give numbers, 'same' or 'valid'"
            )
        widths = None if isinstance(padding, str) else padding
        return self._one(
            operator,
            {"input": input, "weight": weight, **given(bias=bias)},
            **_lists(stride=stride, padding=widths, dilation=dilation),
            groups=integer("groups", groups),
            same=isinstance(padding, str) and padding == "same",
        )


def _lists(**arguments: Integers | None) -> dict[str, Any]:
    return {name: integers(name, value) for name, value in given(**arguments).items()}


def _averaging(ceil_mode: bool, count_include_pad: bool, divisor: int | None) -> dict[str, Any]:
    return {
        "ceil_mode": bool(ceil_mode),
        "count_include_pad": bool(count_include_pad),
        "divisor_override": optional_integer("divisor_override", divisor),
    }
