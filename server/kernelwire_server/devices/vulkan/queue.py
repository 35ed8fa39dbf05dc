"""The server's end of the worker process: commands gather here into batches, one per submission."""

import importlib.util
import itertools
import logging
import mmap
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent import futures
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernelwire.dtypes import UINT8
from kernelwire.errors import DataLoss, FailedPrecondition
from kernelwire_server._native import Cancel, sealed_memory
from kernelwire_server.devices.device import raise_if_stopped

log = logging.getLogger(__name__)

CHUNK = 16 << 20
"""The most bytes that one submission uploads or downloads."""

STAGING = 0
"""The number of a buffer of one chunk, which is there from the start."""

CONSTANTS = 4 << 20
"""Room in a batch for its shaders' parameters and its small uploads."""

ALIGNMENT = 256
"""Every Vulkan driver takes bindings that start at a multiple of this."""

GRID_BYTES = 2768
"""The size of `Grid` in grid.wgsl."""

MAX_COMMANDS = 2048
"""However small they are, the worker needs a few tenths of a second to encode this many."""

MAX_GROUPS = 65_535
POLL_SECONDS = 0.01
HUNG_SECONDS = 120

# The cost, in elements read or written, at which a batch is submitted: a few tenths of a second
# on a slow adapter of each type. A cancelled call leaves at most three such batches behind.
BATCH_COST = {"DiscreteGPU": 1 << 32, "CPU": 1 << 23}
OTHER_BATCH_COST = 1 << 28


class Refused(Exception):
    """The driver would not create a resource."""


class Binding(NamedTuple):
    number: int
    offset: int
    size: int


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def data_loss() -> DataLoss:
    return DataLoss("the vulkan device was lost, and its tensors with it; put them again")


class Queue:
    """Runs commands in the order that any threads record them.

    A recorded command always runs. Cancelling only stops a caller from recording or waiting, so it
    can't disturb anyone who shares its batch.
    """

    def __init__(self, number: int | None) -> None:
        """On the adapter with that number, or else on one of the fastest type."""
        if importlib.util.find_spec("wgpu") is None:
            raise FailedPrecondition(
                'the vulkan device needs wgpu on the server: pip install ".[gpu]" in its checkout'
            )
        self.submissions = 0
        self.timed = False
        """Whether submissions add their time on the device to `device_seconds`."""
        self.device_seconds = 0.0
        self._numbers = itertools.count(STAGING + 1)
        self._lock = threading.Lock()
        self._commands: list[tuple[Any, ...]] = []
        self._constants = bytearray()
        self._cost = 0
        self._ended = False
        self._courier = futures.ThreadPoolExecutor(1, thread_name_prefix="kernelwire-vulkan")
        self._last = self._courier.submit(lambda: None)

        adapter = self._start_worker(number)
        self.info: dict[str, Any] = adapter["info"]
        self.limits: dict[str, int] = adapter["limits"]
        self._batch_cost = BATCH_COST.get(self.info["adapter_type"], OTHER_BATCH_COST)

    @property
    def lost(self) -> bool:
        return self.process.poll() is not None

    def close(self) -> None:
        self._ended = True
        self.process.kill()
        self.process.wait()
        self._courier.shutdown()
        self._connection.close()

    def create(self, kind: str, *arguments: Any) -> int:
        """The number of a new buffer, texture or pipeline. Submits nothing."""
        number = next(self._numbers)
        self._post(self._ask, f"create_{kind}", number, *arguments).result()
        return number

    def release(self, numbers: list[int]) -> None:
        """Free resources, after the commands recorded so far and before any later `create`."""
        with self._lock:
            self._seal()
            self._post(self._ask, "release", numbers)

    def record(self, *command: Any) -> None:
        with self._lock:
            self._commands.append(command)

    def write_constant(self, data: bytes, target: int, offset: int, cancel: Cancel) -> None:
        """Upload a few whole words as part of the batch."""
        with self._lock:
            ahead = self._make_room(len(data), 0)
            start = self._add_constant(data)
            self._commands.append(("write_constant", start, target, offset, len(data)))
        self._wait(ahead, cancel)

    def dispatch(
        self,
        pipeline: int,
        grid: bytes,
        bindings: Sequence[Binding],
        groups: int,
        group_cost: int,
        cancel: Cancel,
    ) -> None:
        """Run `groups` workgroups, in as many ranges as the limit and cancellation need.

        `grid` lacks its first word, the number of the range's first workgroup.
        """
        step = max(1, min(MAX_GROUPS, self._batch_cost // group_cost))
        plain = [tuple(binding) for binding in bindings]
        for first in range(0, groups, step):
            raise_if_stopped(cancel)
            count = min(step, groups - first)
            with self._lock:
                ahead = self._make_room(GRID_BYTES, count * group_cost)
                start = self._add_constant(first.to_bytes(4, "little") + grid)
                self._commands.append(("dispatch", pipeline, (start, GRID_BYTES), plain, count))
            self._wait(ahead, cancel)

    def finish(self, cancel: Cancel, *last_command: Any) -> None:
        with self._lock:
            if last_command:
                self._commands.append(last_command)
            self._seal()
            last = self._last
        self._wait(last, cancel)

    def _make_room(self, nbytes: int, cost: int) -> futures.Future[None] | None:
        """Submit a full batch. The caller then waits for the one before, to stay only one ahead."""
        ahead = None
        full = len(self._commands) >= MAX_COMMANDS or len(self._constants) + nbytes > CONSTANTS
        if full or self._cost + cost > self._batch_cost:
            ahead = self._last
            self._seal()
        self._cost += cost
        return ahead

    def _add_constant(self, data: bytes) -> int:
        start = len(self._constants)
        self._constants += data.ljust(round_up(len(data), ALIGNMENT), b"\0")
        return start

    def _seal(self) -> None:
        batch = self._commands, self._constants
        if self._commands:
            self._commands, self._constants, self._cost = [], bytearray(), 0
            self._last = self._post(self._submit, *batch)

    def _wait(self, batch: futures.Future[None] | None, cancel: Cancel) -> None:
        if batch is not None:
            while not futures.wait([batch], POLL_SECONDS).done:
                raise_if_stopped(cancel)
            if batch.exception():
                raise data_loss()

    def _post(self, *job: Any) -> futures.Future[Any]:
        try:
            return self._courier.submit(*job)
        except RuntimeError:  # Closed.
            raise data_loss() from None

    def _submit(self, commands: list[tuple[Any, ...]], constants: bytearray) -> None:
        self.submissions += 1
        self.device_seconds += self._ask("submit", commands, constants, self.timed)

    def _ask(self, *request: Any) -> Any:
        try:
            self._connection.send(request)
            if not self._connection.poll(HUNG_SECONDS):
                raise TimeoutError
            refusal, result = self._connection.recv()
        except (EOFError, OSError) as error:
            self.process.kill()
            status = self.process.wait()
            if not self._ended:
                log.error("the Vulkan worker ended with status %d: %r", status, error)
            self._ended = True
            raise data_loss() from None
        if refusal is not None:
            raise Refused(refusal)
        return result

    def _start_worker(self, number: int | None) -> Any:
        ours, theirs = socket.socketpair()
        with theirs, open(sealed_memory(2 * CHUNK), "wb") as file:
            shared = np.frombuffer(mmap.mmap(file.fileno(), 2 * CHUNK), UINT8)
            self.outgoing, self.incoming = shared[:CHUNK], shared[CHUNK:]
            self._connection = Connection(ours.detach())
            # Mesa's device-selection layer looks for a display, and prints errors on a server.
            environment = {"NODEVICE_SELECT": "1", **os.environ}
            self.process = subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("worker.py"), str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=(theirs.fileno(), file.fileno()),
                env=environment | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,  # Ctrl-C is for the server, which finishes its calls first.
            )
            fd = file.fileno()
        try:
            names = self._ask("list_adapters")
            if names and number not in (None, *range(len(names))):
                self.close()
                listed = " or ".join(f"{at} for {name!r}" for at, name in enumerate(names))
                raise FailedPrecondition(f"--gpu-adapter is {number!r}; it must be {listed}")
            adapter = self._ask("open", number, fd, CONSTANTS, CHUNK, STAGING) if names else None
            problem = "found no Vulkan driver"
        except (DataLoss, Refused) as error:
            log.error("the Vulkan device did not open: %r", error)
            adapter, problem = None, "could not start (the server's log says why)"
        if adapter is None:
            self.close()
            raise FailedPrecondition(
                f'the vulkan device {problem}; it needs pip install ".[gpu]" and the '
                "GPU's Vulkan driver, or mesa-vulkan-drivers and libvulkan1 for a software one"
            )
        return adapter
