"""Matrix products."""

from kernelwire.errors import InvalidArgument, show_shape
from kernelwire_server.devices.view import contiguous
from kernelwire_server.operators.checks import NUMBERS, broadcast_shape, check_dtype
from kernelwire_server.operators.plan import Plan, Planned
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
    return _multiply(plan, input, "mat2", mat2)


@operator()
def matmul(plan: Plan, input: Planned, other: Planned) -> Planned:
    if not input.shape or not other.shape:
        raise _mismatch(input, "other", other, "both must have at least one dimension")
    left = input if len(input.shape) > 1 else input.unsqueezed(0)
    right = other if len(other.shape) > 1 else other.unsqueezed(1)
    if left.shape[-1] != right.shape[-2]:
        rule = f"input's last size ({left.shape[-1]}) must equal other's rows ({right.shape[-2]})"
        raise _mismatch(input, "other", other, rule)

    batch = broadcast_shape(**{"input's batch": left.shape[:-2], "other's batch": right.shape[:-2]})
    if batch and len(right.shape) == 2 and left.is_contiguous and left.size:
        # One tall product packs `other` once, where a batch would pack it for each matrix.
        inner = left.shape[-1]
        tall = contiguous(left.storage, left.dtype, (left.size // inner, inner), left.offset)
        out = _multiply(plan, tall, "other", right)
    else:
        left, right = (view.broadcast(batch + view.shape[-2:]) for view in (left, right))
        out = _multiply(plan, left, "other", right)
    columns = other.shape[-1:] if len(other.shape) > 1 else ()
    return contiguous(out.storage, out.dtype, batch + input.shape[-2:-1] + columns)


def _multiply(plan: Plan, left: Planned, right_name: str, right: Planned) -> Planned:
    if left.dtype != right.dtype:
        raise InvalidArgument(
            f"input is {left.dtype} and {right_name} is {right.dtype}; they must have one dtype"
        )
    check_dtype("input", left.dtype, NUMBERS)
    out = plan.empty(left.dtype, left.shape[:-1] + right.shape[-1:])
    plan.emit("gemm", left, right, out)
    return out


def _mismatch(input: Planned, name: str, second: Planned, rule: str) -> InvalidArgument:
    return InvalidArgument(
        f"input is {show_shape(input.shape)} and {name} is {show_shape(second.shape)}; {rule}"
    )
