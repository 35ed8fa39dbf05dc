"""Which server has a session. A plain client has one server, and `kernelwire_ray` has shards."""

from collections.abc import Collection
from typing import Protocol

from kernelwire.transport.rpc.channel import checked_address


class Directory(Protocol):
    """It can be pickled. The session id "" stands for a call without a session."""

    restart_seconds: float
    """Without a timeout, how long a call waits for a server to come back."""

    def address_of(self, session_id: str) -> str:
        """As far as it knows. It never waits."""

    def addresses(self) -> Collection[str]:
        """Likewise, of every server."""

    def look_up(self, session_id: str, timeout: float | None) -> None:
        """Find out where the session is now."""

    def server_of(self, session_id: str) -> str:
        """As an error names it."""


class OneServer:
    restart_seconds = 10.0

    def __init__(self, address: str) -> None:
        self._address = checked_address(address)

    def address_of(self, session_id: str) -> str:
        return self._address

    def addresses(self) -> Collection[str]:
        return (self._address,)

    def look_up(self, session_id: str, timeout: float | None) -> None:
        """Its sessions stay where they are."""

    def server_of(self, session_id: str) -> str:
        return f"the server at {self._address}"
