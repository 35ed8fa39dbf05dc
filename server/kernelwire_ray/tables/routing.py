"""Which part gets each key, and each episode."""

import secrets

import numpy as np

from kernelwire.dtypes import Array
from kernelwire_ray.tables.layout import LOCAL_KEY_BITS, Layout

FORGOTTEN = -1
"""In place of a ring's part that is gone."""


class Router:
    """For one layout, and one client's writes."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        parts = layout.parts
        self.bases = [0 if layout.keyed else part.number << LOCAL_KEY_BITS for part in parts]
        """What each part's own keys lack to be the table's."""
        self.sample_shares = [1 / len(parts)] * len(parts)
        """As of the last sample."""
        self._places = {part.number: at for at, part in enumerate(parts)}
        # Many tasks may each write once with a copy of one handle, so only chance picks the first.
        self._written = {
            at: secrets.randbits(20) / 2**20
            for at, part in enumerate(parts)
            if not layout.keyed and layout.share_of(part.shard)
        }

    def places_of(self, keys: Array) -> Array:
        """Of int64s. A key that no part could have goes to the first, which refuses it."""
        if self._layout.keyed:
            return self._layout.shards_of(keys)
        numbers, where = np.unique(keys >> LOCAL_KEY_BITS, return_inverse=True)
        known = range(self._layout.next_number)
        places = [self._places.get(n, FORGOTTEN) if n in known else 0 for n in numbers.tolist()]
        return np.array(places, np.intp)[where]

    def place_of(self, key: int) -> int | None:
        """Of a ring's row. None if its part is gone, or the key is negative."""
        return self._places.get(key >> LOCAL_KEY_BITS)

    def least_written(self) -> int:
        return min(self._written, key=self._written.__getitem__, default=0)

    def note(self, at: int, rows: int) -> None:
        if at in self._written:
            self._written[at] += rows
