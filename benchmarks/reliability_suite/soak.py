"""Keeps a server under mixed load, kills clients on the way, and watches what the server holds."""

import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import kernelwire as kw
from reliability_suite.process import MIB, Usage, faults_in, usage
from support.processes import ServerProcess

LIMIT = 1024 * MIB
# What the process may hold at its peak, beyond its idle size and the limit.
PEAK_ALLOWANCE = 256 * MIB
# At rest it keeps compiled programs, and what the allocator can't give back. That must level off.
# The cache of programs takes minutes to fill, so the first half of the rests set the level.
GROWTH_ALLOWANCE = 16 * MIB

_CLIENT = Path(__file__).with_name("soak_client.py")
_SETTLING_SECONDS = 120
# The server gives idle memory back every 10 seconds.
_RELEASE_SECONDS = 12


@dataclass
class Report:
    before: Usage
    rests: list[Usage]
    """After each round, once its clients and sessions are gone."""
    most_threads: int
    outcomes: Counter[str]
    clients_killed: int
    memory_in_use: int
    server_faults: list[str]

    @property
    def failures(self) -> list[str]:
        failures = [line for line in self.outcomes if line not in ("ok", "refused")]
        first_half = self.rests[: max(len(self.rests) // 2, 1)]
        allowed = Usage(
            max(rest.resident for rest in first_half) + GROWTH_ALLOWANCE,
            self.before.resident + LIMIT + PEAK_ALLOWANCE,
            self.most_threads,
            self.before.descriptors,
        )
        failures += [f"{rest} is past {allowed}" for rest in self.rests if not rest.within(allowed)]
        if self.memory_in_use:
            failures.append(f"{self.memory_in_use} bytes are still in use")
        return failures + self.server_faults


def run(seconds: float, clients: int, seed: int, rounds: int) -> Report:
    """The rounds share the `seconds` of load."""
    source = random.Random(seed)
    with (
        tempfile.TemporaryDirectory() as folder,
        open(Path(folder, "outcomes"), "a+") as outcomes,
        ServerProcess("--memory-limit", LIMIT, "--state-dir", folder, env={}) as server,
        kw.connect(server.address, shared_memory=False) as k,
    ):
        workers = k.info().threads - 1  # Also loads the Vulkan driver, if there is one.
        before, rests, killed = usage(server.pid), [], 0
        most_threads = before.threads + workers  # They start with the first large call.
        for _ in range(rounds):
            killed += _load(server.address, clients, seconds / rounds, source, outcomes)
            for session_id in k.sessions():
                if session_id.startswith(("gather", "durable", "replay")):
                    k.attach(session_id).delete()
            rests.append(_rest(server.pid, most_threads, before.descriptors, k))
        outcomes.seek(0)
        counts, in_use = Counter(outcomes.read().splitlines()), k.info().memory_in_use
        return Report(before, rests, most_threads, counts, killed, in_use, faults_in(server.log()))


def _load(
    address: str, clients: int, seconds: float, source: random.Random, outcomes: IO[str]
) -> int:
    """Says how many clients it killed."""

    def start(slot: int) -> subprocess.Popen[bytes]:
        command = [sys.executable, *map(str, (_CLIENT, address, slot, source.getrandbits(32)))]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=outcomes)

    written = outcomes.seek(0, 2)
    running, killed = [start(slot) for slot in range(clients)], 0
    try:
        while outcomes.seek(0, 2) == written and running[0].poll() is None:
            time.sleep(0.1)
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
        for code in filter(None, [client.wait() for client in running]):
            print(f"a client exited with {code}", file=outcomes, flush=True)
    return killed


def _rest(pid: int, threads: int, descriptors: int, k: kw.Client) -> Usage:
    """What the server holds once it has given back all that it will."""
    deadline = time.monotonic() + _SETTLING_SECONDS
    while time.monotonic() < deadline and k.sessions():
        time.sleep(1)
    lowest, since = usage(pid), time.monotonic()
    while time.monotonic() < deadline:
        time.sleep(1)
        now = usage(pid)
        if now.resident < lowest.resident - MIB:
            lowest, since = now, time.monotonic()
        idle = now.threads <= threads and now.descriptors <= descriptors
        if idle and time.monotonic() - since > _RELEASE_SECONDS:
            break
    return usage(pid)
