"""When a client asks its server for shared memory."""

import math
import os
import threading
import time
from collections.abc import Callable
from typing import TypeAlias

from kernelwire.inputs.arguments import switch_or_path
from kernelwire.process import threads
from kernelwire.process.retry_policy import RetryPolicy
from kernelwire.transport.same_host.arena import Arena
from kernelwire.v1.server_pb2 import OpenSharedMemoryRequest, OpenSharedMemoryResponse

SharedMemoryOption: TypeAlias = bool | str | os.PathLike[str]

# Most who can't reach the socket are on another host, and never will.
_UNREACHABLE_SECONDS = 60


class Attachment:
    """Asks at the first call, and again after an arena is lost or the server was away."""

    def __init__(
        self, ask: Callable[..., OpenSharedMemoryResponse], option: SharedMemoryOption
    ) -> None:
        self._ask = ask
        self._option = switch_or_path(option)
        self._arena: Arena | None = None
        self._ask_at = 0.0
        self._attaching = threading.Lock()

    @property
    def current(self) -> Arena | None:
        arena = self._arena
        return None if arena is None or arena.closed else arena

    def arena(self, policy: RetryPolicy) -> Arena | None:
        if threads.alone():
            return None
        if self._due() and self._attaching.acquire(timeout=policy.lock_timeout()):
            try:
                if self._due():
                    self._attach(policy)
            finally:
                self._attaching.release()
        return self.current

    def doubt(self) -> None:
        """A call failed, perhaps because the server was started again."""
        self._ask_at = 0
        if self._arena:
            self._arena.close_if_dropped()

    def close(self) -> None:
        if self._arena:
            self._arena.close()

    def _due(self) -> bool:
        return bool(self._option) and not self.current and time.monotonic() >= self._ask_at

    def _attach(self, policy: RetryPolicy) -> None:
        offer = self._ask(OpenSharedMemoryRequest(), timeout=policy.remaining())
        if not offer.arena:
            self._ask_at = math.inf
            return
        socket = self._option if isinstance(self._option, str) else offer.socket
        try:
            self._arena = Arena.attach(socket, offer, policy.remaining())
        except (OSError, AttributeError):  # Windows has no such sockets.
            if policy.remaining() != 0:
                self._ask_at = time.monotonic() + _UNREACHABLE_SECONDS
