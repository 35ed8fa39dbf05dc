"""Calls a cluster's coordinator, from any process.

Ray doesn't work in a forked child, and to connect would disturb a process that has no use for it.
Those ask through a helper process, which runs `_help`.
"""

import functools
import os
import pickle
import subprocess
import sys
import time
from typing import IO, Any, NamedTuple

import ray

from kernelwire.errors import Error, FailedPrecondition, Unavailable, show_name
from kernelwire.process import threads
from kernelwire_ray.actors import names
from kernelwire_ray.directory import ShardMap

# The coordinator keeps to the timeout, and its error says more than ours would.
_SLACK_SECONDS = 2


class CoordinatorClient(NamedTuple):
    cluster: str
    ray_address: str

    def ask(self, method: str, *arguments: Any, timeout: float | None = None) -> Any:
        seconds = None if timeout is None else timeout + _SLACK_SECONDS
        if not names.this_node():
            ask = functools.partial(_through_helper, self, method, arguments, timeout)
            return threads.bounded(ask, seconds and time.monotonic() + seconds)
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


_idle_helpers: dict[str, list["subprocess.Popen[bytes]"]] = {}
"""By Ray's address. Each ends when this process does."""


def _through_helper(client: CoordinatorClient, *call: Any) -> Any:
    idle = _idle_helpers.setdefault(client.ray_address, [])
    try:
        helper = idle.pop()
    except IndexError:
        script = f"import {__name__} as helper; helper._help({client.ray_address!r})"
        pipe = subprocess.PIPE
        # In a session of its own, it gets no Ctrl-C.
        helper = subprocess.Popen(
            [sys.executable, "-c", script], stdin=pipe, stdout=pipe, start_new_session=True
        )
    assert helper.stdin and helper.stdout
    try:
        _send(helper.stdin, (client, *call))
        outcome = pickle.load(helper.stdout)
    except BaseException as error:
        helper.kill()
        helper.wait()
        if isinstance(error, OSError | EOFError):
            raise Unavailable(f"Ray can't be reached at {client.ray_address}") from None
        raise
    idle.append(helper)
    if isinstance(outcome, Error):
        raise outcome
    return outcome


def _help(ray_address: str) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Ray prints there.
    ray.init(ray_address, logging_level="ERROR", log_to_driver=False)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        client, method, arguments, timeout = pickle.load(sys.stdin.buffer)
        try:
            _send(replies, client.ask(method, *arguments, timeout=timeout))
        except Error as error:
            _send(replies, error)


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


os.register_at_fork(after_in_child=_idle_helpers.clear)
