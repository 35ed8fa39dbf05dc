"""Random numbers. Each is a hash of a key and its position, made on the CPU, so one seed gives the
same numbers on any thread count and device.
"""

import math

import ml_dtypes
import numpy as np

from kernelwire.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, INT32, INT64, DType, Shape
from kernelwire.errors import InvalidArgument, show_shape
from kernelwire_server.operators.checks import check_dtype
from kernelwire_server.operators.creation import by_position, converted
from kernelwire_server.operators.expression import compute, scalar
from kernelwire_server.operators.plan import Plan, Planned
from kernelwire_server.operators.reductions import Lines, working_dtype
from kernelwire_server.operators.registry import operator
from kernelwire_server.operators.sizes import INT64_MAX

# The remainder of 63 random bits by up to this much is uniform to one part in 2^31.
_ONE_DRAW = 2**32


@operator(literals=("seed",))
def rand(
    plan: Plan, size: Shape = (), dtype: DType = FLOAT32, seed: Planned | None = None
) -> Planned:
    check_dtype("dtype", dtype, FLOATS)
    key = _key(plan, seed)
    return by_position(plan, size, dtype, lambda at: _uniform(plan, _bits(plan, key, at), dtype))


@operator(literals=("seed",))
def randn(
    plan: Plan, size: Shape = (), dtype: DType = FLOAT32, seed: Planned | None = None
) -> Planned:
    check_dtype("dtype", dtype, FLOATS)
    key, working = _key(plan, seed), working_dtype(dtype)

    def box_muller(at: Planned) -> Planned:
        # In float32 the angle takes the low bits of one draw, and the radius the high ones.
        bits = _bits(plan, key, at)
        turn = _uniform(plan, _more_bits(plan, key, at) if working == FLOAT64 else bits, working)
        cosine = compute(plan, "cos", working, _with(plan, "mul", turn, math.tau))
        logarithm = compute(plan, "log", working, _above_zero(plan, bits, working))
        radius = compute(plan, "sqrt", working, _with(plan, "mul", logarithm, -2))
        return compute(plan, "mul", working, radius, cosine)

    return by_position(plan, size, dtype, box_muller)


@operator(literals=("seed",))
def randint(
    plan: Plan,
    high: int,
    low: int = 0,
    size: Shape = (),
    dtype: DType = INT64,
    seed: Planned | None = None,
) -> Planned:
    if low >= high:
        raise InvalidArgument(f"low is {low} and high is {high}; low must be less than high")
    least, most = _integers_of(dtype)
    if low < least or high - 1 > most:
        raise InvalidArgument(
            f"low is {low} and high is {high}; {dtype} holds the integers from {least} to {most}"
        )
    key, choices = _key(plan, seed), high - low

    def choice(at: Planned) -> Planned:
        first = _with(plan, "bitwise_and", _bits(plan, key, at), INT64_MAX)
        if choices <= _ONE_DRAW:
            return _with(plan, "add", _with(plan, "remainder", first, choices), low)
        # One of about 2^31 stretches, and a place in it. Only the last stretch may be shorter.
        width = choices // 2**31
        last = (choices - 1) // width
        stretch = _with(plan, "remainder", first, last + 1)
        is_last = compute(plan, "eq", BOOL, stretch, scalar(plan, last, INT64))
        widths = (scalar(plan, each, INT64) for each in (choices - last * width, width))
        length = compute(plan, "where", INT64, is_last, *widths)
        second = _with(plan, "bitwise_and", _more_bits(plan, key, at), INT64_MAX)
        start = _with(plan, "add", _with(plan, "mul", stretch, width), low)
        return compute(plan, "add", INT64, start, compute(plan, "remainder", INT64, second, length))

    return by_position(plan, size, dtype, choice)


@operator(literals=("seed",))
def multinomial(
    plan: Plan,
    input: Planned,
    num_samples: int,
    replacement: bool = False,
    seed: Planned | None = None,
) -> Planned:
    check_dtype("input", input.dtype, FLOATS)
    if len(input.shape) not in (1, 2) or input.shape[-1] == 0:
        raise InvalidArgument(
            f"input is {show_shape(input.shape)}; it must be a vector or a matrix, with at least "
            "one weight in a row"
        )
    if num_samples <= 0:
        raise InvalidArgument(f"num_samples is {num_samples}; it must be positive")
    if not replacement and num_samples > input.shape[-1]:
        raise InvalidArgument(
            f"num_samples is {num_samples} and input is {show_shape(input.shape)}; without "
            f"replacement, num_samples can be {input.shape[-1]} at most"
        )
    draw = _draw_by_sums if replacement or num_samples == 1 else _draw_by_race
    return draw(plan, input, (*input.shape[:-1], num_samples), seed)


def _draw_by_sums(plan: Plan, input: Planned, shape: Shape, seed: Planned | None) -> Planned:
    """The sums are of integers. Floats would lose small weights late in a long row, and the order
    in which a device adds them could give a zero weight a share.
    """
    scaled, sums = _scaled(plan, input), plan.empty(INT64, input.shape)
    plan.emit("scan", scaled, sums, options=(-1,))
    totals = _on_cpu(plan, sums.sliced(-1, input.shape[-1] - 1, 1))
    plan.require(totals, 1, INT64_MAX, "input has a row of zeros; each needs a positive weight")

    key = _key(plan, seed)
    picked = plan.empty(INT64, shape)
    shares = by_position(
        plan, shape, FLOAT64, lambda at: _uniform(plan, _bits(plan, key, at), FLOAT64)
    )
    # A share is below 1, so however this rounds, it is below the total.
    targets = compute(plan, "mul", FLOAT64, shares, plan.copy(totals, FLOAT64))
    plan.emit("search", sums, plan.cast(targets, INT64), picked, options=(True,))
    return picked


def _draw_by_race(plan: Plan, input: Planned, shape: Shape, seed: Planned | None) -> Planned:
    """Each position waits for an exponential time over its weight, and the first to arrive win."""
    scaled = _scaled(plan, input)
    dtype, zero = scaled.dtype, scalar(plan, 0, input.dtype)
    counted = plan.copy(compute(plan, "gt", BOOL, input, zero), INT64)
    plan.require(
        Lines(plan, input, -1).fold("sum", counted, INT64),
        shape[-1],
        INT64_MAX,
        "input has a row with {value} positive weights; without replacement, "
        "each needs num_samples ({low}) of them",
    )
    key = _key(plan, seed)

    def speed(at: Planned) -> Planned:
        # The short waits decide, and log1p keeps those precise.
        chance = compute(plan, "neg", dtype, _above_zero(plan, _bits(plan, key, at), dtype))
        return compute(
            plan, "div", dtype, scalar(plan, -1, dtype), compute(plan, "log1p", dtype, chance)
        )

    speeds = compute(plan, "mul", dtype, scaled, by_position(plan, input.shape, dtype, speed))
    # A weight whose speed underflows must still beat a weight of zero.
    takes_part = compute(plan, "gt", BOOL, input, zero)
    speeds = compute(plan, "where", dtype, takes_part, speeds, scalar(plan, -1, dtype))
    picked = plan.empty(INT64, shape)
    plan.emit("topk", speeds, plan.empty(dtype, shape), picked, options=(-1, True))
    return picked


def _scaled(plan: Plan, input: Planned) -> Planned:
    """The weights, checked, and as large as they can be for a row's sum to fit an int64."""
    rows = Lines(plan, input, -1)
    least, most = (
        converted(plan, _on_cpu(plan, rows.fold(op, input, input.dtype)), FLOAT64)
        for op in ("min", "max")
    )
    for valid, what in [
        (compute(plan, "ge", BOOL, least, scalar(plan, 0, FLOAT64)), "a negative weight or a NaN"),
        (compute(plan, "lt", BOOL, most, scalar(plan, math.inf, FLOAT64)), "an infinite weight"),
    ]:
        plan.require(valid, 1, 1, f"input has {what}; weights must be finite, and 0 or more")

    # The whole factor may overflow, so they are multiplied twice by its root. Every device rounds
    # a product alike, which a quotient wouldn't be.
    dtype = working_dtype(input.dtype)
    most = _with(plan, "maximum", most, float(np.finfo(dtype).smallest_subnormal))
    room = compute(plan, "sqrt", FLOAT64, scalar(plan, 2**62 // input.shape[-1], FLOAT64))
    root = compute(plan, "div", FLOAT64, room, compute(plan, "sqrt", FLOAT64, most))
    root = plan.cast(root, dtype)
    once = compute(plan, "mul", dtype, converted(plan, input, dtype), root)
    return compute(plan, "mul", dtype, once, root)


def _on_cpu(plan: Plan, view: Planned) -> Planned:
    return view if view.storage.device is plan.cpu else plan.copy(view, device=plan.cpu)


def _key(plan: Plan, seed: Planned | None) -> Planned:
    if seed is None:
        return plan.entropy()
    if seed.shape or seed.dtype.kind not in "iu":
        raise InvalidArgument(
            f"seed is {seed.dtype} {show_shape(seed.shape)}; it must be an integer of rank 0"
        )
    return plan.copy(_on_cpu(plan, seed), INT64)


def _bits(plan: Plan, key: Planned, position: Planned) -> Planned:
    return compute(plan, "random", INT64, key, position)


def _more_bits(plan: Plan, key: Planned, position: Planned) -> Planned:
    """A second draw, from the counters that no position has."""
    return _bits(plan, key, compute(plan, "bitwise_not", INT64, position))


def _uniform(plan: Plan, bits: Planned, dtype: DType) -> Planned:
    """In [0, 1), from no more of the low bits than `dtype` holds, so that none rounds up to 1."""
    steps = _integers_of(dtype)[1]
    # AVX2 can convert only 32-bit integers.
    whole = _with(
        plan, "bitwise_and", bits if dtype == FLOAT64 else plan.copy(bits, INT32), steps - 1
    )
    return _with(plan, "mul", plan.copy(whole, dtype), 1 / steps)


def _above_zero(plan: Plan, bits: Planned, dtype: DType) -> Planned:
    """In (0, 1], and as fine near 0 as 63 bits allow."""
    whole = _with(plan, "bitwise_or", _with(plan, "bitwise_and", bits, INT64_MAX), 1)
    return _with(plan, "mul", plan.copy(whole, dtype), 2.0**-63)


def _with(plan: Plan, op: str, view: Planned, number: float) -> Planned:
    return compute(plan, op, view.dtype, view, scalar(plan, number, view.dtype))


def _integers_of(dtype: DType) -> tuple[int, int]:
    """The range in which it holds every integer."""
    if dtype in FLOATS:
        most = 2 ** (ml_dtypes.finfo(dtype).nmant + 1)
        return -most, most
    return (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
