"""The interface that every device implements."""

from typing import Any, Literal, Protocol

from kernelwire.dtypes import DType, Shape
from kernelwire.errors import Cancelled, DeadlineExceeded
from kernelwire_server._native import Cancel
from kernelwire_server.devices.view import View

BinaryOp = Literal["add", "sub", "mul", "div", "eq", "ne", "lt", "le", "gt", "ge"]


class Device(Protocol):
    """Memory and primitives. Any thread may call any method.

    Storage is opaque, and is freed when its last reference goes. Operators have checked and
    broadcast the arguments. Sources have any strides; destinations are contiguous, except that of
    `copy`, and overlap no source. An axis is negative, counted from the last, so that `map` can
    add leading dimensions. A device may queue work, in order, until `finish` or `download`.
    `_native.pyi` states what each primitive computes.
    """

    name: str
    memory_limit: int

    def allocate(self, dtype: DType, shape: Shape, texture: bool = False) -> Any:
        """Uninitialised storage for a contiguous tensor, or ResourceExhausted."""

    def fits_texture(self, dtype: DType, shape: Shape) -> bool: ...

    def resize(self, storage: Any, nbytes: int) -> Any:
        """Buffer storage, the same or new, that starts with the old bytes and goes on in zeros."""

    def upload(self, host: View, dst: View, cancel: Cancel) -> None:
        """Copy a CPU view to fresh storage of the same dtype and shape."""

    def download(self, src: View, host: View, cancel: Cancel) -> None:
        """Copy to a contiguous CPU view of the same dtype and shape."""

    def finish(self, cancel: Cancel) -> None:
        """Wait for the queued work."""

    def copy(self, src: View, dst: View, cancel: Cancel) -> None: ...

    def scan(self, src: View, dst: View, axis: int, cancel: Cancel) -> None: ...

    def select(self, condition: View, a: View, b: View, dst: View, cancel: Cancel) -> None: ...

    def gemm(self, a: View, b: View, dst: View, cancel: Cancel) -> None: ...

    def binary(self, a: View, b: View, dst: View, op: BinaryOp, cancel: Cancel) -> None: ...

    def softmax(self, src: View, dst: View, axis: int, cancel: Cancel) -> None: ...

    def topk(
        self, src: View, values: View, indices: View, axis: int, largest: bool, cancel: Cancel
    ) -> None: ...


def raise_if_stopped(cancel: Cancel) -> None:
    if cancel.stopped:
        if cancel.remaining == 0:
            raise DeadlineExceeded("the deadline passed before the call finished")
        raise Cancelled("the call was cancelled")
