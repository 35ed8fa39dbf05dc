"""Seeded operations against plain Python, with failures, dumps and kills between them."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernelwire as kw
from support.processes import ServerProcess

# The wide column crosses the store's pages.
COLUMNS = {"wide": (700, "float32"), "n": ((), "int64")}


def rows(numbers):
    return {"wide": np.outer(numbers, np.ones(700)).astype(np.float32), "n": np.array(numbers, int)}


class Keyed:
    def __init__(self, s, rng):
        self.table, self.held, self.rng = s.table("keyed", COLUMNS, keyed=True), {}, rng

    def change(self):
        """Gives the call, and the model as that leaves it."""
        rng, held = self.rng, self.held.copy()
        keys = rng.integers(-300, 300, rng.choice([0, 1, 1, 3, 40, 700])) << 32
        if rng.random() < 0.45:
            return lambda: self.table.delete(keys), {k: held[k] for k in held.keys() - set(keys)}
        numbers = rng.integers(1000, size=len(keys))
        return lambda: self.table.upsert(keys, rows(numbers)), held | dict(
            zip(keys, numbers, strict=True)
        )

    def check(self, s):
        keys = list(self.held)
        assert sorted(s["keyed/.key"].numpy()) == sorted(keys)
        np.testing.assert_equal(self.table.get(keys), rows([*self.held.values()]))
        if (gone := int(self.rng.integers(-300, 300)) << 32) not in self.held:
            with pytest.raises(kw.NotFound):
                self.table.get(gone)
        best = sorted(self.held.values(), reverse=True)[:5]
        assert self.table.search("wide", np.ones(700), 5).rows["n"].tolist() == best


class Ring:
    """It holds a number and a priority for each key."""

    name, capacity, is_queue = "ring", 1100, False

    def __init__(self, s, rng):
        self.table = s.table(self.name, COLUMNS, self.capacity, queue=self.is_queue)
        self.held, self.rng = ({}, 0), rng

    def change(self):
        rng, (held, end) = self.rng, self.held
        count = rng.choice([0, 1, 1, 31, 64, 500, 1300])
        priorities = rng.exponential(size=count) * (rng.random(count) < 0.7)
        if end and rng.random() < 0.4:
            keys = rng.integers(max(end - 1500, 0), end, count)
            new = {k: (held[k][0], p) for k, p in zip(keys, priorities, strict=True) if k in held}
            return lambda: self.table.update_priorities(keys, priorities), (held | new, end)
        if self.is_queue:
            priorities = priorities[: self.capacity - len(held)]
        numbers = rng.integers(1000, size=len(priorities))
        held = held | dict(enumerate(zip(numbers, priorities, strict=True), end))
        after = dict([*held.items()][-self.capacity :]), end + len(numbers)
        return lambda: self.table.extend(rows(numbers), priorities), after

    def check(self, s):
        held, _ = self.held
        if self.is_queue and held and self.rng.random() < 0.4:
            keys = list(held)[: self.rng.integers(len(held)) + 1]
            popped = self.table.pop(len(keys))
            np.testing.assert_equal(popped[::2], (keys, rows([held.pop(k)[0] for k in keys])))
        assert len(self.table) == len(held)
        if total := sum(priority for _, priority in held.values()):
            keys, probabilities, drawn = self.table.sample(50, prioritized=True)
            numbers, priorities = np.array([held[key] for key in keys]).T
            np.testing.assert_equal(drawn, rows(numbers))
            np.testing.assert_allclose(probabilities, priorities / total)
            assert priorities.all()


class Queue(Ring):
    name, is_queue = "queue", True


def exercise(s, rng, rounds, between=lambda: None):
    models = [kind(s, rng) for kind in (Keyed, Ring, Queue)]
    for _ in range(rounds):
        for model in models:
            call, after = model.change()
            if rng.random() < 0.2:
                with pytest.raises(kw.InvalidArgument, match="out of range"):
                    s.run(lambda p, call=call: (call(), p.index_select([1], 0, np.array([2])))[1])
            else:
                call()
                model.held = after
        between()
        for model in models:
            model.check(s)


@pytest.mark.parametrize("seed", range(2))
def test_in_memory(k, s, rng, seed, tmp_path):
    def dump_and_restore():
        if rng.random() < 0.05:
            k.dump(s.id, tmp_path / "dump", overwrite=True)
            k.restore(s.id, tmp_path / "dump", overwrite=True)

    exercise(s, rng, 60, dump_and_restore)


@pytest.mark.slow
def test_across_kills(tmp_path, rng):
    flags = "--state-dir", tmp_path / "state", "--listen", f"unix:{tmp_path}/s"
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(ServerProcess(*flags))]

        def kill():
            if rng.random() < 0.15:
                servers[-1].kill()
                servers.append(stack.enter_context(ServerProcess(*flags)))

        k = stack.enter_context(kw.connect(servers[0].address, timeout=120))
        exercise(k.session("s", durable=True), rng, 70, kill)


@pytest.mark.slow
def test_durable_writers_that_share_commits(tmp_path):
    """Each has keys of its own. A kill lands while they are at work."""
    flags = "--state-dir", tmp_path / "state", "--listen", f"unix:{tmp_path}/s"

    def work(who):
        rng, held = np.random.default_rng(who), {}
        for turn in range(150):
            keys = rng.integers(500, size=rng.choice([1, 5, 200 if turn % 9 == 0 else 2])) * 6 + who
            if rng.random() < 0.4:
                docs.delete(keys[:20])
                held = {key: held[key] for key in held.keys() - set(keys[:20])}
            else:
                docs.upsert(keys, rows([turn] * len(keys)))
                held |= dict.fromkeys(keys, turn)
            if (who, turn) == (0, 100):
                first.kill()
                stack.enter_context(ServerProcess(*flags))
        return held

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(6) as pool:
        first = stack.enter_context(ServerProcess(*flags))
        k = stack.enter_context(kw.connect(first.address, timeout=120))
        docs = k.session("s", durable=True).table("docs", COLUMNS, keyed=True)
        held = {key: n for each in pool.map(work, range(6)) for key, n in each.items()}
        assert len(docs) == len(held)
        np.testing.assert_equal(docs.get(list(held)), rows([*held.values()]))
