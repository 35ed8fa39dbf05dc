"""Keeps a replica from answering for a session that lives on another.

The proxy names the place that it meant, as "kernelwire-1/3": replica 1 of 3. A replica takes its
place at the first such call, and keeps it in its state folder. But a new replica can't tell a first
deployment from one whose sessions lie elsewhere. So the proxy's health checks also ask each replica
whether the place suits what it holds, and the proxy passes their answers on, a bit for each.
"""

import contextlib
import re
import threading
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from kernelwire import files, wire
from kernelwire.errors import DataLoss, Error, FailedPrecondition, InvalidArgument, Unavailable
from kernelwire_server.sessions.registry import SessionKey, Sessions

PLACE_HEADER = "kernelwire-place"
_AGREED_HEADER, _SETTLED_HEADER = "kernelwire-agreed", "kernelwire-settled"
_FILE_NAME = "place"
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

    def has(self, session_id: str) -> bool:
        return zlib.crc32(wire.session_header(session_id).encode()) % self.replicas == self.number


class Placement:
    def __init__(self, sessions: Sessions, state_dir: Path | None) -> None:
        self._sessions = sessions
        self._path = state_dir and state_dir / _FILE_NAME
        self._lock = threading.Lock()
        self._place: Place | None = None
        if self._path and self._path.exists():
            try:
                self._place = Place.parse(self._path.read_text(errors="replace"))
            except InvalidArgument:
                raise DataLoss(f"{self._path} is damaged; delete it") from None

    def answer(self, text: str) -> tuple[tuple[str, str], ...]:
        """The headers for a health check that names a place. It changes nothing."""
        try:
            place = Place.parse(text)
        except InvalidArgument:
            return ()
        is_own, bit = place == self._place, 1 << place.number
        agrees, settled = is_own or not self._objection(place), is_own and self._path is not None
        return (_AGREED_HEADER, str(bit * agrees)), (_SETTLED_HEADER, str(bit * settled))

    def check(self, headers: Mapping[str, str], key: SessionKey) -> None:
        """Refuse a call on this session, unless it is here or would belong here."""
        place = Place.parse(headers[PLACE_HEADER])
        if place == self._place:
            return
        with self._lock:
            if place == self._place:
                return
            error = self._objection(place) or self._doubt(place, headers)
            if error is None:
                self._take(place)
            elif self._is_another(place) or key not in self._sessions:
                raise error

    def _is_another(self, place: Place) -> bool:
        return self._place is not None and self._place.replicas == place.replicas

    def _objection(self, place: Place) -> Error | None:
        """To a place that is not its present one."""
        own = self._place
        if self._is_another(place):
            return Unavailable(f"the proxy meant {place} and reached {own}; its DNS may be stale")
        if own and place.replicas < own.replicas:
            return _moved(f"this was {own}, and the proxy takes it for {place}")
        # Without a place, it has had no proxied call since it started.
        ids = [each.spec.id for each in self._sessions.listed() if own or each.spec.durable]
        if strays := sum(not place.has(each) for each in ids):
            return _moved(f"{strays} sessions here don't belong on {place}")
        return None

    def _doubt(self, place: Place, headers: Mapping[str, str]) -> Error | None:
        agreed, settled = (
            _bits(headers.get(name, "")) for name in (_AGREED_HEADER, _SETTLED_HEADER)
        )
        if settled >> place.number & 1:
            return Unavailable(
                f"the proxy has known another server as {place}; its DNS may be stale. If that "
                "one's volume is gone for good, restart the proxies"
            )
        if silent := [str(n) for n in range(place.replicas) if not agreed >> n & 1]:
            return Unavailable(
                f"the session may be on replica {' or '.join(silent)}, which is down or holds "
                f"sessions from before there were {place.replicas} session replicas; see "
                '"Changing the session replicas" in docs/deployment.md'
            )
        return None

    def _take(self, place: Place) -> None:
        if self._path:
            # On a full disk it must still serve the calls that would make room.
            with contextlib.suppress(OSError), files.replacing(self._path) as partial:
                partial.write_text(f"{place.number}/{place.replicas}\n")
        self._place = place


def _bits(text: str) -> int:
    return int(text) if re.fullmatch(r"[0-9]{1,19}", text) else 0


def _moved(evidence: str) -> FailedPrecondition:
    return FailedPrecondition(
        f"the session may be on another replica, since their number has changed: {evidence}; see "
        '"Changing the session replicas" in docs/deployment.md'
    )
