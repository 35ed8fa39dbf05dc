"""Random numbers. Each is a hash of a key and its position, made on the CPU, so one seed gives the
same numbers on any thread count and device.
"""

import math

import ml_dtypes
import numpy as np

from kernelwire.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, INT32, INT64, DType, Shape
from kernelwire.errors import InvalidArgument, show_shape
from kernelwire_server.operators.along_dim import cumsum
from kernelwire_server.operators.checks import check_dtype
from kernelwire_server.operators.creation import by_position, converted
from kernelwire_server.operators.expression import compute, positions, scalar
from kernelwire_server.operators.joining import cat
from kernelwire_server.operators.layout import flatten
from kernelwire_server.operators.plan import Plan, Planned
from kernelwire_server.operators.reductions import Lines, working_dtype
from kernelwire_server.operators.registry import operator
from kernelwire_server.operators.sizes import INT64_MAX, larger, smaller

# The remainder of 63 random bits by up to this much is uniform to one part in 2^31.
_ONE_DRAW = 2**32
# The blocks that multinomial looks into are at most one part in this many of a row.
_ROW_SHARE = 16
_WIDEST_BLOCK = 512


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
    """A search of the running sums of blocks, and then of those within the block that it found.

    The sums are of integers, so the blocks' width changes no result. Floats would lose small
    weights late in a long row, and their order of addition could give a zero weight a share.
    """
    root, rows, length = _root_of_scale(plan, input), shape[:-1], input.shape[-1]
    width = larger(smaller(length // (_ROW_SHARE * shape[-1]), _WIDEST_BLOCK), 1)

    def tickets(weights: Planned, count: int, width: int) -> Planned:
        *outer, step = weights.strides
        blocks = weights._replace(shape=(*rows, count, width), strides=(*outer, width * step, step))
        return plan.copy(_scaled(plan, blocks, root.unsqueezed(len(rows))), INT64)

    count, left = length // width, length - length // width * width
    parts = [tickets(input, count, width), tickets(input.sliced(-1, length - left, left), 1, left)]
    sums = [Lines(plan, part, -1).fold("sum", part, INT64, False) for part in parts]
    zero = plan.cast(scalar(plan, 0, INT64), INT64).broadcast((*rows, 1))
    starts = cumsum(plan, cat(plan, [zero, *sums], -1), -1)
    totals = _on_cpu(plan, starts.sliced(-1, count + 1, 1))
    plan.require(totals, 1, INT64_MAX, "input has a row of zeros; each needs a positive weight")

    # A share is below 1, so however the product rounds, it is below the total.
    shares = rand(plan, shape, FLOAT64, seed)
    drawn = plan.cast(compute(plan, "mul", FLOAT64, shares, plan.copy(totals, FLOAT64)), INT64)
    block = _first_above(plan, starts.sliced(-1, 1, count + 1), drawn)
    drawn = compute(plan, "sub", INT64, drawn, _gathered(plan, starts, block))

    # Places past the end of the row repeat its last weight, where no draw reaches.
    first = _with(plan, "mul", block, width)
    places = compute(plan, "add", INT64, first.unsqueezed(len(shape)), positions(plan, width))
    weights = _gathered(plan, input, flatten(plan, places, -2))
    within = cumsum(plan, tickets(weights, shape[-1], width), -1)
    place = _first_above(plan, within, drawn.unsqueezed(len(shape)))
    return compute(plan, "add", INT64, first, place.selected(len(shape), 0))


def _first_above(plan: Plan, sums: Planned, values: Planned) -> Planned:
    found = plan.empty(INT64, values.shape)
    plan.emit("search", sums, values, found, options=(True,))
    return found


def _gathered(plan: Plan, source: Planned, index: Planned) -> Planned:
    found = plan.empty(source.dtype, index.shape)
    plan.emit("gather", source, index, found, options=(-1,))
    return found


def _draw_by_race(plan: Plan, input: Planned, shape: Shape, seed: Planned | None) -> Planned:
    """Each position waits for an exponential time over its weight, and the first to arrive win."""
    scaled = _scaled(plan, input, _root_of_scale(plan, input))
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


def _root_of_scale(plan: Plan, input: Planned) -> Planned:
    """Checks the weights. The scale makes each row's as large as lets their sum fit an int64."""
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

    dtype = working_dtype(input.dtype)
    most = _with(plan, "maximum", most, float(np.finfo(dtype).smallest_subnormal))
    room = compute(plan, "sqrt", FLOAT64, scalar(plan, 2**62 // input.shape[-1], FLOAT64))
    root = compute(plan, "div", FLOAT64, room, compute(plan, "sqrt", FLOAT64, most))
    return plan.cast(root, dtype)


def _scaled(plan: Plan, weights: Planned, root: Planned) -> Planned:
    """The scale itself may overflow. Every device rounds a product alike, but not a quotient."""
    once = compute(plan, "mul", root.dtype, converted(plan, weights, root.dtype), root)
    return compute(plan, "mul", root.dtype, once, root)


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
