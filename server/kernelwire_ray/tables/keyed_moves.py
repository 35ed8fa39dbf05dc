"""Moves the rows of a locked keyed table that are on the wrong shard. That shard runs this."""

import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from kernelwire.api.tables.steps import Request
from kernelwire.dtypes import Array
from kernelwire.errors import ResourceExhausted
from kernelwire.tracing.operators.base import listed
from kernelwire.tracing.program import Program
from kernelwire.tracing.traced import Traced
from kernelwire_ray.tables.parts import Parts, UsingReserve, extent_request, spine_of, with_room

_BATCH_BYTES = 2 << 20
_PAGE_KEYS = 1 << 14

_Run: TypeAlias = Callable[[Request], list[Array]]


def send_rows(parts: Parts, source: int, using_reserve: UsingReserve) -> None:
    """A row is stored before it is deleted, and none changes meanwhile.

    So this may be interrupted anywhere, and then run again for any layout.
    """

    def run_here(request: Request) -> list[Array]:
        call = functools.partial(parts.run, source, request)
        return with_room(using_reserve, parts.links[source].session_id, call)

    most_rows = max(_BATCH_BYTES // parts.layout.row_bytes, 1)
    homes = parts.layout.shards_of(keys := _keys(parts, run_here))
    for home in set(np.unique(homes).tolist()) - {source}:
        leaving = keys[homes == home]
        for start in range(0, len(leaving), most_rows):
            _move(parts, run_here, home, leaving[start : start + most_rows])


def _keys(parts: Parts, run_here: _Run) -> Array:
    """A page at a time, for which even a full shard has room."""

    def page(p: Program, start: Traced) -> Traced:
        return p[spine_of(parts.steps)][start : start + _PAGE_KEYS]

    length = int(run_here(extent_request(parts.steps))[0])
    traces = (Program.trace(page, [start]) for start in range(0, length or 1, _PAGE_KEYS))
    return np.concatenate([run_here((trace, ()))[0].copy() for trace in traces])


def _move(parts: Parts, run_here: _Run, home: int, keys: Array) -> None:
    request = parts.steps.request
    try:
        # A copy, since a result in shared memory would keep some of the reserve.
        rows = [block.copy() for block in run_here(request("get", {"keys": keys}))]
        parts.run(home, request("upsert", {"keys": keys, **listed("rows", rows)}))
        run_here(request("delete", {"keys": keys}))
    except ResourceExhausted:  # A shard that is nearly full may have room for fewer at a time.
        if len(keys) == 1:
            raise
        for half in np.array_split(keys, 2):
            _move(parts, run_here, home, half)
