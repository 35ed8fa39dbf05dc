"""The server's sessions: creating, finding, expiring and deleting them."""

import contextlib
import functools
import logging
import math
import secrets
import threading
import time
import uuid
from collections import Counter, OrderedDict
from collections.abc import Iterator
from typing import NamedTuple

from kernelwire.errors import (
    Error,
    FailedPrecondition,
    InvalidArgument,
    ResourceExhausted,
    show_name,
)
from kernelwire_server._native import Cancel
from kernelwire_server.devices.catalog import Devices
from kernelwire_server.limits import Limits, check_name
from kernelwire_server.sessions.locks import Batcher
from kernelwire_server.sessions.records import Named, Readers, SessionSpec
from kernelwire_server.sessions.session import Session, missing_session
from kernelwire_server.sessions.store import Store
from kernelwire_server.sessions.transaction import Call, transact

_log = logging.getLogger(__name__)


class SessionKey(NamedTuple):
    owner: str
    id: str
    incarnation: int = 0


class Sessions:
    def __init__(self, devices: Devices, limits: Limits, store: Store | None) -> None:
        self.evictions = Counter({"expired_session": 0, "unloaded_tensor": 0})
        self._devices = devices
        self._limits = limits
        self._store = store
        self._lock = threading.Lock()
        self._sessions: dict[tuple[str, str], Session] = {}
        self._durable_writers: dict[Session, Batcher[Call]] = {}
        # Held across the disk write of a create or delete, which `_lock` must not wait for.
        self._lifecycle = threading.RLock()
        self._answered: OrderedDict[tuple[str, ...], tuple[float, SessionSpec]] = OrderedDict()
        if store:
            for spec, tensors, receipts in store.contents():
                session = self._add(spec)
                session.tensors = {t.name: Named(t, None, Readers(), None) for t in tensors}
                session.receipts.update(receipts)
            devices.cpu.reclaimers.append(self._evict_one)

    def __len__(self) -> int:
        return len(self._sessions)

    def owned_by(self, owner: str) -> list[SessionSpec]:
        now = time.monotonic()
        with self._lock:
            owned = [s for s in self._sessions.values() if s.spec.owner == owner]
            return sorted((s.spec for s in owned if not s.expired(now)), key=lambda spec: spec.id)

    def create(
        self,
        key: SessionKey,
        ttl: float | None,
        durable: bool | None,
        generated: bool,
        request_id: str,
    ) -> SessionSpec:
        """Create the session, or join it."""
        if ttl is not None and not 0 < ttl < math.inf:
            raise InvalidArgument(f"ttl is {ttl}; it must be a positive number of seconds")
        if durable and self._store is None:
            raise FailedPrecondition("durable sessions need a server started with --state-dir")
        session_id = key.id or _generate_id(request_id if durable else "")
        check_name("id", session_id)
        with self._lifecycle:
            if earlier := self._answered.get(("create", key.owner, key.id, request_id)):
                return earlier[1]
            if existing := self._sessions.get((key.owner, session_id)):
                self._expire_if_idle(existing)
                if not existing.closed:
                    return self.join(key._replace(id=session_id), ttl, durable)
            if len(self._sessions) >= self._limits.sessions:
                raise ResourceExhausted(
                    f"the server has its limit of {self._limits.sessions} sessions; "
                    "delete some, or give them a ttl"
                )
            if ttl is None and not durable and (generated or not key.id):
                ttl = self._limits.idle_session_seconds
            spec = SessionSpec(key.owner, session_id, secrets.randbits(63) | 1, ttl, bool(durable))
            if durable and self._store:
                self._store.create(spec)
            self._add(spec)
            self._remember("create", key, request_id, spec)
            return spec

    def join(self, key: SessionKey, ttl: float | None, durable: bool | None) -> SessionSpec:
        with self.using(key) as session:
            spec = session.spec
        for option, asked, actual in (("ttl", ttl, spec.ttl), ("durable", durable, spec.durable)):
            if asked is not None and asked != actual:
                raise InvalidArgument(
                    f"{option} is {asked}, and session {show_name(key.id)} exists with "
                    f"{option}={actual}; ask for the same, or attach to it"
                )
        return spec

    def delete(self, key: SessionKey, request_id: str, cancel: Cancel) -> None:
        if ("delete", key.owner, key.id, request_id) in self._answered:
            return
        with self.using(key) as session, session.lock.writing(cancel), self._lifecycle:
            session.check_open()
            self._remove(session)
            self._remember("delete", key, request_id, session.spec)

    def find(self, key: SessionKey) -> Session:
        check_name("session", key.id)
        session = self._sessions.get((key.owner, key.id))
        if (
            session is None
            or key.incarnation not in (0, session.spec.incarnation)
            or session.expired(time.monotonic())
        ):
            raise missing_session(key.id)
        return session

    @contextlib.contextmanager
    def using(self, key: SessionKey) -> Iterator[Session]:
        """The session, which doesn't expire meanwhile."""
        with self._lock:
            session = self.find(key)
            session.calls += 1
        try:
            yield session
        finally:
            with self._lock:
                session.last_used = time.monotonic()
                session.calls -= 1

    def run(self, session: Session, call: Call) -> None:
        if not call.writes:
            lock = session.lock.reading
        elif batcher := self._durable_writers.get(session):
            return batcher.submit(call, call.cancel)
        else:
            lock = session.lock.writing
        with lock(call.cancel):
            transact(session, [call])

    def sweep(self) -> None:
        """Free what has expired."""
        now = time.monotonic()
        with self._lock:
            sessions = list(self._sessions.values())
        for session in sessions:
            session.sweep(now)
            if session.expired(now):
                try:
                    self._expire_if_idle(session)
                except Error:
                    _log.exception("could not remove an expired session")
        with self._lifecycle:
            oldest = now - self._limits.request_id_seconds
            while self._answered and next(iter(self._answered.values()))[0] < oldest:
                self._answered.popitem(last=False)

    def close(self) -> None:
        for session in self._sessions.values():
            session.close()

    def _add(self, spec: SessionSpec) -> Session:
        session = Session(spec, self._devices, self._limits, self._store if spec.durable else None)
        if spec.durable:
            run = functools.partial(transact, session)
            self._durable_writers[session] = Batcher(run, session.lock.writing)
        with self._lock:
            self._sessions[spec.owner, spec.id] = session
        return session

    def _remove(self, session: Session) -> None:
        if session.store:
            session.store.delete(session.spec)
        with self._lock:
            del self._sessions[session.spec.owner, session.spec.id]
        session.close()
        self._durable_writers.pop(session, None)

    def _expire_if_idle(self, session: Session) -> None:
        with self._lifecycle:
            with self._lock:  # No call can begin on a session that `find` has seen expired.
                expired = not session.closed and session.expired(time.monotonic())
            if expired:
                self._remove(session)
                self.evictions["expired_session"] += 1

    def _remember(self, action: str, key: SessionKey, request_id: str, spec: SessionSpec) -> None:
        if request_id:
            self._answered[action, key.owner, key.id, request_id] = (time.monotonic(), spec)
            if len(self._answered) > self._limits.names_per_session:
                self._answered.popitem(last=False)

    def _evict_one(self) -> bool:
        with self._lock:
            durable = [session for session in self._sessions.values() if session.store]
        if evicted := any(s.evict_one() for s in sorted(durable, key=lambda s: s.last_used)):
            self.evictions["unloaded_tensor"] += 1
        return evicted


def _generate_id(seed: str) -> str:
    """The same for the same seed, so that a Create repeated after a restart finds its session."""
    return (uuid.uuid5(uuid.NAMESPACE_OID, seed) if seed else uuid.uuid4()).hex
