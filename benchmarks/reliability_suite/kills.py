"""Kills a server at random moments under concurrent writers, and audits every row afterwards."""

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

WRITERS = 8
# A row is not a whole number of the store's pages, or a whole part of one.
ROW_WORDS = 375


@dataclass
class Report:
    kills: int = 0
    acknowledged: int = 0
    lost: int = 0
    torn: int = 0
    doubled: int = 0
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


def run(kills: int, seed: int) -> Report:
    moments, stop, report = random.Random(seed), threading.Event(), Report()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(WRITERS) as pool:
        # Another program could take a port while the server is down, but not this path.
        address = f"unix:{folder}/socket"
        writers = [Writer(address, number, seed) for number in range(WRITERS)]
        running = [pool.submit(writer.run, stop) for writer in writers]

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
