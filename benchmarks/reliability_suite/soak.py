"""Keeps a server under mixed load, kills clients on the way, and watches what the server holds."""

import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import kernelwire as kw
from reliability_suite.process import MIB, Usage, faults_in, usage
from support.processes import ServerProcess

LIMIT = 1024 * MIB
# What the process may hold beyond its idle size: at its peak, beyond the limit too, and afterwards.
PEAK_ALLOWANCE = 256 * MIB
LEFTOVER_ALLOWANCE = 48 * MIB

_CLIENT = Path(__file__).with_name("soak_client.py")
_SETTLING_SECONDS = 90


@dataclass
class Report:
    before: Usage
    after: Usage
    allowed: Usage
    outcomes: Counter[str]
    clients_killed: int
    memory_in_use: int
    server_faults: list[str]

    @property
    def failures(self) -> list[str]:
        failures = [line for line in self.outcomes if line not in ("ok", "refused")]
        if not self.after.within(self.allowed):
            failures.append(f"{self.after} is past {self.allowed}")
        if self.memory_in_use:
            failures.append(f"{self.memory_in_use} bytes are still in use")
        return failures + self.server_faults


def run(seconds: float, clients: int, seed: int) -> Report:
    source = random.Random(seed)
    with (
        tempfile.TemporaryDirectory() as folder,
        open(Path(folder, "outcomes"), "a+") as outcomes,
        ServerProcess("--memory-limit", LIMIT, "--state-dir", folder, env={}) as server,
        kw.connect(server.address, shared_memory=False) as k,
    ):

        def start(slot: int) -> subprocess.Popen[bytes]:
            arguments = map(str, (_CLIENT, server.address, slot, source.getrandbits(32)))
            command = [sys.executable, *arguments]
            return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=outcomes)

        threads = k.info().threads  # Also loads the Vulkan driver, if there is one.
        before = usage(server.pid)
        allowed = Usage(
            before.resident + LEFTOVER_ALLOWANCE,
            before.resident + LIMIT + PEAK_ALLOWANCE,
            before.threads + threads - 1,  # The kernels' workers start with the first large call.
            before.descriptors,
        )
        running, killed = [start(slot) for slot in range(clients)], 0
        try:
            while not outcomes.tell() and running[0].poll() is None:
                time.sleep(0.1)
                outcomes.seek(0, 2)
            end = time.monotonic() + seconds
            while time.monotonic() < end:
                time.sleep(source.uniform(0, min(10, seconds / 3)))
                slot = source.randrange(clients)
                running[slot].kill()
                running[slot].communicate()
                running[slot], killed = start(slot), killed + 1
        finally:
            for client in running:
                client.stdin.close()
            exit_codes = [client.wait() for client in running]

        for session_id in k.sessions():
            if session_id.startswith(("gather", "durable", "replay")):
                k.attach(session_id).delete()
        _settle(server.pid, allowed, k)
        outcomes.seek(0)
        counts = Counter(outcomes.read().splitlines())
        counts.update(f"a client exited with {code}" for code in exit_codes if code)
        after, in_use = usage(server.pid), k.info().memory_in_use
        return Report(before, after, allowed, counts, killed, in_use, faults_in(server.log()))


def _settle(pid: int, allowed: Usage, k: kw.Client) -> None:
    deadline = time.monotonic() + _SETTLING_SECONDS
    # In this order, since a call holds a thread for some seconds after it.
    for settled in (lambda: not k.sessions(), lambda: usage(pid).within(allowed)):
        while time.monotonic() < deadline and not settled():
            time.sleep(1)
