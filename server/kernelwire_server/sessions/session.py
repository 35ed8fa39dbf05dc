"""One session's state."""

import threading
import time
from collections import OrderedDict
from collections.abc import Iterable

from kernelwire.errors import NotFound, ResourceExhausted, show_name
from kernelwire_server.devices.catalog import Devices
from kernelwire_server.limits import Limits
from kernelwire_server.sessions.locks import ReadWriteLock
from kernelwire_server.sessions.records import Named, Readers, Receipt, SessionSpec, TensorSpec
from kernelwire_server.sessions.results import Results
from kernelwire_server.sessions.store import Store


class Session:
    def __init__(
        self, spec: SessionSpec, devices: Devices, limits: Limits, store: Store | None
    ) -> None:
        self.spec = spec
        self.devices = devices
        self.store = store
        """Set if the session is durable."""
        self.lock = ReadWriteLock()
        """Programs hold it from their checks to their commit."""
        self.tensors: dict[str, Named] = {}
        self.results = Results(spec.id)
        self.receipts: OrderedDict[str, Receipt] = OrderedDict()
        self.uncommitted: set[str] = set()
        """Names whose latest version is not on disk yet, and so can't be evicted."""
        self.table_lock = threading.RLock()
        """Guards changes to `tensors` and `receipts`, which eviction and expiry make too."""
        self.closed = False
        self.calls = 0
        self.last_used = time.monotonic()
        self._limits = limits
        self._loading = threading.Lock()

    def check_open(self) -> None:
        if self.closed:
            raise missing_session(self.spec.id)

    def expired(self, now: float) -> bool:
        ttl = self.spec.ttl
        return ttl is not None and not self.calls and now - self.last_used > ttl

    def check_room(self, new_names: int) -> None:
        limit = self._limits.names_per_session
        if len(self.tensors) + len(self.results) + new_names > limit:
            raise ResourceExhausted(
                f"session {show_name(self.spec.id)} would pass the limit of {limit} names and "
                "results; drop some, or keep rows in an accumulator"
            )

    def describe(self, name: str | None) -> list[TensorSpec]:
        if name is None:
            with self.table_lock:
                return [named.spec for _, named in sorted(self.tensors.items())]
        return [(self.tensors.get(name) or self.results.get(name)).spec]

    def assign(self, name: str, named: Named | None) -> None:
        with self.table_lock:
            if named:
                self.tensors[name] = named
            else:
                self.tensors.pop(name, None)

    def loaded(self, name: str) -> Named:
        """The named tensor, read from the store if it isn't in memory."""
        named = self.tensors[name]
        if named.storage is not None or self.store is None:
            return named
        with self._loading:
            named = self.tensors[name]
            if named.storage is None:
                storage = self.store.load(self.spec, named.spec, self.devices)
                named = named._replace(storage=storage, readers=Readers())
                self.assign(name, named)
            return named

    def evict_one(self) -> bool:
        """Leave one of a durable session's CPU tensors on disk only."""
        with self.table_lock:
            for name, named in self.tensors.items():
                in_memory = named.storage is not None and named.spec.device == "cpu"
                if in_memory and name not in self.uncommitted:
                    self.tensors[name] = named._replace(storage=None)
                    return True
        return False

    def forget(self, request_ids: Iterable[str]) -> None:
        with self.table_lock:
            for request_id in request_ids:
                if self.receipts.pop(request_id, None) and self.store:
                    self.store.forget_later(self.spec, request_id)

    def sweep(self, now: float) -> None:
        self.results.sweep(now)
        if not self.receipts:
            return
        with self.table_lock:
            while self.receipts:
                request_id, oldest = next(iter(self.receipts.items()))
                if now - oldest.written_at <= self._limits.request_id_seconds:
                    break
                self.forget([request_id])

    def close(self) -> None:
        """Free the memory. Call it with `lock` held for writing, or with no call in progress."""
        self.closed = True
        with self.table_lock:
            self.tensors.clear()
            self.receipts.clear()
        self.results.close()


def missing_session(session_id: str) -> NotFound:
    return NotFound(
        f"session {show_name(session_id)} does not exist: it was never created, expired, "
        "or was deleted"
    )
