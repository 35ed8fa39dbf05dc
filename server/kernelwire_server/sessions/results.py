"""A session's kept results, and the holders that keep them alive."""

import bisect
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakValueDictionary

from kernelwire.errors import InvalidArgument, Reason, show_name
from kernelwire_server._native import Reservation, SessionState, Tensor
from kernelwire_server.devices.records import TensorSpec
from kernelwire_server.operators.planned_state import missing_tensor

# Long enough for a live client to open its stream again after a broken connection.
_GRACE_SECONDS = 5


class Result(NamedTuple):
    """An output that was kept. It never changes."""

    tensor: Tensor
    holder: str
    charges: tuple[Reservation, ...]


@dataclass(eq=False)
class _Reservation:
    holder: str


@dataclass
class _Holder:
    names: set[str] = field(default_factory=set)
    streams: set[Callable[[], None]] = field(default_factory=set)
    """For each open stream, the function that ends it."""
    unheld_since: float = field(default_factory=time.monotonic)


class Results:
    def __init__(self, session_id: str, state: SessionState) -> None:
        self.nbytes = 0
        self._session_id = session_id
        self._state = state
        self._lock = threading.Lock()
        self._results: dict[str, Result] = {}
        self._holders: dict[str, _Holder] = {}
        self._reserved: WeakValueDictionary[str, _Reservation] = WeakValueDictionary()
        self._unheld: list[str] = []
        """In order, so that a page of a listing costs only its own length."""

    def __len__(self) -> int:
        return len(self._results)

    def listing(self) -> list[Result]:
        return list(self._results.copy().values())

    def unheld(self, after: str, count: int | None) -> list[TensorSpec]:
        """Those that have no holder, by name."""
        with self._lock:
            start = bisect.bisect_right(self._unheld, after)
            names = self._unheld[start : count and start + count]
            return [self._results[name].tensor.spec for name in names]

    def find(self, name: str) -> Result | None:
        return self._results.get(name)

    def get(self, name: str) -> Result:
        result = self._results.get(name)
        if result is None:
            raise missing_tensor(self._session_id, name)
        return result

    def reserve(self, kept: Iterable[str], holder: str, written: Iterable[str]) -> object:
        """Keep calls that run side by side from making one name, for as long as this is held.

        A holder may repeat its own names, as a retry does.
        """
        holders = dict.fromkeys(written, "") | dict.fromkeys(kept, holder)
        with self._lock:
            for name, own in holders.items():
                if name in self._reserved and not (own and self._holder_reserving(name) == own):
                    raise InvalidArgument(
                        f"name {show_name(name)} is being made by another call", Reason.NAME_TAKEN
                    )
            made = {
                name: self._reserved.get(name, _Reservation(own)) for name, own in holders.items()
            }
            self._reserved.update(made)
        return made

    def add(self, results: Iterable[Result]) -> None:
        with self._lock:
            for result in results:
                spec = result.tensor.spec
                self._remove(spec.name)
                self._results[spec.name] = result
                self._state.add_result(result.tensor)
                self.nbytes += spec.nbytes
                if not result.holder:
                    bisect.insort(self._unheld, spec.name)
                    continue
                holder = self._holders.setdefault(result.holder, _Holder())
                holder.names.add(spec.name)
                holder.unheld_since = time.monotonic()  # Its stream may open only after the reply.

    def release(self, names: Iterable[str]) -> None:
        with self._lock:
            for name in names:
                self._remove(name)

    def hold(self, holder_id: str, end_stream: Callable[[], None]) -> Callable[[], None]:
        """Keep a holder's results until the returned function is called."""
        with self._lock:
            holder = self._holders.setdefault(holder_id, _Holder())
            holder.streams.add(end_stream)

        def let_go() -> None:
            with self._lock:
                holder.streams.discard(end_stream)
                holder.unheld_since = time.monotonic()

        return let_go

    def sweep(self, now: float) -> None:
        if not self._holders:
            return
        with self._lock:
            for holder_id, holder in list(self._holders.items()):
                if not holder.streams and now - holder.unheld_since > _GRACE_SECONDS:
                    del self._holders[holder_id]
                    for name in holder.names:
                        self._remove(name)

    def close(self) -> None:
        with self._lock:
            streams = [end for holder in self._holders.values() for end in holder.streams]
            self._results.clear()
            self._holders.clear()
            self._unheld, self.nbytes = [], 0
        for end_stream in streams:
            end_stream()

    def _holder_reserving(self, name: str) -> str:
        return self._reserved.get(name, _Reservation("")).holder

    def _remove(self, name: str) -> None:
        if result := self._results.pop(name, None):
            self._state.remove_result(name)
            self.nbytes -= result.tensor.spec.nbytes
            if not result.holder:
                del self._unheld[bisect.bisect_left(self._unheld, name)]
            elif holder := self._holders.get(result.holder):
                holder.names.discard(name)
