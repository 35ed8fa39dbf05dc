"""One session's state."""

import contextlib
import functools
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Self

import numpy as np

from kernelwire.dtypes import UINT8, Array
from kernelwire.errors import NotFound, ResourceExhausted, show_name
from kernelwire_server._native import Cancel
from kernelwire_server.compiler.compiler import Compiler
from kernelwire_server.devices.cpu import array_of
from kernelwire_server.devices.view import contiguous
from kernelwire_server.limits import Limits
from kernelwire_server.sessions.accounts import Accounts
from kernelwire_server.sessions.followers import Followers
from kernelwire_server.sessions.locks import Held, ReadWriteLock, holding
from kernelwire_server.sessions.receipts import Receipts
from kernelwire_server.sessions.records import ENTRY_BYTES, Named, SessionSpec, TensorSpec
from kernelwire_server.sessions.results import Results
from kernelwire_server.sessions.sorted_names import SortedNames
from kernelwire_server.sessions.store import Store
from kernelwire_server.sessions.unloader import Unloader

_NOTHING = nullcontext()


class Commons(NamedTuple):
    """What the sessions of a server share."""

    compiler: Compiler
    limits: Limits
    store: Store | None
    receipts: Receipts
    unloader: Unloader
    accounts: Accounts


class LiveSession:
    def __init__(self, spec: SessionSpec, commons: Commons) -> None:
        self.spec = spec
        self.compiler = commons.compiler
        self.devices = commons.compiler.devices
        self.receipts = commons.receipts
        self.account = commons.accounts[spec.owner]
        self.store = commons.store if spec.durable else None
        self.lock = ReadWriteLock()
        """Programs hold it from their checks to their commit."""
        self.loading = threading.Lock()
        """So that readers of one tensor make room for it, and load it, once."""
        self.tensors: dict[str, Named] = {}
        self.tensor_bytes = 0
        self.results = Results(spec.id)
        self.followers = Followers()
        self.untidy: set[str] = set()
        """The tensors that may have forgotten or truncated rows to give back."""
        self.closed = False
        self.calls: list[None] = []
        """A count that needs no lock to fall. `Sessions.using` raises it, and `with` lowers it."""
        self.last_used = time.monotonic()
        self._limits = commons.limits
        self._unloader = commons.unloader
        self._table_lock = threading.RLock()
        """Guards changes to `tensors`, which unloading makes too."""
        self._names = SortedNames()
        self._users: Counter[str] = Counter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.last_used = time.monotonic()
        self.calls.pop()

    def check_open(self) -> None:
        if self.closed:
            raise missing_session(self.spec.id)

    def idle_seconds(self, now: float) -> float:
        return 0 if self.calls else max(now - self.last_used, 0)

    def expired(self, now: float) -> bool:
        return self.spec.ttl is not None and self.idle_seconds(now) > self.spec.ttl

    def check_room(self, new_names: int) -> None:
        limit = self._limits.names_per_session
        if len(self.tensors) + len(self.results) + new_names > limit:
            raise ResourceExhausted(
                f"session {show_name(self.spec.id)} would pass the limit of {limit} names and "
                "results; drop some, or keep rows in an accumulator"
            )

    def describe(self, name: str) -> TensorSpec:
        return (self.tensors.get(name) or self.results.get(name)).spec

    def listing(self, after: str = "", count: int | None = None) -> list[TensorSpec]:
        """By name."""
        with self._table_lock:
            return [self.tensors[name].spec for name in self._names.after(after, count)]

    def assign(self, versions: Mapping[str, Named | None]) -> dict[str, Named | None]:
        """Gives the versions that they replace."""
        previous, tensors, grown = {}, self.tensors, 0
        with self._table_lock:
            count = len(tensors)
            for name, named in versions.items():
                previous[name] = old = tensors.get(name)
                if named:
                    tensors[name] = named
                    if not old:
                        self._names.add(name)
                elif old:
                    del tensors[name]
                    self._names.remove(name)
                if not (named and old and named.spec[1:3] == old.spec[1:3]):
                    grown += (named.spec.nbytes if named else 0) - (old.spec.nbytes if old else 0)
                if self.store:
                    loaded = named and named.storage is not None and named.spec.device == "cpu"
                    self._unloader.note(self, name, named.extent if named and loaded else 0)
            self.tensor_bytes += grown
            if added := grown + (len(tensors) - count) * ENTRY_BYTES:
                self.account.add_tensors(added)
        return previous

    def borrow(self, name: str) -> None:
        """Count it as just used, and keep it from being unloaded until it is given back."""
        with self._table_lock:
            self._users[name] += 1
            self.assign({name: self.tensors.get(name)})

    def borrowing(self, name: str) -> AbstractContextManager[None]:
        if not self.store:
            return _NOTHING
        self.borrow(name)
        return Held(functools.partial(self.give_back, [name]))

    def give_back(self, names: Iterable[str]) -> None:
        if self.store:
            with self._table_lock:
                self._users -= Counter(names)

    def bytes_to_load(self, names: Iterable[str]) -> int:
        tensors = [self.tensors[name] for name in names]
        return sum(t.extent for t in tensors if t.storage is None and t.spec.device == "cpu")

    def load(self, name: str, cancel: Cancel) -> Named:
        """A borrowed tensor, read from the store if need be. Hold `loading`."""
        named = self.tensors[name]
        if named.storage is None and self.store:
            storage = self.store.load(self.spec, named, self.devices, cancel)
            self.assign({name: (named := named._replace(storage=storage))})
        return named

    @contextlib.contextmanager
    def loaded(self, name: str, cancel: Cancel) -> Iterator[Named]:
        """A tensor that stays in memory until the `with` block ends."""
        with self.borrowing(name):
            if (named := self.tensors[name]).storage is None:
                with holding(self.loading, cancel):
                    named = self.load(name, cancel)
            yield named

    def read(self, named: Named, first: int, count: int, cancel: Cancel) -> Array:
        """The bytes of some of its elements. On the CPU they are not copied."""
        spec = named.spec
        part = contiguous(
            named.storage, spec.dtype, (count,), named.skipped * spec.row_size + first
        )
        if spec.device != "cpu":
            host = contiguous(np.empty(part.nbytes, UINT8), spec.dtype, part.shape)
            self.devices.get(spec.device).download(part, host, cancel)
            part = host
        return array_of(part).view(UINT8)

    def can_unload(self, name: str) -> bool:
        named = self.tensors.get(name)
        in_memory = named is not None and named.storage is not None and not named.readers
        return in_memory and name not in self._users

    def unload(self, name: str) -> bool:
        with self._table_lock:
            if unloads := self.can_unload(name):
                self.assign({name: self.tensors[name]._replace(storage=None)})
            return unloads

    def close(self) -> None:
        """Free the memory. Call it with `lock` held for writing, or with no call in progress."""
        self.closed = True
        self.assign(dict.fromkeys(reversed(self._names.after())))  # So that no name has to move.
        self.receipts.close(self.spec)
        self.results.close()
        self.followers.wake()


def missing_session(session_id: str) -> NotFound:
    return NotFound(
        f"session {show_name(session_id)} does not exist: it was never created, expired, "
        "or was deleted"
    )
