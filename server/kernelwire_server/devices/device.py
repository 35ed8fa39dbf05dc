"""The interface that every device implements."""

from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from kernelwire.dtypes import Array, DType, Shape
from kernelwire.errors import Cancelled, DeadlineExceeded, Error
from kernelwire_server._native import Cancel, Job
from kernelwire_server.devices.view import HostView, View

Storages: TypeAlias = dict[int, Any]
"""A run's memory, by the number of its slot."""

MOST_NODES = 32


class Node(NamedTuple):
    """A step of an expression. `Engine.elementwise` in `_native.pyi` lists the ops."""

    op: str
    dtype: DType
    """Of its result, which is rounded to it."""
    a: int
    b: int = -1
    c: int = -1


Expression: TypeAlias = tuple[Node, ...]
"""Values are numbered: the sources, and then the nodes. The last value is the result."""


class Legend(NamedTuple):
    """What the instructions and slots of native code stand for."""

    labels: Sequence[str]
    """Each instruction's step, as errors name it."""
    # The CPU needs none of these.
    calls: Sequence[tuple[Callable[..., None] | None, tuple[Any, ...]]] = ()
    """Each instruction's method of a device, with its options. None stands for a size."""
    homes: Sequence[tuple["Device", tuple[DType, Shape] | None]] = ()
    """Each slot's device and, if it is a texture, its layout."""
    constants: Iterable[tuple[int, Any]] = ()
    lasting_uploads: Container[int] = ()
    """The instructions that upload all of a function's constant, to a slot that is only read."""


class Device(Protocol):
    """Memory, and a way to run code. Any thread may call any method.

    Storage is opaque, and is freed when its last reference goes. A device also has a method for
    each primitive, which `Engine` in `_native.pyi` defines. Operators have checked and broadcast
    the arguments. Sources have any strides; destinations are contiguous, except that of `copy`, and
    overlap no source. Only the CPU runs `require`. An axis is negative, counted from the last, so
    that `map` can add leading dimensions. A device may queue work, in order, until `execute` ends
    or a `download`.
    """

    name: str
    memory_limit: int
    most_sources: int
    """Of one expression."""

    def allocate(self, dtype: DType, shape: Shape, texture: bool = False) -> Any:
        """Uninitialised storage for a contiguous tensor, or ResourceExhausted."""

    def fits_texture(self, dtype: DType, shape: Shape) -> bool: ...

    def upload(self, host: HostView, dst: View[Any], cancel: Cancel) -> None:
        """Copy a CPU view to fresh storage of the same dtype and shape."""

    def download(self, src: View[Any], host: HostView, cancel: Cancel) -> None:
        """Copy to a contiguous CPU view of the same dtype and shape."""

    def copy(self, src: View[Any], dst: View[Any], cancel: Cancel) -> None: ...


class Accelerator(Device, Protocol):
    """A device other than the CPU, with what a native transaction needs of it."""

    @property
    def room(self) -> int: ...

    def resize(self, storage: Any, nbytes: int) -> Any:
        """Buffer storage, the same or new, that starts with the old bytes and goes on in zeros."""

    def scatter_rows(self, rows: View[Any], places: Array, dst: View[Any]) -> None:
        """`dst[places] = rows`."""

    def execute(
        self,
        legend: Legend,
        cancel: Cancel,
        seconds: list[float] | None,
        job: Job,
        storages: Storages,
        origins: dict[int, int],
    ) -> None:
        """Run a job on the given storages, and add those of its results.

        `origins` has the byte where a slot starts in its storage, unless that is 0. `seconds` gets
        the time of each instruction.
        """


def stopped_error(cancel: Cancel) -> Error:
    if cancel.remaining == 0:
        return DeadlineExceeded("the deadline passed before the call finished")
    return Cancelled("the call was cancelled")


def raise_if_stopped(cancel: Cancel) -> None:
    if cancel.stopped:
        raise stopped_error(cancel)


def labelled(label: str, error: Error) -> Error:
    """The error, under the name of the step that it came from."""
    return error.in_step(label) if label else error
