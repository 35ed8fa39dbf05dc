"""The replies that are kept for retries, within a share of the memory limit."""

import itertools
import threading
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence

from kernelwire.errors import ResourceExhausted, show_bytes, show_name
from kernelwire_server.devices.cpu import Cpu
from kernelwire_server.sessions.records import ENTRY_BYTES, Receipt, SessionSpec
from kernelwire_server.sessions.store import Store

REPLY_BYTES = 1 << 20
"""A larger reply is never kept."""
_SMALL_REPLY_BYTES = 256

# Shares of the memory limit: for replies that take more than their receipt's own entry, for the
# entries of sessions with many, and for all entries.
_REPLIES_SHARE, _CROWDED_SHARE, _ENTRIES_SHARE = 1 / 16, 1 / 4, 1 / 2
# The SDK leaves one for each write in flight.
_MANY = 256


class Receipts:
    """Those of all sessions. A receipt may lose its reply, but never goes before its time."""

    def __init__(self, cpu: Cpu, store: Store | None, seconds: float) -> None:
        self._cpu = cpu
        self._store = store
        self._seconds = seconds
        self._lock = threading.Lock()
        self._sessions: dict[SessionSpec, OrderedDict[str, Receipt]] = {}
        self._count = 0
        self._replies: OrderedDict[tuple[SessionSpec, str], int] = OrderedDict()
        """The size of each large reply, oldest first."""
        self._reply_bytes = 0

    def get(self, session: SessionSpec, request_id: str) -> Receipt | None:
        receipts = self._sessions.get(session)
        return receipts.get(request_id) if receipts else None

    def check_room(self, session: SessionSpec) -> None:
        """To forget a receipt early could apply a write twice, so the new write is refused."""
        count = len(self._sessions.get(session, ()))
        room = self._cpu.memory_limit * (_ENTRIES_SHARE if count < _MANY else _CROWDED_SHARE)
        if self._count * ENTRY_BYTES >= room:
            raise ResourceExhausted(
                f"request ids take their limit of {show_bytes(room)}, and session "
                f"{show_name(session.id)} has {count} of them; list finished ones in `settled`, "
                f"wait up to {self._seconds:g} seconds, or raise --memory-limit"
            )

    def add(self, session: SessionSpec, receipts: Iterable[tuple[str, Receipt]]) -> None:
        for request_id, receipt in receipts:
            with self._lock:
                self._sessions.setdefault(session, OrderedDict())[request_id] = receipt
                self._count += 1
                if nbytes := reply_bytes([len(data) for _, data in receipt.outputs or ()]):
                    self._keep_reply((session, request_id), nbytes)

    def forget(self, session: SessionSpec, request_ids: Iterable[str]) -> None:
        for request_id in request_ids:
            if (receipt := self._remove(session, request_id)) and self._store and session.durable:
                self._store.forget_later(session, request_id, receipt)

    def close(self, session: SessionSpec) -> None:
        for request_id in list(self._sessions.get(session, ())):
            self._remove(session, request_id)

    def sweep(self, now: float) -> None:
        for session in list(self._sessions):
            with self._lock:
                expired = _written_before(self._sessions.get(session, {}), now - self._seconds)
            self.forget(session, expired)

    def _remove(self, session: SessionSpec, request_id: str) -> Receipt | None:
        with self._lock:
            receipts = self._sessions.get(session)
            if not (receipts and (receipt := receipts.pop(request_id, None))):
                return None
            if not receipts:
                del self._sessions[session]
            self._count -= 1
            self._reply_bytes -= self._replies.pop((session, request_id), 0)
            return receipt

    def _keep_reply(self, key: tuple[SessionSpec, str], nbytes: int) -> None:
        """Older replies give way, since a retry comes soon or never."""
        room = max(self._cpu.memory_limit * _REPLIES_SHARE, nbytes)
        while self._reply_bytes + nbytes > room:
            oldest, size = self._replies.popitem(last=False)
            self._reply_bytes -= size
            self._drop_reply(*oldest)
        self._replies[key] = nbytes
        self._reply_bytes += nbytes

    def _drop_reply(self, session: SessionSpec, request_id: str) -> None:
        receipts = self._sessions[session]
        receipt = receipts[request_id]
        receipts[request_id] = receipt._replace(outputs=None, reply_charges=())
        if self._store and session.durable:
            self._store.drop_reply_later(session, request_id, receipt)


def reply_bytes(sizes: Sequence[int]) -> int:
    """What outputs of these sizes take beyond a receipt's entry, which has room for an index."""
    fits = len(sizes) <= 1 and sum(sizes) <= _SMALL_REPLY_BYTES
    return 0 if fits else sum(sizes) + ENTRY_BYTES * len(sizes)


def _written_before(receipts: Mapping[str, Receipt], moment: float) -> list[str]:
    old = itertools.takewhile(lambda item: item[1].written_at < moment, receipts.items())
    return [request_id for request_id, _ in old]
