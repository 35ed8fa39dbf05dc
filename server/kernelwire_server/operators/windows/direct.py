"""Float32 convolutions on the CPU's `convolve`, which wants each pixel's channels together."""

import math

from kernelwire.dtypes import FLOAT32
from kernelwire_server.devices.constant import PACKED_SHARE, PANEL
from kernelwire_server.devices.view import contiguous
from kernelwire_server.operators.channels_last import moved_back
from kernelwire_server.operators.expression import compute
from kernelwire_server.operators.joining import pad
from kernelwire_server.operators.layout import reshape
from kernelwire_server.operators.plan import Origin, Plan, Planned
from kernelwire_server.operators.sizes import known_equal
from kernelwire_server.operators.windows.packing import packed_at_each_run, packed_constant
from kernelwire_server.operators.windows.sweeps import Sweep

# With fewer filters in a group, most of a vector would be idle.
_FEWEST_FILTERS = 8
# A lone layer with fewer doesn't repay packing its weight and transposing its input and result.
_FEWEST_TAPS, _FEWEST_PIXELS = 4, 128
# Of a stride, a dilation or a padding. Two paddings may add up, and the kernel allows that.
_LONGEST_STEP = 1 << 19
_ONE_PLACE = Sweep(1, 1, 1, 1, 0, 0)


def convolve(
    plan: Plan,
    input: Planned,
    weight: Planned,
    bias: Planned | None,
    sweeps: list[Sweep],
    groups: int,
) -> Planned | None:
    """None if the kernel doesn't take it, or would lose to a product."""
    if plan.device is not plan.cpu or input.dtype != FLOAT32 or weight.storage.depth:
        return None
    longest = max(max(each.stride, each.dilation, each.before) for each in sweeps)
    if len(sweeps) > 2 or longest >= _LONGEST_STEP:
        return None
    if (panels := _panels(plan, input, weight, sweeps, groups)) is None:
        return None

    axis, count = len(input.shape) - len(sweeps) - 1, weight.shape[0]
    input, sweeps = _without_zeros(input, sweeps)
    image = input.moved_last(axis)
    shape = (*image.shape[:axis], *(each.places for each in sweeps), count)
    if len(sweeps) == 1:
        image, sweeps = image.unsqueezed(axis), [_ONE_PLACE, *sweeps]
    down, across = sweeps
    if groups == 1 and weight.shape[1] < PANEL and across.kernel > 1 and across.dilation == 1:
        # So few channels would make short loops, so each row of a window becomes one tap.
        image = _rows_of_windows(plan, image, across)
        across = _ONE_PLACE._replace(size=across.places)
        panels = contiguous(panels.storage, FLOAT32, (*panels.shape[:3], 1, image.shape[-1], PANEL))
    elif not known_equal(image.strides[-1], 1):
        image = plan.copy(image)
    out = plan.empty(FLOAT32, (*shape[:axis], down.places, across.places, count))
    sweep = down.stride, across.stride, down.dilation, across.dilation, down.before, across.before
    plan.emit("convolve", image, panels, out, options=sweep)
    out = contiguous(out.storage, FLOAT32, shape)
    return moved_back(compute(plan, "add", FLOAT32, out, bias) if bias else out, axis)


def _panels(
    plan: Plan, input: Planned, weight: Planned, sweeps: list[Sweep], groups: int
) -> Planned | None:
    is_depthwise = weight.shape[:2] == (groups, 1)
    groups = 1 if is_depthwise else groups  # As the kernel takes it.
    if (per_group := weight.shape[0] // groups) < _FEWEST_FILTERS:
        return None
    filters = weight.moved_last(1)
    if len(sweeps) == 1:
        filters = filters.unsqueezed(1)
    filters = filters._replace(
        shape=(groups, per_group, *filters.shape[1:]),
        strides=(per_group * filters.strides[0], *filters.strides),
    )
    if panels := packed_constant(plan, filters):
        return panels
    if weight.nbytes > plan.cpu.memory_limit // PACKED_SHARE:
        return None
    taps, pixels = math.prod(weight.shape[2:]), math.prod(each.places for each in sweeps)
    repays = (
        input.storage.channels_last
        or is_depthwise
        or (taps >= _FEWEST_TAPS and weight.shape[1] >= PANEL and pixels >= _FEWEST_PIXELS)
    )
    return packed_at_each_run(plan, filters) if repays else None


def _rows_of_windows(plan: Plan, image: Planned, across: Sweep) -> Planned:
    image = pad(plan, image, (0, 0, across.before, across.after))
    image, channels = reshape(plan, image, image.shape), image.shape[-1]
    return image._replace(
        shape=(*image.shape[:-2], across.places, across.kernel * channels),
        strides=(*image.strides[:-2], across.stride * channels, 1),
    )


def _without_zeros(input: Planned, sweeps: list[Sweep]) -> tuple[Planned, list[Sweep]]:
    """What an earlier `pad` added becomes the sweeps' own padding, which takes no copy."""
    outer = len(input.shape) - len(sweeps)
    if not ((found := input.storage.padded) and known_equal(input[1:], found.whole[1:])):
        return input, sweeps
    inside, zeros = found.inside, found.before[outer:]
    # A session may have written to either since.
    if Origin.RESIDENT in (input.storage.origin, inside.storage.origin):
        return input, sweeps
    is_near = all(type(each) is int and each < _LONGEST_STEP for each in zeros)
    if not (is_near and known_equal(inside.shape[:outer], input.shape[:outer])):
        return input, sweeps
    return inside, [
        each._replace(
            size=size, before=each.before + before, after=each.after + each.size - size - before
        )
        for each, size, before in zip(sweeps, inside.shape[outer:], zeros, strict=True)
    ]
