"""What the native module says of a session's tensors and receipts."""

import math
from typing import NamedTuple

from kernelwire.dtypes import DType, Shape


class TensorSpec(NamedTuple):
    """All of a resident tensor but its elements."""

    name: str
    dtype: DType
    shape: Shape
    device: str
    texture: bool = False
    max_rows: int | None = None
    keep_last: int | None = None
    first_index: int = 0
    model: str = ""
    table: str = ""
    """These two are as in `TensorInfo`."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def end(self) -> int:
        """The index of the next row."""
        return self.first_index + self.shape[0]

    @property
    def row_size(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def row_bytes(self) -> int:
        return self.row_size * self.dtype.itemsize


class Receipt(NamedTuple):
    """The reply to a write, for a retry of it."""

    request_id: str
    fingerprint: int
    outputs: list[tuple[TensorSpec, bytes]] | None
    """None if there was no room for them. A kept result has a name, and no bytes."""
