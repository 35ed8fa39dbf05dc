"""The server's sessions: creating, finding, expiring and deleting them."""

import contextlib
import functools
import logging
import math
import secrets
import threading
import time
import uuid
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple
from weakref import WeakValueDictionary

from kernelwire.errors import (
    DeadlineExceeded,
    Error,
    FailedPrecondition,
    InvalidArgument,
    Reason,
    ResourceExhausted,
    show_name,
)
from kernelwire_server._native import Cancel
from kernelwire_server.compiler.compiler import Compiler
from kernelwire_server.limits import Limits, check_name
from kernelwire_server.sessions.accounts import Accounts
from kernelwire_server.sessions.compaction import compact
from kernelwire_server.sessions.locks import Batcher, holding
from kernelwire_server.sessions.receipts import Receipts
from kernelwire_server.sessions.records import SessionSpec
from kernelwire_server.sessions.session import Commons, LiveSession, missing_session
from kernelwire_server.sessions.store import Store
from kernelwire_server.sessions.transaction import Call, transact
from kernelwire_server.sessions.unloader import Unloader

_log = logging.getLogger(__name__)


class SessionKey(NamedTuple):
    owner: str
    id: str
    incarnation: int = 0


class Sessions:
    def __init__(
        self, compiler: Compiler, limits: Limits, store: Store | None, accounts: Accounts
    ) -> None:
        self._limits = limits
        cpu = compiler.devices.cpu
        receipts = Receipts(cpu, store, limits.request_id_seconds)
        self._commons = Commons(compiler, limits, store, receipts, Unloader(), accounts)
        self._lock = threading.Lock()
        self._sessions: dict[tuple[str, str], LiveSession] = {}
        self._durable_writers: dict[LiveSession, Batcher[Call]] = {}
        self._turns: WeakValueDictionary[tuple[str, str], threading.Lock] = WeakValueDictionary()
        self._being_created = self._expired = 0
        self._answered: OrderedDict[tuple[str, ...], tuple[float, SessionSpec]] = OrderedDict()
        if store:
            for spec, tensors, answers in store.contents():
                session = self._add(spec)
                session.assign({named.spec.name: named for named in tensors})
                receipts.add(spec, answers)
            cpu.caches.append(self._commons.unloader)

    @property
    def evictions(self) -> dict[str, int]:
        unloaded = self._commons.unloader.evictions
        return {"expired_session": self._expired, "unloaded_tensor": unloaded}

    def __len__(self) -> int:
        return len(self._sessions)

    def __contains__(self, key: SessionKey) -> bool:
        return (key.owner, key.id) in self._sessions

    def listed(self, owner: str | None = None) -> list[LiveSession]:
        """Without an owner, every owner's."""
        now = time.monotonic()
        with self._lock:
            sessions = self._sessions.values()
            return [s for s in sessions if owner in (None, s.spec.owner) and not s.expired(now)]

    def create(
        self,
        key: SessionKey,
        ttl: float | None,
        durable: bool | None,
        generated: bool,
        request_id: str,
        cancel: Cancel,
    ) -> SessionSpec:
        """Create the session, or join it."""
        if ttl is not None and not 0 < ttl < math.inf:
            raise InvalidArgument(f"ttl is {ttl}; it must be a positive number of seconds")
        if durable and self._commons.store is None:
            raise FailedPrecondition(
                "durable sessions need a server started with --state-dir", Reason.NO_STATE_DIR
            )
        session_id = key.id or _generate_id(request_id if durable else "")
        check_name("id", session_id)
        # Repeats of a request that gets a random id must wait for each other too.
        turn = session_id if key.id or durable else request_id or session_id
        with self._turn(key.owner, turn, cancel):
            if earlier := self._answered.get(("create", key.owner, key.id, request_id)):
                return earlier[1]
            if existing := self._sessions.get((key.owner, session_id)):
                self._expire_if_idle(existing, cancel)
                if not existing.closed:
                    return self.join(key._replace(id=session_id), ttl, durable)
            if ttl is None and not durable and (generated or not key.id):
                ttl = self._limits.idle_session_seconds
            spec = SessionSpec(key.owner, session_id, secrets.randbits(63) | 1, ttl, bool(durable))
            with self._place():
                if durable and self._commons.store:
                    self._commons.store.create(spec, cancel)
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

    def delete(
        self, key: SessionKey, request_id: str, cancel: Cancel, if_empty: bool = False
    ) -> None:
        if ("delete", key.owner, key.id, request_id) in self._answered:
            return
        with (
            self.using(key) as session,
            session.lock.writing(cancel),
            self._turn(key.owner, key.id, cancel),
        ):
            session.check_open()
            if if_empty and (session.tensors or session.results):
                return
            self._remove(session, cancel)
            self._remember("delete", key, request_id, session.spec)

    def find(self, key: SessionKey) -> LiveSession:
        session = self._sessions.get((key.owner, key.id))
        if (
            session is None
            or key.incarnation not in (0, session.spec.incarnation)
            or session.expired(time.monotonic())
        ):
            raise missing_session(key.id)
        return session

    def using(self, key: SessionKey) -> AbstractContextManager[LiveSession]:
        """The session, which doesn't expire until the `with` block ends."""
        with self._lock:
            session = self.find(key)
            session.calls.append(None)
        return session

    def run(self, session: LiveSession, call: Call) -> None:
        if not call.writes:
            lock = session.lock.reading
        elif batcher := self._durable_writers.get(session):
            return batcher.submit(call, call.cancel)
        else:
            lock = session.lock.writing
        with lock(call.cancel):
            transact(session, [call])

    def sweep(self) -> None:
        """Free what has expired, as far as that takes no disk."""
        now = time.monotonic()
        self._commons.receipts.sweep(now)
        for session in list(self._sessions.values()):
            session.results.sweep(now)
        self.expire(durable=False)
        with self._lock:
            oldest = now - self._limits.request_id_seconds
            while self._answered and next(iter(self._answered.values()))[0] < oldest:
                self._answered.popitem(last=False)

    def compact(self) -> None:
        """Give back the rows that were still being read at their commit."""
        for session in [each for each in list(self._sessions.values()) if each.untidy]:
            tensors = (session.tensors.get(name) for name in session.untidy.copy())
            if not all(named and named.readers for named in tensors):
                with contextlib.suppress(DeadlineExceeded), session.lock.writing(Cancel(0)):
                    compact(session)

    def expire(self, durable: bool) -> None:
        now = time.monotonic()
        for session in list(self._sessions.values()):
            if session.spec.durable == durable and session.expired(now):
                try:
                    with self._turn(session.spec.owner, session.spec.id, Cancel()):
                        self._expire_if_idle(session, Cancel())
                except Error:
                    _log.exception("could not remove an expired session")

    def close(self) -> None:
        for session in self._sessions.values():
            session.close()

    def _turn(self, owner: str, session_id: str, cancel: Cancel) -> AbstractContextManager[None]:
        """Held while a session is created or removed, which may wait for the disk."""
        with self._lock:
            return holding(self._turns.setdefault((owner, session_id), threading.Lock()), cancel)

    @contextlib.contextmanager
    def _place(self) -> Iterator[None]:
        """Counts a session against the limit while it is being stored."""
        with self._lock:
            if len(self._sessions) + self._being_created >= self._limits.sessions:
                raise ResourceExhausted(
                    f"the server has its limit of {self._limits.sessions} sessions; "
                    "delete some, or give them a ttl"
                )
            self._being_created += 1
        try:
            yield
        finally:
            with self._lock:
                self._being_created -= 1

    def _add(self, spec: SessionSpec) -> LiveSession:
        session = LiveSession(spec, self._commons)
        if spec.durable:
            run = functools.partial(transact, session)
            self._durable_writers[session] = Batcher(run, session.lock.writing)
        with self._lock:
            self._sessions[spec.owner, spec.id] = session
        return session

    def _remove(self, session: LiveSession, cancel: Cancel) -> None:
        if session.store:
            session.store.delete(session.spec, cancel)
        with self._lock:
            del self._sessions[session.spec.owner, session.spec.id]
        session.close()
        self._durable_writers.pop(session, None)

    def _expire_if_idle(self, session: LiveSession, cancel: Cancel) -> None:
        with self._lock:  # No call can begin on a session that `find` has seen expired.
            expired = not session.closed and session.expired(time.monotonic())
        if expired:
            self._remove(session, cancel)
            self._expired += 1

    def _remember(self, action: str, key: SessionKey, request_id: str, spec: SessionSpec) -> None:
        if request_id:
            with self._lock:
                self._answered[action, key.owner, key.id, request_id] = (time.monotonic(), spec)
                if len(self._answered) > self._limits.names_per_session:
                    self._answered.popitem(last=False)


def _generate_id(seed: str) -> str:
    """The same for the same seed, so that a Create repeated after a restart finds its session."""
    return (uuid.uuid5(uuid.NAMESPACE_OID, seed) if seed else uuid.uuid4()).hex
