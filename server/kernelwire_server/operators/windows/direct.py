"""Float32 convolutions on the CPU's `convolve`, which wants each pixel's channels together."""

import math
from kernelwire.dtypes import FLOAT32
from kernelwire_server.devices.constant import PANEL
from kernelwire_server.devices.view import contiguous
from kernelwire_server.operators.channels_last import moved_back, moved_last
from kernelwire_server.operators.expression import compute
from kernelwire_server.operators.joining import pad
from kernelwire_server.operators.layout import reshape
from kernelwire_server.operators.plan import Origin, Plan, Planned
from kernelwire_server.operators.sizes import known_equal
from kernelwire_server.operators.windows.packing import packed
from kernelwire_server.operators.windows.sweeps import Sweep

# With fewer filters in a group, most of a vector would be idle.
_FEWEST_FILTERS = 8
# Of a stride, a dilation or a padding. The kernel takes twice as much.
_FARTHEST = 1 << 19
_FEWEST_TAPS, _FEWEST_PIXELS = 4, 128
_STILL = Sweep(1, 1, 1, 1, 0, 0)


def takes(plan: Plan, input: Planned, weight: Planned, sweeps: list[Sweep], groups: int) -> bool:
    if plan.device is not plan.cpu or input.dtype != FLOAT32 or weight.storage.depth:
        return False
    farthest = max(max(each.stride, each.dilation, each.before) for each in sweeps)
    if len(sweeps) > 2 or farthest >= _FARTHEST:
        return False
    kernel_groups = _kernel_groups(weight, groups)
    if weight.shape[0] // kernel_groups < _FEWEST_FILTERS:
        return False
    if weight.storage in plan.held or input.storage.channels_last or kernel_groups != groups:
        return True
    # A lone layer must repay packing its weight, and transposing its input and its result.
    taps, pixels = math.prod(weight.shape[2:]), math.prod(each.places for each in sweeps)
    return taps >= _FEWEST_TAPS and weight.shape[1] >= PANEL and pixels >= _FEWEST_PIXELS


def convolve(
    plan: Plan,
    input: Planned,
    weight: Planned,
    bias: Planned | None,
    sweeps: list[Sweep],
    groups: int,
) -> Planned:
    axis, count = len(input.shape) - len(sweeps) - 1, weight.shape[0]
    input, sweeps = _without_zeros(input, sweeps)
    image, filters = moved_last(input, axis), moved_last(weight, 1)
    shape = (*image.shape[:axis], *(each.places for each in sweeps), count)
    if len(sweeps) == 1:
        image, filters, sweeps = image.unsqueezed(axis), filters.unsqueezed(1), [_STILL, *sweeps]
    (down, across), each = sweeps, count // _kernel_groups(weight, groups)
    filters = filters._replace(
        shape=(count // each, each, *filters.shape[1:]),
        strides=(each * filters.strides[0], *filters.strides),
    )
    panels = packed(plan, filters)
    if groups == 1 and weight.shape[1] < PANEL and across.kernel > 1 and across.dilation == 1:
        # So few channels would make short loops, so each row of a window becomes one tap.
        image, across = _rows_of_windows(plan, image, across), _STILL._replace(size=across.places)
        panels = contiguous(panels.storage, FLOAT32, (*panels.shape[:3], 1, image.shape[-1], PANEL))
    elif not known_equal(image.strides[-1], 1):
        image = plan.copy(image)
    out = plan.empty(FLOAT32, (*shape[:axis], down.places, across.places, count))
    sweep = down.stride, across.stride, down.dilation, across.dilation, down.before, across.before
    plan.emit("convolve", image, panels, out, options=sweep)
    out = contiguous(out.storage, FLOAT32, shape)
    return moved_back(compute(plan, "add", FLOAT32, out, bias) if bias else out, axis)


def _kernel_groups(weight: Planned, groups: int) -> int:
    """The kernel takes a depthwise weight as one group."""
    return 1 if weight.shape[:2] == (groups, 1) else groups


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
    is_near = all(type(each) is int and each < _FARTHEST for each in zeros)
    if not (is_near and known_equal(inside.shape[:outer], input.shape[:outer])):
        return input, sweeps
    return inside, [
        each._replace(
            size=size, before=each.before + before, after=each.after + each.size - size - before
        )
        for each, size, before in zip(sweeps, inside.shape[outer:], zeros, strict=True)
    ]
