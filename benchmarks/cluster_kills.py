"""Writers on a cluster's tables and sessions, and kills among its actors."""

import concurrent.futures
import itertools
import threading
import time

import numpy as np
import ray

from ray_nodes import kill, stored

COLUMNS = {"n": ((), "int64"), "padding": ((64,), "float32")}
BATCH, SESSIONS = 8, 24


class Writers:
    """Each writes numbers that count up, until the block ends. A reader checks what it can."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.keyed = cluster.table("keyed", COLUMNS, keyed=True, durable=True)
        self.ring = cluster.table("ring", COLUMNS, 600_000, durable=True)
        self.sessions = [cluster.session(f"s{n}", durable=True) for n in range(SESSIONS)]
        self.ring_keys, self.acknowledged = [], {}
        self._stop, self._pool = threading.Event(), concurrent.futures.ThreadPoolExecutor()

    def __enter__(self):
        for work in self._upsert, self._extend, self._append:
            work(0)
            self.acknowledged[work.__name__] = 1
        works = self._upsert, self._extend, self._append, self._read
        self._running = [self._pool.submit(self._repeat, work) for work in works]
        return self

    def __exit__(self, *exception):
        self._stop.set()
        for each in self._running:
            each.result()

    @property
    def rows(self):
        counts = self.acknowledged
        return BATCH * (counts["_upsert"] + counts["_extend"]) + counts["_append"]

    def faults(self):
        """Where the shards hold other numbers than were acknowledged."""
        found, counts = [], self.acknowledged
        for table, work in ("keyed", "_upsert"), ("ring", "_extend"):
            held = np.sort(np.concatenate([*itertools.chain(*stored(self.cluster, table, "n"))]))
            if not np.array_equal(held, np.arange(BATCH * counts[work])):
                found.append(f"{table} has {len(held)} rows for {BATCH * counts[work]}")
        if (self.ring.get(self.ring_keys)["n"] != BATCH * np.arange(len(self.ring_keys))).any():
            found.append("the ring's keys have changed")
        for first, s in enumerate(self.sessions):
            held = s["rows"].numpy().tolist() if "rows" in s else []
            if held != [*range(first, counts["_append"], SESSIONS)]:
                found.append(f"session {s.id} has {held}")
        return found

    def _repeat(self, work):
        while not self._stop.wait(0.005):
            work(turn := self.acknowledged.get(work.__name__, 0))
            self.acknowledged[work.__name__] = turn + 1

    def _upsert(self, turn):
        self.keyed.upsert((rows := block(turn))["n"], rows)

    def _extend(self, turn):
        self.ring_keys.append(self.ring.extend(block(turn)))

    def _append(self, turn):
        assert self.sessions[turn % SESSIONS].copy_index("rows", turn) == turn // SESSIONS

    def _read(self, turn):
        """No answer may come from part of a table, or count a row twice."""
        for table, work in (self.keyed, "_upsert"), (self.ring, "_extend"):
            least = BATCH * self.acknowledged[work]
            counts = len(table), round(1 / table.sample(4).probabilities[0])
            assert all(least <= each <= BATCH * (self.acknowledged[work] + 1) for each in counts)


def block(turn):
    return {"n": np.arange(BATCH) + BATCH * turn, "padding": np.ones((BATCH, 64), np.float32)}


def kill_at_random(cluster, rng, kills):
    """One in five is the coordinator. Gives how many came during a resize."""
    during, sizes = 0, itertools.cycle([4, 2, 3])
    with concurrent.futures.ThreadPoolExecutor() as pool:
        for number in range(kills):
            count = len(cluster.addresses())
            resize = pool.submit(cluster.resize, next(sizes)) if number % 4 else None
            time.sleep(rng.uniform(0, 1.5))
            during += bool(resize and not resize.done())
            try:
                kill(cluster, None if number % 5 == 3 else int(rng.integers(count)))
            except (ValueError, ray.exceptions.RayActorError, ProcessLookupError):  # It has left.
                kill(cluster, 0)
            if resize:
                resize.result()
    return during
