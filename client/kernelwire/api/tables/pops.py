"""The request ids of a queue's pops. The server keeps the popped rows under them."""

import collections
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kernelwire.api.link import Link
from kernelwire.process.forking import Origin
from kernelwire.transport import request_ids


@dataclass
class Pop:
    count: int
    request_id: bytes
    is_repeated: bool = False
    """An earlier attempt may still arrive, and must then take nothing."""


class Pops:
    def __init__(self, link: Link) -> None:
        self._link, self._origin = link, Origin()
        self._unanswered: dict[int, list[bytes]] = collections.defaultdict(list)
        """By their count, those whose rows may have been taken in vain."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Pops, (self._link,)

    @contextlib.contextmanager
    def next(self, count: int) -> Iterator[Pop]:
        """If the block fails, the next pop of this count repeats this one."""
        if not self._origin.is_here:  # Those rows are the parent's.
            self._origin = Origin()
            self._unanswered.clear()
        try:
            pop = Pop(count, self._unanswered[count].pop(), is_repeated=True)
        except IndexError:
            pop = Pop(count, request_ids.new())
        try:
            yield pop
        except BaseException:
            self._unanswered[count].append(pop.request_id)
            raise
        if pop.is_repeated:
            self._link.release(pop.request_id.decode())
        else:
            self._link.settled.append(pop.request_id)
