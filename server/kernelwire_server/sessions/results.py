"""A session's kept results, and the holders that keep them alive."""

import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from kernelwire_server.operators.drafts import missing_tensor
from kernelwire_server.sessions.records import Result

# Long enough for a live client to open its stream again after a broken connection.
_GRACE_SECONDS = 5


@dataclass
class _Holder:
    names: set[str] = field(default_factory=set)
    streams: set[Callable[[], None]] = field(default_factory=set)
    """For each open stream, the function that ends it."""
    unheld_since: float = field(default_factory=time.monotonic)


class Results:
    def __init__(self, session_id: str) -> None:
        self._session_id = session_id
        self._lock = threading.Lock()
        self._results: dict[str, Result] = {}
        self._holders: dict[str, _Holder] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._results

    def __len__(self) -> int:
        return len(self._results)

    def listing(self) -> list[Result]:
        return list(self._results.copy().values())

    def find(self, name: str) -> Result | None:
        return self._results.get(name)

    def get(self, name: str) -> Result:
        result = self._results.get(name)
        if result is None:
            raise missing_tensor(self._session_id, name)
        return result

    def add(self, result: Result) -> None:
        with self._lock:
            self._results[result.spec.name] = result
            if result.holder:
                holder = self._holders.setdefault(result.holder, _Holder())
                holder.names.add(result.spec.name)
                holder.unheld_since = time.monotonic()  # Its stream may open only after the reply.

    def release(self, names: Iterable[str]) -> None:
        with self._lock:
            for name in names:
                result = self._results.pop(name, None)
                if result and result.holder in self._holders:
                    self._holders[result.holder].names.discard(name)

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
                        self._results.pop(name, None)

    def close(self) -> None:
        with self._lock:
            streams = [end for holder in self._holders.values() for end in holder.streams]
            self._results.clear()
            self._holders.clear()
        for end_stream in streams:
            end_stream()
