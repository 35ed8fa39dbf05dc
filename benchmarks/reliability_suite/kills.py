"""Kills a server at random moments under concurrent writers, and audits every row afterwards."""

import contextlib
import random
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

import kernelwire as kw
from reliability_suite.process import faults_in
from support.processes import ServerProcess
from support.ring_model import Model, Refused, random_step

WRITERS = 8
# A row is not a whole number of the store's pages, or a whole part of one.
ROW_WORDS = 375
RING_ROWS = 20


@dataclass
class Report:
    kills: int = 0
    acknowledged: int = 0
    lost: int = 0
    torn: int = 0
    doubled: int = 0
    ring_steps: int = 0
    ring_mismatches: int = 0
    server_faults: int = 0


def row_of(tag: int) -> np.ndarray:
    """Starts with its tag, which fixes every other word."""
    return tag * np.arange(1, ROW_WORDS + 1, dtype=np.int64)


class Writer:
    """Appends to its session's "rows" in three ways, and never retries by itself."""

    def __init__(self, address: str, number: int, seed: int) -> None:
        self.session_id = f"kills-{number % 3}"
        self.acknowledged: dict[int, int] = {}
        """The index that the server gave for each tag."""
        self._address = address
        self._number = number
        self._random = random.Random(f"{seed}-{number}")

    def run(self, stop: threading.Event) -> None:
        with kw.connect(self._address, timeout=120) as k:
            session = k.session(self.session_id, durable=True)
            while not stop.is_set():
                self._write(session)

    def _write(self, session: kw.Session) -> None:
        way = self._random.choices(["row", "block", "program"], [8, 1, 2])[0]
        count = {"row": 1, "block": self._random.choice([2, 9, 100]), "program": 2}[way]
        first_tag = (self._number + 1 << 32) + len(self.acknowledged)
        rows = np.stack([row_of(first_tag + i) for i in range(count)])
        if way == "row":
            index = session.copy_index("rows", rows[0])
        elif way == "block":
            index = session.extend("rows", rows)
        else:
            index, _ = session.run(
                lambda p, a, b: (p.copy_index("rows", a), p.copy_index("rows", b)), *rows
            )
        self.acknowledged.update({first_tag + i: int(index) + i for i in range(count)})


class RingWriter:
    """Turns, truncates and updates a ring of its own, which must always equal a plain model."""

    def __init__(self, address: str, seed: int) -> None:
        self.steps = self.mismatches = 0
        self._address = address
        self._rng = np.random.default_rng(seed)
        self._model = Model((ROW_WORDS,), "int64", RING_ROWS)

    def run(self, stop: threading.Event) -> None:
        with kw.connect(self._address, timeout=120) as k:
            session = k.session("ring", durable=True)
            session.accumulator("rows", ROW_WORDS, "int64", keep_last=RING_ROWS)
            while not stop.is_set():
                method, arguments = random_step(self._rng, self._model)
                with contextlib.suppress(Refused, kw.InvalidArgument):
                    getattr(session, method)("rows", *arguments)
                    getattr(self._model, method)(*arguments)
                self.steps += 1
                self.compare(session)

    def compare(self, session: kw.Session) -> None:
        first, rows = session.run(lambda p: (p.first_index("rows"), p["rows"]))
        same = first == self._model.first_index and np.array_equal(rows, self._model.array())
        self.mismatches += not same


def run(kills: int, seed: int) -> Report:
    moments, stop, report = random.Random(seed), threading.Event(), Report()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(WRITERS + 1) as pool:
        # Another program could take a port while the server is down, but not this path.
        address = f"unix:{folder}/socket"
        writers = [Writer(address, number, seed) for number in range(WRITERS)]
        ring = RingWriter(address, seed)
        running = [pool.submit(writer.run, stop) for writer in (*writers, ring)]

        def written() -> int:
            return sum(len(writer.acknowledged) for writer in writers)

        flags = ("--state-dir", folder, "--listen", address)
        try:
            for _ in range(kills):
                before = written()
                with ServerProcess(*flags) as server:
                    while written() == before and not any(job.done() for job in running):
                        time.sleep(0.005)
                    time.sleep(moments.uniform(0, 0.7))
                    server.kill()
                    report.kills += 1
                    report.server_faults += len(faults_in(server.log()))
        finally:
            stop.set()
        with ServerProcess(*flags):
            for job in running:
                job.result()
        with ServerProcess(*flags), kw.connect(address) as k:
            for session_id in {writer.session_id for writer in writers}:
                promised = [w.acknowledged for w in writers if w.session_id == session_id]
                audit(k.attach(session_id)["rows"].numpy(), promised, report)
            ring.compare(k.attach("ring"))
    report.ring_steps, report.ring_mismatches = ring.steps, ring.mismatches
    return report


def audit(rows: np.ndarray, promised: list[dict[int, int]], report: Report) -> None:
    tags = rows[:, 0].tolist()
    indices = {tag: index for by_writer in promised for tag, index in by_writer.items()}
    report.acknowledged += len(indices)
    report.lost += sum(tags[index : index + 1] != [tag] for tag, index in indices.items())
    report.torn += sum(
        tag not in indices or not np.array_equal(row, row_of(tag))
        for tag, row in zip(tags, rows, strict=True)
    )
    report.doubled += sum(count - 1 for count in Counter(tags).values())
