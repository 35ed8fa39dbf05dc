"""Keeps a replica from answering for a session that lives on another.

The proxy names the place that it meant, as "kernelwire-1/3": replica 1 of 3. A replica keeps its
place in its state folder. But a new replica can't tell a first deployment from one whose sessions
lie elsewhere. So the proxy's health checks ask each replica, and pass on a bit for each answer:

- `agreed`: the place suits what that replica holds. None takes a place until all have agreed.
- `settled`: that place is stored. No other server may then take it. Once all are stored, each
  replica says so of all of them, so that a proxy that starts later knows it too.
"""

import contextlib
import re
import threading
import uuid
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from kernelwire import files, wire
from kernelwire.errors import (
    DataLoss,
    Error,
    FailedPrecondition,
    InvalidArgument,
    Unavailable,
    show_name,
)
from kernelwire_server.sessions.registry import SessionKey, Sessions

PLACE_HEADER = "kernelwire-place"
_AGREED_HEADER, _SETTLED_HEADER = "kernelwire-agreed", "kernelwire-settled"
_FILE_NAME, _ALL_SETTLED = "place", ", all settled"
# The proxy's integers have 64 bits and a sign.
_MOST_REPLICAS = 63


class Place(NamedTuple):
    number: int
    replicas: int

    @classmethod
    def parse(cls, text: str) -> "Place":
        found = re.search(r"(?<!\d)(\d{1,2})/(\d{1,2})$", text.strip(), re.ASCII)
        if not (found and int(found[1]) < int(found[2]) <= _MOST_REPLICAS):
            raise InvalidArgument(
                f"{PLACE_HEADER} must end in a replica's number and their count, such as 1/3; "
                f"there can be up to {_MOST_REPLICAS}"
            )
        return cls(int(found[1]), int(found[2]))

    def __str__(self) -> str:
        return f"replica {self.number} of {self.replicas}"

    @property
    def all_bits(self) -> int:
        return (1 << self.replicas) - 1

    def has(self, session_id: str) -> bool:
        return zlib.crc32(wire.session_header(session_id).encode()) % self.replicas == self.number

    def id_here(self, session_id: str, may_change: bool) -> str:
        """The same for the same id, so that a retry finds its session."""
        while not self.has(session_id):
            if not may_change:
                raise FailedPrecondition(
                    f"the proxy routes the id {show_name(session_id)} to another replica than "
                    f"{self}, which has the session; leave the id out, or dump and restore"
                )
            session_id = uuid.uuid5(uuid.NAMESPACE_OID, session_id).hex
        return session_id


class Placement:
    def __init__(self, sessions: Sessions, state_dir: Path | None) -> None:
        self._sessions = sessions
        self._path = state_dir and state_dir / _FILE_NAME
        self._lock = threading.Lock()
        self._place: Place | None = None
        self._all_settled = False
        if self._path and self._path.exists():
            text, marked, _ = self._path.read_text(errors="replace").partition(_ALL_SETTLED)
            try:
                self._place, self._all_settled = Place.parse(text), bool(marked)
            except InvalidArgument:
                raise DataLoss(f"{self._path} is damaged; delete it") from None

    def answer(self, headers: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
        """The headers for a health check that names a place."""
        try:
            place = Place.parse(headers[PLACE_HEADER])
        except InvalidArgument:
            return ()
        if self._place is None or self._place == place:  # Only a call moves it to another.
            self._try_to_take(place, headers)
        is_own, bit = place == self._place, 1 << place.number
        agreed = bit * (is_own or not self._objection(place))
        settled = (place.all_bits if self._all_settled else bit) if is_own and self._path else 0
        return (_AGREED_HEADER, str(agreed)), (_SETTLED_HEADER, str(settled))

    def check(self, headers: Mapping[str, str], key: SessionKey) -> None:
        """Refuse a call on this session, unless it is here or would belong here."""
        place = Place.parse(headers[PLACE_HEADER])
        error = self._try_to_take(place, headers)
        if error and (self._is_another(place) or key not in self._sessions):
            raise error

    def check_listing(self, headers: Mapping[str, str]) -> None:
        """Refuse to list this server's sessions as another's."""
        if error := self._mistaken(Place.parse(headers[PLACE_HEADER]), headers):
            raise error

    def _try_to_take(self, place: Place, headers: Mapping[str, str]) -> Error | None:
        """Gives the reason why this server doesn't have the place, if it doesn't."""
        all_settled = _bits(headers, _SETTLED_HEADER) == place.all_bits
        if place == self._place and all_settled <= self._all_settled:
            return None
        with self._lock:
            if place != self._place:
                error = self._mistaken(place, headers) or self._objection(place)
                if error := error or _unagreed(place, headers):
                    return error
            self._store(place, all_settled or (place == self._place and self._all_settled))
        return None

    def _is_another(self, place: Place) -> bool:
        return self._place is not None and self._place.replicas == place.replicas

    def _mistaken(self, place: Place, headers: Mapping[str, str]) -> Error | None:
        """If the proxy has reached the wrong server."""
        own = self._place
        if place == own:
            return None
        if self._is_another(place):
            return Unavailable(f"the proxy meant {place} and reached {own}; its DNS may be stale")
        if not _bits(headers, _SETTLED_HEADER) >> place.number & 1:
            return None
        # One that was restored from a backup has lost its place, but has the sessions to prove it.
        if any(each.spec.durable and place.has(each.spec.id) for each in self._sessions.listed()):
            return None
        return Unavailable(
            f"another server has been {place}, so the proxy's DNS may be stale. If that one's "
            f"volume is gone for good, write {place.number}/{place.replicas} to the file "
            f"'{_FILE_NAME}' in this one's state folder, and restart it"
        )

    def _objection(self, place: Place) -> Error | None:
        """To a place that is not its present one."""
        own = self._place
        if own and place.replicas <= own.replicas:
            return _moved(f"this was {own}, and the proxy takes it for {place}")
        # Without a place, it has had no proxied call since it started.
        ids = [each.spec.id for each in self._sessions.listed() if own or each.spec.durable]
        if strays := sum(not place.has(each) for each in ids):
            return _moved(f"{strays} sessions here don't belong on {place}")
        return None

    def _store(self, place: Place, all_settled: bool) -> None:
        if self._path:
            text = f"{place.number}/{place.replicas}{_ALL_SETTLED * all_settled}\n"
            # On a full disk it must still serve the calls that would make room.
            with contextlib.suppress(OSError), files.replacing(self._path) as partial:
                partial.write_text(text)
        self._place, self._all_settled = place, all_settled


def _bits(headers: Mapping[str, str], name: str) -> int:
    return int(text) if re.fullmatch(r"[0-9]{1,19}", text := headers.get(name, "")) else 0


def _unagreed(place: Place, headers: Mapping[str, str]) -> Error | None:
    agreed = _bits(headers, _AGREED_HEADER)
    if silent := [str(n) for n in range(place.replicas) if not agreed >> n & 1]:
        return Unavailable(
            f"the session may be on replica {' or '.join(silent)}, which is down or holds "
            f"sessions from before there were {place.replicas} session replicas; see "
            '"Changing the session replicas" in docs/deployment.md'
        )
    return None


def _moved(evidence: str) -> FailedPrecondition:
    return FailedPrecondition(
        f"the session may be on another replica, since their number has changed: {evidence}; see "
        '"Changing the session replicas" in docs/deployment.md'
    )
