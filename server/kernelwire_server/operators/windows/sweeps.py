"""How a window moves over an input, and the strided view of all its places."""

from typing import NamedTuple

from kernelwire.dtypes import Shape
from kernelwire.errors import InvalidArgument, show_shape
from kernelwire_server.operators.expression import scalar
from kernelwire_server.operators.joining import pad
from kernelwire_server.operators.plan import Plan, Planned
from kernelwire_server.operators.sizes import larger


class Sweep(NamedTuple):
    """How a window moves along one dimension."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    ceil_mode: bool = False

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def places(self) -> int:
        room = self.size + self.before + self.after - self.span
        if not self.ceil_mode:
            return room // self.stride + 1
        last = -(-room // self.stride)
        return last + int(last * self.stride < self.size + self.before)

    @property
    def overhang(self) -> int:
        """How far the last window runs past the padding."""
        reach = (self.places - 1) * self.stride + self.span
        return larger(reach - self.before - self.size - self.after, 0)


def windows_along(view: Planned, axis: int, sweep: Sweep) -> Planned:
    """The axis runs through a window, and a new last one from window to window."""
    starts = view.sliced(axis, 0, sweep.places, sweep.stride)
    inside = view.sliced(axis, 0, sweep.kernel, sweep.dilation)
    return inside._replace(
        shape=(*inside.shape, sweep.places), strides=(*inside.strides, starts.strides[axis])
    )


def padded(plan: Plan, view: Planned, sweeps: list[Sweep], value: float) -> Planned:
    widths = [n for each in reversed(sweeps) for n in (each.before, each.after + each.overhang)]
    return pad(plan, view, tuple(widths), scalar(plan, value, view.dtype)) if any(widths) else view


def for_each_dimension(argument: str, values: Shape, rank: int, least: int = 1) -> Shape:
    if len(values) not in (1, rank) or min(values) < least:
        raise InvalidArgument(
            f"{argument} is {show_shape(values)}; it must be one number, or one for each of "
            f"{rank} dimensions, of at least {least}"
        )
    return tuple(map(int, values)) * (rank // len(values))


def check_input(rank: int, input: Planned) -> None:
    if len(input.shape) - rank not in (1, 2) or 0 in input.shape[-rank - 1 :]:
        raise InvalidArgument(
            f"input is {show_shape(input.shape)}; it must have {rank + 1} dimensions that aren't "
            "empty, after a batch dimension or without one"
        )


def check_fits(input: Planned, sweeps: list[Sweep]) -> None:
    if any(sweep.places < 1 for sweep in sweeps):
        raise InvalidArgument(
            f"input is {show_shape(input.shape)} and a window spans "
            f"{show_shape(tuple(sweep.span for sweep in sweeps))}; it must fit in the padded input"
        )
