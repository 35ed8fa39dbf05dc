"""What each owner holds, and `--owner-memory-limit`."""

import functools
import math
import threading
from collections.abc import Callable
from typing import Literal, TypeAlias, get_args

from kernelwire.errors import Reason, ResourceExhausted, show_bytes, show_name
from kernelwire_server._native import BufferPool, Reservation

Kind: TypeAlias = Literal["tensors", "results", "functions", "receipts", "shared_segments", "calls"]
"""`calls` is what the writes in progress are about to add."""

GiveUp: TypeAlias = Callable[[str, int], None]
"""Frees what an owner can do without, for a claim of so many bytes."""

_NO_LIMIT = 2**62
# So that an owner at its limit can still pick rows out to read, and replace rows.
_ALLOWANCE_BYTES = 256 << 10


class Account:
    """A tensor counts by its size, whether it is in memory, on a GPU or only on the disk."""

    def __init__(self, owner: str, limit: int | None, spares: dict[Kind, GiveUp]) -> None:
        self.limit = limit
        self._owner = owner
        self._spares = spares
        self._lock = threading.Lock()
        self.pools: dict[Kind, BufferPool] = {
            each: BufferPool(_NO_LIMIT) for each in get_args(Kind)
        }

    @property
    def held(self) -> dict[str, int]:
        return {kind: pool.in_use for kind, pool in self.pools.items()}

    @property
    def room(self) -> float:
        return math.inf if self.limit is None else self.limit - sum(self.held.values())

    def note(self, kind: Kind, nbytes: int) -> Reservation:
        """They count until the reservation goes, room or none."""
        return self.pools[kind].reserve(nbytes)

    def claim_if_free(self, kind: Kind, nbytes: int) -> Reservation | None:
        with self._lock:
            return self.note(kind, nbytes) if nbytes <= self.room else None

    def claim(self, kind: Kind, nbytes: int) -> Reservation:
        """The owner's idle segments, and then its cached functions, give way if that is enough."""
        spares = self._spares.copy()
        while (claimed := self.claim_if_free(kind, nbytes)) is None:
            if not spares or nbytes > self.room + sum(self.pools[each].in_use for each in spares):
                raise self._refusal(nbytes)
            spares.popitem()[1](self._owner, nbytes)
        return claimed

    def allows(self, kind: Kind, nbytes: int) -> bool:
        """Whether so little of this kind would lie past the limit that it is let through."""
        excess = min(self.pools[kind].in_use, max(-self.room, 0))
        return excess + nbytes <= _ALLOWANCE_BYTES

    def _refusal(self, nbytes: int) -> ResourceExhausted:
        parts = [f"{show_bytes(n)} in {k.replace('_', ' ')}" for k, n in self.held.items() if n]
        return ResourceExhausted(
            f"this needs {show_bytes(nbytes)} more, and of the --owner-memory-limit of "
            f"{show_bytes(self.limit or 0)}, owner {show_name(self._owner)} holds "
            f"{', '.join(parts) or 'nothing'}; delete some, which `kernelwire ls` lists, or use "
            "smaller tensors",
            Reason.OWNER_LIMIT,
        )


class Accounts(dict[str, Account]):
    """By owner. Each is opened at its first use."""

    def __init__(self, limit: int | None) -> None:
        self.spares: dict[Kind, GiveUp] = {}
        """The last goes first."""
        self._open = functools.partial(Account, limit=limit, spares=self.spares)

    def __missing__(self, owner: str) -> Account:
        return self.setdefault(owner, self._open(owner))
