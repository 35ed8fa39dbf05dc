"""The shared memory of one call: for its large inputs, and for its outputs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernelwire import wire
from kernelwire.dtypes import Array, DType, Shape
from kernelwire.process.retry_policy import RetryPolicy
from kernelwire.transport.same_host.arena import Arena
from kernelwire.transport.same_host.copying import copy
from kernelwire.transport.same_host.segment_cache import Lease, Segment
from kernelwire.v1.tensor_pb2 import SharedRange

# A whole copy in shared memory doubles the inputs' memory, so larger ones go in chunks.
_MOST_STAGED_BYTES = 256 << 20
_ALIGNMENT = 64


class Range(NamedTuple):
    segment: int
    offset: int
    size: int


class CallSegments:
    """Without a policy it serves a direct call, which may use only the segments in the cache."""

    def __init__(self, arena: Arena, policy: RetryPolicy | None = None) -> None:
        self.arena = arena
        self.spare = {} if policy else arena.cache.take()
        """Offered to the server for the outputs, by number."""
        self.staged: Lease | None = None
        self._policy = policy
        self._named: list[Segment] = []
        self._token = object()  # This object itself would keep its leases alive in a cycle.

    def share(self, arrays: Sequence[Array]) -> list[Range | None]:
        """Those that aren't in shared memory yet are copied into one segment, if one can be had."""
        places, copies, nbytes = list(map(self.arena.locate, arrays)), [], 0
        for at, array in enumerate(arrays):
            if not places[at]:
                copies.append((at, array, nbytes))
                nbytes += array.nbytes + -array.nbytes % _ALIGNMENT
        if 0 < nbytes <= _MOST_STAGED_BYTES and (lease := self._staging_segment(nbytes)):
            self.staged = lease
            for at, array, offset in copies:
                dtype = array.dtype.newbyteorder("=")
                target = np.ndarray(array.shape, dtype, lease.memory, offset)
                copy(target, array) if self._policy else np.copyto(target, array)
                places[at] = lease.segment, offset
        self._named = [place[0] for place in places if place]
        return [
            place and Range(place[0].number, place[1], array.nbytes)
            for place, array in zip(places, arrays, strict=True)
        ]

    def lend(self) -> None:
        """Before the request goes. Unless `take_back` follows, they are never used again."""
        self._named += [lease.segment for lease in self.spare.values()]
        for segment in self._named:
            segment.users.add(self._token)

    def output(self, dtype: DType, shape: Shape, where: SharedRange) -> Array:
        lease = self.spare.pop(where.segment, None) or self.arena.take(where)
        return np.ndarray(shape, dtype, self.arena.hand_out(lease), where.offset)

    def take_back(self) -> None:
        """The server has answered, and so is done with them."""
        for segment in self._named:
            segment.users.discard(self._token)
        for lease in filter(None, (self.staged, *self.spare.values())):
            self.arena.cache.add(lease)

    def close(self) -> None:
        self.staged = None
        self.spare.clear()

    def _staging_segment(self, nbytes: int) -> Lease | None:
        if self._policy:
            return self.arena.allocate(nbytes, self._policy.remaining())
        for number, lease in self.spare.items():
            if wire.suits(lease.memory.size, nbytes):
                return self.spare.pop(number)
        return None
