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
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple, TypeAlias
from weakref import WeakValueDictionary

from kernelwire.errors import (
    Error,
    FailedPrecondition,
    InvalidArgument,
    Reason,
    ResourceExhausted,
)
from kernelwire_server._native import Cancel, ReceiptLedger
from kernelwire_server.compiler.compiler import Compiler
from kernelwire_server.limits import Limits, check_name
from kernelwire_server.sessions.accounts import Account, Accounts
from kernelwire_server.sessions.batcher import Batcher
from kernelwire_server.sessions.locks import POLL_SECONDS, holding
from kernelwire_server.sessions.session import Commons, LiveSession, missing_session, moved_session
from kernelwire_server.sessions.store.rows import SessionSpec
from kernelwire_server.sessions.store.store import Store
from kernelwire_server.sessions.store.unloader import Unloader
from kernelwire_server.sessions.transaction import transact
from kernelwire_server.workers import Workers

_log = logging.getLogger(__name__)

IsElsewhere: TypeAlias = Callable[[str, bool], bool]
"""Whether calls on this session id belong on another server, given whether this one holds it."""


class SessionKey(NamedTuple):
    owner: str
    id: str
    incarnation: int = 0


class Sessions:
    def __init__(
        self, compiler: Compiler, limits: Limits, store: Store | None, accounts: Accounts
    ) -> None:
        self.is_elsewhere: IsElsewhere = lambda id, is_held: False
        self._limits = limits
        cpu = compiler.devices.cpu
        ledger = ReceiptLedger(cpu.memory_limit)
        self._commons = Commons(compiler, limits, store, ledger, Unloader())
        self._accounts = accounts
        self._committers = Workers(limits.calls)
        spec = SessionSpec("", "", 0, None, durable=False)
        self.stateless = LiveSession(spec, self._commons, Account("", None, {}))
        """Where the calls that name no session run. It never holds anything."""
        self._lock = threading.Lock()
        self._sessions: dict[tuple[str, str], LiveSession] = {}
        self._turns: WeakValueDictionary[tuple[str, ...], threading.Lock] = WeakValueDictionary()
        self._being_created = self._expired = 0
        self._answered: OrderedDict[tuple[str, ...], tuple[float, SessionSpec]] = OrderedDict()
        if store:
            store.open_with(ledger, lambda spec: self._add(spec).state)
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
            self._make(spec, cancel)
            self._remember("create", key, request_id, spec)
            return spec

    @contextlib.contextmanager
    def adopting(self, spec: SessionSpec) -> Iterator[LiveSession]:
        """An empty one, to fill with another server's. `is_elsewhere` must keep callers off it."""
        with self._turn(spec.owner, spec.id, Cancel()):
            assert (spec.owner, spec.id) not in self._sessions
            session = self._make(spec, Cancel(), is_adopted=True)
            session.calls += 1
        try:
            yield session
        finally:
            self.leave(session)

    def discard(self, owner: str, session_id: str) -> None:
        """Delete one that callers are kept off, if it exists."""
        if session := self.get(owner, session_id):
            with session.transaction(True, Cancel()):
                self.remove(session, Cancel())

    def remove(self, session: LiveSession, cancel: Cancel) -> None:
        """In its writer's turn."""
        with self._turn(session.spec.owner, session.spec.id, cancel):
            session.check_open()
            self._remove(session, cancel)

    def wait_for_creations(self) -> None:
        """Those that began before `is_elsewhere` changed its mind."""
        while self._being_created:
            time.sleep(POLL_SECONDS)

    def join(self, key: SessionKey, ttl: float | None, durable: bool | None) -> SessionSpec:
        with self.using(key) as session:
            session.check_options(ttl, durable)
            return session.spec

    def delete(
        self, key: SessionKey, request_id: str, cancel: Cancel, if_empty: bool = False
    ) -> None:
        if ("delete", key.owner, key.id, request_id) in self._answered:
            return
        with self.using(key) as session, session.transaction(True, cancel):
            if if_empty and (session.state.tensor_count or session.results):
                return
            self.remove(session, cancel)
            self._remember("delete", key, request_id, session.spec)

    def find(self, key: SessionKey) -> LiveSession:
        session = self._sessions.get((key.owner, key.id))
        if (session and session.is_leaving) or self.is_elsewhere(key.id, session is not None):
            raise moved_session(key.id)
        if (
            session is None
            or key.incarnation not in (0, session.spec.incarnation)
            or session.expired(time.monotonic())
        ):
            raise missing_session(key.id)
        return session

    def get(self, owner: str, session_id: str) -> LiveSession | None:
        return self._sessions.get((owner, session_id))

    def enter(self, key: SessionKey) -> LiveSession:
        """The session, which doesn't expire before `leave`."""
        with self._lock:
            session = self.find(key)
            session.calls += 1
            session.calls_begun += 1
        return session

    def leave(self, session: LiveSession) -> None:
        with self._lock:
            session.last_used = time.monotonic()
            session.calls -= 1

    @contextlib.contextmanager
    def using(self, key: SessionKey) -> Iterator[LiveSession]:
        session = self.enter(key)
        try:
            yield session
        finally:
            self.leave(session)

    def sweep(self) -> None:
        """Free what has expired, as far as that takes no disk."""
        now = time.monotonic()
        for session in list(self._sessions.values()):
            session.state.forget_receipts_before(now - self._limits.request_id_seconds)
            session.results.sweep(now)
            session.state.tidy_if_idle()
            if writers := session.durable_writers:
                writers.report_stopped()
        self.expire(durable=False)
        with self._lock:
            oldest = now - self._limits.request_id_seconds
            while self._answered and next(iter(self._answered.values()))[0] < oldest:
                self._answered.popitem(last=False)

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
        self._committers.shutdown()

    def sequence_turn(self, key: SessionKey, cancel: Cancel) -> AbstractContextManager[None]:
        """Held for each request of a sequence, which may also create or delete its session."""
        return self._turn(key.owner, key.id, cancel, "sequence")

    def _turn(
        self, owner: str, session_id: str, cancel: Cancel, *kind: str
    ) -> AbstractContextManager[None]:
        """Held while a session is created or removed, which may wait for the disk."""
        with self._lock:
            lock = self._turns.setdefault((owner, session_id, *kind), threading.Lock())
        return holding(lock, cancel)

    def _make(self, spec: SessionSpec, cancel: Cancel, is_adopted: bool = False) -> LiveSession:
        """It counts against the limit while it is being stored."""
        with self._lock:
            if not is_adopted and self.is_elsewhere(spec.id, False):
                raise moved_session(spec.id)
            if len(self._sessions) + self._being_created >= self._limits.sessions:
                raise ResourceExhausted(
                    f"the server has its limit of {self._limits.sessions} sessions; "
                    "delete some, or give them a ttl"
                )
            self._being_created += 1
        try:
            if spec.durable and self._commons.store:
                self._commons.store.create(spec, cancel)
            return self._add(spec)
        finally:
            with self._lock:
                self._being_created -= 1

    def _add(self, spec: SessionSpec) -> LiveSession:
        session = LiveSession(spec, self._commons, self._accounts[spec.owner])
        if spec.durable:
            run, state = functools.partial(transact, session), session.state
            session.durable_writers = Batcher(run, self._committers, lambda: state.has_writer)
        with self._lock:
            self._sessions[spec.owner, spec.id] = session
        return session

    def _remove(self, session: LiveSession, cancel: Cancel) -> None:
        if session.store:
            session.store.delete(session.spec, cancel)
        with self._lock:
            del self._sessions[session.spec.owner, session.spec.id]
        session.close()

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
