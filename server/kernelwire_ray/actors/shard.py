"""A shard: an ordinary server in an actor, which answers only for its own sessions."""

import contextlib
import secrets
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import ray

from kernelwire.errors import (
    DataLoss,
    Error,
    FailedPrecondition,
    NotFound,
    ResourceExhausted,
    Unavailable,
    show_name,
)
from kernelwire.transport.endpoint import Endpoint
from kernelwire_ray.actors import names, state
from kernelwire_ray.actors.state import Move, Plan, State
from kernelwire_ray.directory import ShardDirectory, ShardMap
from kernelwire_ray.hashing import home_of
from kernelwire_ray.tables.keyed_moves import send_rows
from kernelwire_ray.tables.layout import Layout
from kernelwire_ray.tables.parts import Parts
from kernelwire_server.config import Config
from kernelwire_server.limits import default_memory_limit
from kernelwire_server.server import Server
from kernelwire_server.service import moves
from kernelwire_server.sessions.registry import SessionKey, Sessions
from kernelwire_server.sessions.store.database import FILE_NAME
from kernelwire_server.transport.rpc.access import DEFAULT_OWNER

_BATCH_BYTES, _BATCH_PIECES = 4 << 20, 1000
_RESERVE_PIECES, _PIECES_IN_MEMORY = 8, 512


class Status(NamedTuple):
    node: str
    address: str
    plan: Plan


class Shard:
    """It serves nothing until it has found its folder, or the coordinator has it make one."""

    def __init__(self, cluster: str, number: int, flags: dict[str, Any], neighbours: int) -> None:
        """`neighbours` share its machine, itself included."""
        self._cluster, self._number = cluster, number
        self._label = names.shard_label(cluster, number)
        folder = flags.get("state_dir")
        self._folder = state.folder_of(folder, cluster, number) if folder else None
        memory = flags.get("memory_limit") or default_memory_limit() // neighbours
        self._flags: dict[str, Any] = flags | {"state_dir": self._folder, "memory_limit": memory}
        self._lock, self._receiving = threading.RLock(), threading.Lock()
        self._server: Server | None = None
        self._state: State
        self._awaited: set[str] | None = None
        """The sessions that belong here and are still elsewhere. None if any may be."""
        self._reserve: list[object] = []
        self._departure: tuple[Move, moves.Departure] | None = None
        self._cancellations = 0
        with contextlib.suppress(Error):  # `status` will say so.
            self.status()

    def status(self) -> Status | None:
        """None if it has no state."""
        if not self._server and self._folder:
            with self._lock:
                self._open(self._folder)
        if not (server := self._server):
            return None
        return Status(ray.get_runtime_context().get_node_id(), server.address, self._state.plan)

    def create(self, plan: Plan) -> None:
        """Start empty, unless it has state."""
        with self._lock:
            if not self.status():
                self._serve(State(plan))
                self._remember(self._state)

    def follow(self, plan: Plan) -> None:
        with self._lock:
            self.keep_reserve()
            if plan.epoch > (old := self._state.plan).epoch:
                self._awaited = None
                # Every move is settled before a resize goes on, and a session may then come back.
                goes_on = (plan.shards, plan.stage) != (old.shards, old.stage)
                self._remember(State(plan) if goes_on else self._state._replace(plan=plan))

    def keep_reserve(self) -> None:
        """Memory that callers can't fill, so that a full shard can still give rows away."""
        cpu = self._running().devices.cpu
        with self._lock, contextlib.suppress(ResourceExhausted):
            while len(self._reserve) < _RESERVE_PIECES:
                self._reserve.append(cpu.reserve(cpu.memory_limit // _PIECES_IN_MEMORY))

    def free_reserve(self) -> None:
        self._reserve.clear()

    def session_ids(self) -> list[str]:
        sessions = self._sessions
        if self._state.plan.stage == "sessions" and self._awaited is None:
            sessions.wait_for_creations()
        return [each.spec.id for each in sessions.listed()]

    def has(self, session_id: str) -> bool:
        is_held = SessionKey(DEFAULT_OWNER, session_id) in self._sessions
        return is_held and not self._is_elsewhere(session_id, True)

    def expect(self, session_ids: list[str]) -> None:
        self._awaited = set(session_ids)

    def begin_departure(self, move: Move) -> bool:
        """False if the session is gone."""
        key, cancellations = SessionKey(DEFAULT_OWNER, move.session_id), self._cancellations
        try:
            departure = moves.Departure(self._running().service, key)
        except NotFound:
            return False
        with self._lock:
            if self._departure or cancellations != self._cancellations:  # While it waited.
                departure.cancel()
                raise Unavailable("the move was cancelled")
            self._departure = move, departure
        return True

    def next_pieces(self, move: Move) -> list[Any]:
        pieces, nbytes = [], 0
        with self._lock:
            for piece in self._departing(move).pieces:
                pieces.append(piece)
                nbytes += getattr(piece, "nbytes", 0)
                if nbytes >= _BATCH_BYTES or len(pieces) == _BATCH_PIECES:
                    break
        return pieces

    def complete_departure(self, move: Move) -> None:
        """This is the moment at which the session has moved."""
        with self._lock:
            departure = self._departing(move)
            self._remember(self._state._replace(left=move))
            departure.complete()
            self._departure = None

    def cancel_departure(self) -> Move | None:
        """Gives the last one that was completed."""
        with self._lock:
            self._running()
            self._cancellations += 1
            if self._departure and self._departure[0] == self._state.left:  # The disk had failed.
                self.complete_departure(self._departure[0])
            elif self._departure:
                self._departure[1].cancel()
            self._departure = None
            return self._state.left

    def receive(self, move: Move, source: Any) -> None:
        """Copy the session from the source's actor. Callers are kept off it until `settle`."""

        def pieces() -> Iterator[Any]:
            while batch := names.result(source.next_pieces.remote(move)):
                yield from batch

        service = self._running().service
        with self._receiving:
            if self._state.arriving or self._sessions.get(DEFAULT_OWNER, move.session_id):
                raise Unavailable("an earlier move has yet to be settled")
            first = next(stream := pieces())  # So a move that was cancelled leaves no trace.
            with self._lock:
                self._remember(self._state._replace(arriving=move))
            moves.receive(service, first, stream)

    def settle(self, completed: list[Move | None]) -> None:
        """Keep the copy that it has received if its move is one of these. Otherwise discard it."""
        self._running()
        with self._receiving, self._lock:
            if move := self._state.arriving:
                if move not in completed:
                    self._sessions.discard(DEFAULT_OWNER, move.session_id)
                self._remember(self._state._replace(arriving=None))
                if move in completed:
                    self.await_no_more(move.session_id)

    def await_no_more(self, session_id: str) -> None:
        if self._awaited:
            self._awaited.discard(session_id)

    def send_rows(self, layout: Layout, shard_map: ShardMap) -> None:
        """Those of a locked keyed table that the layout has on other shards."""
        self._running()
        directory = ShardDirectory(self._cluster, shard_map, lambda *_: (shard_map, 0), "")
        directory.restart_seconds = 0  # Only the coordinator can find a shard again.
        with contextlib.closing(Endpoint(directory, self._state.plan.token)) as endpoint:
            send_rows(Parts(endpoint, layout), self._number, self._using_reserve)

    def stop(self) -> None:
        with self._lock:
            if self._server:
                self.cancel_departure()
                self._server.stop()

    def retire(self) -> None:
        """Stop, and delete its folder."""
        with self._lock:
            if self.status() and (held := self.session_ids()):
                raise FailedPrecondition(
                    f"{self._label} is to leave, and still has {show_name(held[0])}"
                )
            self._close()
            if self._folder:
                state.remove(self._folder)

    def set_folder_aside(self) -> None:
        """Whatever is there, damaged or out of date, is the user's to delete."""
        with self._lock:
            self._close()
            if self._folder and self._folder.exists():
                self._folder.rename(f"{self._folder}.replaced-{secrets.token_hex(4)}")

    @property
    def _sessions(self) -> Sessions:
        return self._running().service.sessions

    def _running(self) -> Server:
        if not self._server:
            raise Unavailable("it has just restarted")
        return self._server

    def _open(self, folder: Path) -> None:
        try:
            if not self._server and (stored := state.read(folder)):
                if not (folder / FILE_NAME).exists():
                    raise DataLoss(f"{folder / FILE_NAME} is missing")
                self._serve(stored)
        except DataLoss as error:
            raise error.reworded(f"{self._label} can't start: {error}") from None

    def _serve(self, stored: State) -> None:
        self._state, host = stored, ray.util.get_node_ip_address()
        listen = f"[{host}]:0" if ":" in host else f"{host}:0"
        try:
            config = Config(listen, token=stored.plan.token, **self._flags)
            server = Server(config, owns_process=True, is_elsewhere=self._is_elsewhere)
        except OSError as error:
            raise FailedPrecondition(f"{self._label} can't start on {host}: {error}") from None
        if stored.left:
            server.service.sessions.discard(DEFAULT_OWNER, stored.left.session_id)
        self._server = server
        self.keep_reserve()

    def _close(self) -> None:
        self.stop()
        self._server, self._reserve = None, []

    def _remember(self, new: State) -> None:
        if self._folder:
            state.write(self._folder, new)
        self._state = new

    @contextlib.contextmanager
    def _using_reserve(self, session_id: str) -> Iterator[None]:
        self.free_reserve()
        try:
            yield
        finally:
            self.keep_reserve()

    def _departing(self, move: Move) -> moves.Departure:
        if not (self._departure and self._departure[0] == move):
            raise Unavailable("the move was cancelled")
        return self._departure[1]

    def _is_elsewhere(self, session_id: str, is_held: bool) -> bool:
        plan, arriving, left = self._state
        if is_held:
            return any(move and move.session_id == session_id for move in (arriving, left))
        if home_of(session_id, plan.shards) != self._number:
            return True
        awaited = self._awaited
        return plan.stage == "sessions" and (awaited is None or session_id in awaited)
