"""Moves a locked keyed table's rows between its parts."""

import numpy as np

from kernelwire.dtypes import Array
from kernelwire.errors import ResourceExhausted
from kernelwire.tracing.operators.base import listed
from kernelwire.tracing.program import Program
from kernelwire.tracing.traced import Traced
from kernelwire_ray.tables.layout import Layout
from kernelwire_ray.tables.parts import Parts, spine_of

_BATCH_BYTES = 2 << 20
_PAGE_KEYS = 1 << 14


def put_rows_in_place(parts: Parts, layout: Layout | None = None) -> Layout:
    """As the layout has them, which by default is their own.

    A row is stored before it is deleted, and none changes meanwhile. So this may be interrupted
    anywhere, and then run again for any layout.
    """
    layout = layout or parts.layout
    most_rows = max(_BATCH_BYTES // layout.row_bytes, 1)
    for source, (length, _) in enumerate(parts.extents()):
        keys = _keys_of(parts, source, length)
        homes = layout.shards_of(keys)
        for home in set(np.unique(homes).tolist()) - {source}:
            strays = keys[homes == home]
            for start in range(0, len(strays), most_rows):
                _move(parts, source, home, strays[start : start + most_rows])
    return layout


def _keys_of(parts: Parts, at: int, length: int) -> Array:
    """A page at a time, for which even a full shard has room."""

    def page(p: Program, start: Traced) -> Traced:
        return p[spine_of(parts.steps)][start : start + _PAGE_KEYS]

    traces = (Program.trace(page, [start]) for start in range(0, length or 1, _PAGE_KEYS))
    return np.concatenate([parts.run(at, (trace, ()))[0] for trace in traces])


def _move(parts: Parts, source: int, home: int, keys: Array) -> None:
    request = parts.steps.request
    try:
        rows = parts.run(source, request("get", {"keys": keys}))
        # Not `parts.run`, which would let these rows have the shard's reserve.
        parts.links[home].run(*request("upsert", {"keys": keys, **listed("rows", rows)}))
        parts.run(source, request("delete", {"keys": keys}))
    except ResourceExhausted:  # A shard that is nearly full may have room for fewer at a time.
        if len(keys) == 1:
            raise
        for half in np.array_split(keys, 2):
            _move(parts, source, home, half)
