"""Calls a cluster's coordinator, from any process.

Ray doesn't work in a forked child, and to connect would disturb a process that has no use for it.
Those ask through a helper process, which runs `_help`.
"""

import contextlib
import functools
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import ray

from kernelwire.errors import DeadlineExceeded, Error, FailedPrecondition, Unavailable, show_name
from kernelwire_ray.actors import names
from kernelwire_ray.directory import ShardMap

# The coordinator keeps to the timeout, and its error says more than ours would.
_SLACK_SECONDS = 2
_CONNECT_SECONDS = 30


class CoordinatorClient(NamedTuple):
    cluster: str
    ray_address: str

    def ask(self, method: str, *arguments: Any, timeout: float | None = None) -> Any:
        seconds = None if timeout is None else timeout + _SLACK_SECONDS
        if not names.this_node():
            ask = functools.partial(self.ask, method, *arguments, timeout=timeout)
            return _helper_for(self.ray_address).run(ask, seconds)
        if coordinator := names.find(self.cluster):
            try:
                return names.result(getattr(coordinator, method).remote(*arguments), seconds)
            except Unavailable:
                if names.find(self.cluster):
                    raise
        raise FailedPrecondition(f"cluster {show_name(self.cluster)} has been stopped")

    def locate(
        self, session_id: str, preferred: int, timeout: float | None
    ) -> tuple[ShardMap, int]:
        found: tuple[ShardMap, int] = self.ask(
            "locate", session_id, preferred, timeout, timeout=timeout
        )
        return found

    def stop(self) -> None:
        if not names.this_node():
            _helper_for(self.ray_address).run(self.stop, None)
        elif coordinator := names.find(self.cluster):
            try:
                names.result(coordinator.stop.remote())
            except Unavailable:
                if names.find(self.cluster) == coordinator:  # Otherwise another stop came first.
                    raise
            names.kill(self.cluster, coordinator)


class _Helper:
    """A process that ends when this one does. Each request passes it a connection of its own."""

    def __init__(self, ray_address: str) -> None:
        self._ray_address = ray_address
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._socket: socket.socket

    def run(self, request: Callable[[], Any], seconds: float | None) -> Any:
        ours, theirs = multiprocessing.Pipe()
        try:
            with ours:
                with theirs:
                    socket.send_fds(self._started(), [b"."], [theirs.fileno()])
                ours.send(request)
                if not ours.poll(seconds):
                    raise DeadlineExceeded("the deadline passed before Ray answered")
                outcome = ours.recv()
        except (OSError, EOFError):
            raise Unavailable(f"Ray can't be reached at {self._ray_address}") from None
        if isinstance(outcome, Error):
            raise outcome
        return outcome

    def _started(self) -> socket.socket:
        with self._lock:
            if not self._process or self._process.poll() is not None:
                script = f"import {__name__} as helper; helper._help({self._ray_address!r})"
                self._socket, theirs = socket.socketpair()
                with theirs:  # In a session of its own, it gets no Ctrl-C.
                    self._process = subprocess.Popen(
                        [sys.executable, "-c", script],
                        stdin=theirs.fileno(),
                        stdout=subprocess.DEVNULL,
                        start_new_session=True,
                    )
            return self._socket


_helpers: dict[str, _Helper] = {}


def _helper_for(ray_address: str) -> _Helper:
    return _helpers.setdefault(ray_address, _Helper(ray_address))


def _help(ray_address: str) -> None:
    signal.alarm(_CONNECT_SECONDS)  # Ray would try for many minutes. This ends the process.
    ray.init(ray_address, logging_level="ERROR", log_to_driver=False)
    signal.alarm(0)
    parent = socket.socket(fileno=0)
    while passed := socket.recv_fds(parent, 1, 1)[1]:
        threading.Thread(target=_answer, args=[Connection(passed[0])], daemon=True).start()


def _answer(connection: Connection) -> None:
    with connection, contextlib.suppress(OSError, EOFError):  # Its caller has given up.
        try:
            connection.send(connection.recv()())
        except Error as error:
            connection.send(error)


os.register_at_fork(after_in_child=_helpers.clear)
