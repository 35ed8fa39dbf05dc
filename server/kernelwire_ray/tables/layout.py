"""What a sharded table is, and where its rows lie. Each part keeps a copy, as JSON in a tensor."""

import dataclasses
import functools
import json
import math
import re
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from kernelwire import dtypes, wire
from kernelwire.api.tables.columns import Columns, Layouts, decoded, encoded
from kernelwire.dtypes import Array
from kernelwire.errors import FailedPrecondition, InvalidArgument, show_name
from kernelwire.inputs.arguments import optional_integer, text
from kernelwire_ray.hashing import BUCKETS, PartId, buckets_of, shards_of_buckets

SLICES = 64
"""A keyed table's buckets move in so many groups at most."""
LOCAL_KEY_BITS = 48
"""A ring's key is its part's number, and then its key in that part."""

_FORMAT = 1
_MARK = re.compile(r"(open|locked|dropped)-\d+")
_NAME_BYTES = wire.NAME_BYTES - 20


class Part(NamedTuple):
    shard: int
    """The one that it was made for."""
    number: int
    incarnation: int


@dataclasses.dataclass(frozen=True)
class Layout:
    name: str
    columns: Layouts
    capacity: int | None
    keyed: bool
    durable: bool
    shards: tuple[int, ...]
    """For each slice of a keyed table, how many shards it is hashed over. A ring has one number."""
    parts: tuple[Part, ...] = ()
    """A keyed table's are in the order of their shards."""
    next_number: int = 0
    version: int = 0
    state: Literal["open", "locked", "dropped"] = "open"
    lengths: tuple[int, ...] = ()
    """Of the parts, as of this version."""
    favoured_part: int = 0
    favoured_rows: int = 0
    """That part of a keyed table gets so many of the free rows, before the rest are shared."""
    is_full: bool = False
    """A ring has reached its capacity, and may forget rows."""

    @property
    def mark(self) -> str:
        """The name of the tensor that holds it. Every call needs that name, so none runs on a
        part whose layout is not the caller's."""
        return f"{self.state}-{self.version}"

    @property
    def row_bytes(self) -> int:
        return 8 + sum(math.prod(shape) * dtype.itemsize for shape, dtype in self.columns.values())

    def session_of(self, shard: int, number: int) -> str:
        return str(PartId(self.keyed, shard, number, self.name))

    def share_of(self, shard: int) -> int:
        """Of a ring's capacity."""
        each, rest = divmod(self.capacity or 0, self.shards[0])
        return each + (shard < rest) if shard < self.shards[0] else 0

    def quota_of(self, at: int) -> int | None:
        """The most rows of a keyed table's part. Together they are its capacity."""
        if self.capacity is None or not self.keyed:
            return None
        free = self.capacity - sum(self.lengths)
        each = max(free - self.favoured_rows, 0) // len(self.parts)
        return self.lengths[at] + (
            free - each * (len(self.parts) - 1) if at == self.favoured_part else each
        )

    def shards_of(self, keys: Array) -> Array:
        shards: Array = _shards_of_buckets(self.shards)[buckets_of(keys)]
        return shards

    def but(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def encode(self) -> Array:
        columns = {name: (shape, dtype.name) for name, (shape, dtype) in self.columns.items()}
        fields = vars(self) | {"columns": columns, "format": _FORMAT}
        return np.frombuffer(json.dumps(fields).encode(), np.uint8)

    @classmethod
    def decode(cls, stored: Array) -> Self:
        fields = json.loads(stored.tobytes())
        if fields.pop("format") > _FORMAT:
            raise FailedPrecondition("the table has a newer format; use a newer Kernelwire")
        fields |= {name: tuple(fields[name]) for name in ("shards", "lengths")}
        columns = {
            name: (tuple(shape), dtypes.named(dtype))
            for name, (shape, dtype) in fields["columns"].items()
        }
        return cls(
            **fields | {"columns": columns, "parts": tuple(Part(*each) for each in fields["parts"])}
        )


class Declaration(NamedTuple):
    """What a caller asks for. None agrees with anything."""

    name: str
    columns: Layouts | None
    capacity: int | None
    keyed: bool | None
    durable: bool | None

    @classmethod
    def of(
        cls, name: str, columns: Columns | None, capacity: int | None, *flags: bool | None
    ) -> Self:
        if not 0 < (length := len(text("name", name).encode())) <= _NAME_BYTES:
            raise InvalidArgument(f"name has {length} bytes; it must have from 1 to {_NAME_BYTES}")
        layouts = None if columns is None else decoded(encoded(columns))
        keyed, durable = (None if flag is None else bool(flag) for flag in flags)
        return cls(name, layouts or None, optional_integer("capacity", capacity), keyed, durable)

    def check(self, layout: Layout) -> None:
        if any(
            asked not in (None, getattr(layout, field)) for field, asked in self._asdict().items()
        ):
            shown = {name: (shape, dtype.name) for name, (shape, dtype) in layout.columns.items()}
            raise InvalidArgument(
                f"table {show_name(self.name)} exists with capacity={layout.capacity}, "
                f"keyed={layout.keyed}, durable={layout.durable} and the columns {shown}; ask for "
                "the same, or join it by its name alone"
            )


def marks_among(names: Iterable[str]) -> list[str]:
    """A part has one, or none if it is new."""
    return list(filter(_MARK.fullmatch, names))


@functools.lru_cache(64)
def _shards_of_buckets(slices: tuple[int, ...]) -> Array:
    shards = np.empty(BUCKETS, np.uint8)
    for at, count in enumerate(slices):
        shards[at::SLICES] = shards_of_buckets(count)[at::SLICES]
    return shards
