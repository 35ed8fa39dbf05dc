"""Lets one caller send a function's constants, while the others that need them wait."""

import math
import threading
import time
from collections.abc import Collection
from dataclasses import dataclass

from kernelwire_server.devices.device import raise_if_stopped
from kernelwire_server.service.admission import Caller
from kernelwire_server.sessions.locks import POLL_SECONDS

# A caller that has not begun by then loses its turn. Once it has, `--stall-timeout` applies.
_BEGIN_SECONDS = 3


@dataclass
class _Turn:
    digests: set[bytes]
    ends_at: float


class Uploads:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._turns: dict[Caller, _Turn] = {}

    def take_turn(self, caller: Caller, digests: Collection[bytes]) -> bool:
        """True if the caller is to send them. Otherwise it has waited for another: look again."""
        with self._changed:
            self.end(caller)  # So that no two wait for each other.
            if not self._is_taken(caller.owner, digests):
                self._turns[caller] = _Turn(set(digests), time.monotonic() + _BEGIN_SECONDS)
                return True
            while self._is_taken(caller.owner, digests):
                self._changed.wait(POLL_SECONDS)
                raise_if_stopped(caller.cancel)
            return False

    def begin(self, caller: Caller) -> None:
        if turn := self._turns.get(caller):
            turn.ends_at = math.inf

    def end(self, caller: Caller) -> None:
        with self._changed:
            if self._turns.pop(caller, None):
                self._changed.notify_all()

    def _is_taken(self, owner: str, digests: Collection[bytes]) -> bool:
        now = time.monotonic()
        for caller, turn in list(self._turns.items()):
            if caller.closed or turn.ends_at < now:
                del self._turns[caller]
            elif caller.owner == owner and not turn.digests.isdisjoint(digests):
                return True
        return False
