"""Matrix products."""

from collections.abc import Sequence

from kernelwire.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType, Shape
from kernelwire.errors import InvalidArgument, show_shape
from kernelwire_server.devices.view import contiguous
from kernelwire_server.operators.checks import NUMBERS, broadcast_shape, check_dtype
from kernelwire_server.operators.expression import compute
from kernelwire_server.operators.plan import Plan, Planned
from kernelwire_server.operators.quantized import QuantizedWeight, quantized_weight
from kernelwire_server.operators.registry import operator


@operator()
def bmm(plan: Plan, input: Planned, mat2: Planned) -> Planned:
    if len(input.shape) != 3 or len(mat2.shape) != 3:
        raise _mismatch(input, "mat2", mat2, "both must have 3 dimensions")
    if input.shape[0] != mat2.shape[0]:
        raise _mismatch(input, "mat2", mat2, "their first (batch) sizes must be equal")
    if input.shape[2] != mat2.shape[1]:
        rule = (
            f"input's last size ({input.shape[2]}) must equal mat2's middle size ({mat2.shape[1]})"
        )
        raise _mismatch(input, "mat2", mat2, rule)
    check_same_dtype(input, mat2=mat2)
    return _multiply(plan, input, mat2, input.dtype)


@operator()
def matmul(plan: Plan, input: Planned, other: Planned) -> Planned:
    if not input.shape or not other.shape:
        raise _mismatch(input, "other", other, "both must have at least one dimension")
    inner, rows = input.shape[-1], other.shape[-2:][0]
    if inner != rows:
        rule = f"input's last size ({inner}) must equal other's rows ({rows})"
        raise _mismatch(input, "other", other, rule)
    check_same_dtype(input, other=other)
    return _matmul(plan, input, other, input.dtype)


@operator()
def linear(
    plan: Plan,
    input: Planned,
    weight: Planned,
    bias: Planned | None = None,
    scales: Planned | None = None,
    quantized_shape: Sequence[int] = (),
) -> Planned:
    quantized = quantized_weight(plan, weight, scales, quantized_shape)
    matrix = quantized or weight
    if not input.shape or len(matrix.shape) not in (1, 2):
        rule = "input must have at least one dimension, and weight one or two"
        raise _mismatch(input, "weight", matrix, rule)
    if input.shape[-1] != matrix.shape[-1]:
        raise _mismatch(input, "weight", matrix, "their last sizes must be equal")
    check_same_dtype(input, weight=None if quantized else weight, bias=bias)
    if bias:
        check_expands("bias", bias.shape, "the product", input.shape[:-1] + matrix.shape[:-1])
    if quantized:
        return _biased(plan, quantized.times(input), bias, input.dtype)
    columns = weight.permuted((1, 0)) if len(weight.shape) == 2 else weight
    return biased_product(plan, input, columns, bias)


def biased_product(plan: Plan, left: Planned, right: Planned, bias: Planned | None) -> Planned:
    # A 16-bit float is rounded only once the bias is added.
    dtype = FLOAT32 if bias and left.dtype in (FLOAT16, BFLOAT16) else left.dtype
    return _biased(plan, _matmul(plan, left, right, dtype), bias, left.dtype)


def _biased(plan: Plan, product: Planned, bias: Planned | None, dtype: DType) -> Planned:
    if bias:
        product = compute(plan, "add", product.dtype, product, plan.cast(bias, product.dtype))
    return plan.cast(product, dtype)


def check_expands(argument: str, shape: Shape, target: str, full: Shape) -> None:
    sizes = zip(reversed(shape), reversed(full), strict=False)
    if len(shape) > len(full) or any(
        size != wanted and size != 1 for size, wanted in sizes if type(size) is not int or size != 1
    ):
        raise InvalidArgument(
            f"{argument} is {show_shape(shape)}; it must broadcast to the shape of {target}, "
            f"{show_shape(full)}"
        )


def _matmul(plan: Plan, input: Planned, other: Planned, dtype: DType) -> Planned:
    left = input if len(input.shape) > 1 else input.unsqueezed(0)
    right = other if len(other.shape) > 1 else other.unsqueezed(1)
    batch = broadcast_shape(**{"input's batch": left.shape[:-2], "other's batch": right.shape[:-2]})
    if batch and len(right.shape) == 2 and left.is_contiguous and left.size:
        # One tall product packs `other` once, where a batch would pack it for each matrix.
        inner = left.shape[-1]
        tall = contiguous(left.storage, left.dtype, (left.size // inner, inner), left.offset)
        out = _multiply(plan, tall, right, dtype)
    else:
        left, right = (view.broadcast(batch + view.shape[-2:]) for view in (left, right))
        out = _multiply(plan, left, right, dtype)
    columns = other.shape[-1:] if len(other.shape) > 1 else ()
    return contiguous(out.storage, out.dtype, batch + input.shape[-2:-1] + columns)


def _multiply(plan: Plan, left: Planned, right: Planned, dtype: DType) -> Planned:
    out = plan.empty(dtype, left.shape[:-1] + right.shape[-1:])
    plan.emit("gemm", left, right, out)
    return out


def check_same_dtype(input: Planned, **others: Planned | None) -> None:
    for name, other in others.items():
        if other and other.dtype != input.dtype:
            raise InvalidArgument(
                f"input is {input.dtype} and {name} is {other.dtype}; they must have one dtype"
            )
    check_dtype("input", input.dtype, NUMBERS)


def _mismatch(
    input: Planned, name: str, second: Planned | QuantizedWeight, rule: str
) -> InvalidArgument:
    return InvalidArgument(
        f"input is {show_shape(input.shape)} and {name} is {show_shape(second.shape)}; {rule}"
    )
