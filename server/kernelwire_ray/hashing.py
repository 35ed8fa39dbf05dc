"""Which shard has a key or a session. State folders depend on every bit of this.

Keys and ids fall into buckets. One more shard takes an equal share of each other shard's buckets,
and no other bucket changes hands.
"""

import functools
import re
import zlib
from typing import NamedTuple

import numpy as np

from kernelwire.dtypes import Array

BUCKETS = 1 << 16
MOST_SHARDS = 256

_PART = re.compile(r"~(keyed|ring)/(\d+)/(\d+)/(.+)", re.ASCII | re.DOTALL)


class PartId(NamedTuple):
    """The id of the session that holds one part of a sharded table."""

    keyed: bool
    shard: int
    number: int
    table: str

    def __str__(self) -> str:
        return f"~{'keyed' if self.keyed else 'ring'}/{self.shard}/{self.number}/{self.table}"

    @classmethod
    def parse(cls, session_id: str) -> "PartId | None":
        found = _PART.fullmatch(session_id)
        return cls(found[1] == "keyed", int(found[2]), int(found[3]), found[4]) if found else None


def home_of(session_id: str, shards: int) -> int:
    """A keyed table's part stays on its shard. A ring's moves only if its shard is leaving."""
    if (part := PartId.parse(session_id)) and (part.keyed or part.shard < shards):
        return part.shard
    return int(shards_of_buckets(shards)[zlib.crc32(session_id.encode()) % BUCKETS])


def buckets_of(keys: Array) -> Array:
    return (_mixed(keys.astype(np.uint64)) % np.uint64(BUCKETS)).astype(np.intp)


@functools.lru_cache(8)
def shards_of_buckets(shards: int) -> Array:
    buckets, owners = np.arange(BUCKETS, dtype=np.uint64), np.zeros(BUCKETS, np.uint8)
    for count in range(2, shards + 1):
        owners[_mixed(buckets + np.uint64(count * BUCKETS)) % np.uint64(count) == 0] = count - 1
    return owners


def _mixed(bits: Array) -> Array:
    """SplitMix64's finalizer, so that keys with a pattern spread as well as any."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    mixed: Array = bits ^ (bits >> np.uint64(31))
    return mixed
