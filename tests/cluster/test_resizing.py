"""Shards come and go while calls go on."""

import contextlib
import itertools
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import ray

import kernelwire as kw
import kernelwire_ray
from cluster_kills import Writers, kill_at_random
from kernelwire_ray.hashing import home_of
from ray_nodes import actor_names, clients_of, kill, pid_of, stored
from support.processes import eventually

pytestmark = pytest.mark.ray

NUMBERS = {"n": ((), "int64")}


def id_that_moves(before, after):
    return next(id for n in range(100) if home_of(id := f"s{n}", before) != home_of(id, after))


def ring_rows(cluster):
    return [np.concatenate([np.empty(0, int), *parts]) for parts in stored(cluster, "ring", "n")]


def test_only_what_must_move_does(start, tmp_path):
    cluster = start(name="jobs")
    table, keys = cluster.table("t", NUMBERS, keyed=True, durable=True), np.arange(20_000)
    table.upsert(keys, {"n": keys})
    sessions = [cluster.session(f"s{n}", durable=n % 2 == 0) for n in range(30)]
    for n, s in enumerate(sessions):
        s.put([n], "x")

    def contents():
        return [
            {*rows.tolist(), *k.sessions()}
            for (rows,), k in zip(stored(cluster, "t", "n"), clients_of(cluster), strict=True)
        ]

    before = contents()
    cluster.resize(4)
    *kept, new = contents()
    assert all(now < then for now, then in zip(kept, before, strict=True))
    assert 0.23 < len(new) / 20_030 < 0.27 and len(new) + sum(map(len, kept)) == 20_034
    cluster.resize(3)
    assert contents() == before and not (tmp_path / "jobs/shard-3").exists()
    cluster.resize(1)
    assert (table.get(keys)["n"] == keys).all() and len(table) == 20_000
    assert [s["x"].item() for s in sessions] == [*range(30)]
    assert actor_names("jobs") == ["jobs", "jobs/shard-0"]


@pytest.mark.parametrize("durable", [False, True])
def test_a_session_moves_with_all_that_its_users_hold(start, durable):
    cluster = start(1)
    s = cluster.session(id_that_moves(1, 2), ttl=500, durable=durable)
    s.accumulator("ring", (), "int64", keep_last=3)
    s.extend("ring", range(5)), s.put(2.5, "scalar"), s.put(np.zeros((0, 3)), "empty")
    result, follower = s.put(np.arange(6).reshape(2, 3)).T, s.follow("ring")
    queue, popped = s.table("queue", NUMBERS, 5, queue=True), []
    waiter = threading.Thread(target=lambda: popped.append(queue.pop(2)), daemon=True)
    waiter.start()
    append = s._link.call(kw.Program.trace(lambda p: p.copy_index("log", 1), ()))
    assert append.under(b"0" * 24).run() == [0]

    cluster.resize(2)
    assert [k.sessions() for k in clients_of(cluster)] == [[], [s.id]]
    assert append.run() == [0] and len(s["log"]) == 1  # A retry is still known as one.
    assert (s.copy_index("ring", 5), s["ring"].numpy().tolist()) == (5, [3, 4, 5])
    assert (s["scalar"].item(), s["empty"].shape, cluster.attach(s.id).ttl) == (2.5, (0, 3), 500)
    index, rows = next(follower)
    assert (index, rows.tolist()) == (5, [5])
    queue.extend({"n": [7, 8]})
    waiter.join()
    assert popped[0].rows["n"].tolist() == [7, 8]
    assert result.numpy().tolist() == [[0, 3], [1, 4], [2, 5]]


def test_an_idle_client_s_results_follow_their_sessions(start):
    cluster = start(2)
    results = [cluster.session(f"s{n}").put([n]) for n in range(8)]
    other = kernelwire_ray.attach(cluster.name)
    for count in 3, 1:
        other.resize(count)
    time.sleep(6)  # Past the time for which a result lasts without its holder.
    assert [each.item() for each in results] == [*range(8)]


def test_sessions_that_don_t_fit_go_back(start):
    cluster = start(2, memory_limit="16MiB")
    ids = [next(id for n in range(99) if home_of(id := f"s{n}", 2) == shard) for shard in (0, 1)]
    for id in ids:
        cluster.session(id).put(np.ones(10 << 20, np.uint8), "x")
    with pytest.raises(kw.ResourceExhausted):
        cluster.resize(1)
    cluster.attach(ids[1]).delete()
    assert cluster.session(ids[1]).names() == []
    assert [k.sessions() for k in clients_of(cluster)] == [ids[:1], ids[1:]]


def test_a_change_that_lands_after_its_coordinator_has_died_does_no_harm(start):
    cluster = start(2)
    table = cluster.table("t", NUMBERS, keyed=True, durable=True)
    table.upsert(range(500), {"n": range(500)})

    coordinator = pid_of(cluster)

    def delay_one_commit(_):
        store = sys.modules[STORE].Store

        def late(*arguments, commit=store.commit):
            store.commit = commit
            os.kill(coordinator, signal.SIGKILL)
            time.sleep(8)
            commit(*arguments)

        store.commit = late

    ray.get(
        ray.get_actor(f"{cluster.name}/shard-1", "kernelwire").__ray_call__.remote(delay_one_commit)
    )
    cluster.resize(1)
    assert table.get(range(500))["n"].tolist() == [*range(500)]


def test_a_durable_session_larger_than_memory_moves(start):
    cluster = start(1, memory_limit="32MiB")
    s = cluster.session(id_that_moves(1, 2), durable=True)
    for n in range(12):
        s.put(np.full(1 << 21, n, np.int32), f"x{n}")
    cluster.resize(2)
    assert [s.run(lambda p, n=n: p[f"x{n}"].float().mean()) for n in range(12)] == [*range(12)]


def test_a_ring_keeps_its_keys_and_episodes_and_evens_out(start):
    cluster = start()
    table = cluster.table("ring", NUMBERS, 1200, durable=True)
    keys = np.concatenate(
        [table.extend({"n": range(n, n + 10)}) + np.arange(10) for n in range(0, 1200, 10)]
    )
    first = 1200
    for count in 4, 2:
        cluster.resize(count)
        assert table.get(keys)["n"].tolist() == [*range(first - len(keys), first)]
        assert (np.diff(table.sample(100, length=10).rows["n"]) == 1).all()
        for _ in range(2):
            keys = np.concatenate(
                [
                    table.extend({"n": range(n, n + 10)}) + np.arange(10)
                    for n in range(first, first + 1200, 10)
                ]
            )
            first += 1200
            eventually(lambda n=count: [*map(len, ring_rows(cluster))] == [1200 // n] * n)
        assert len(table) == 1200
    eventually(lambda: [*map(len, stored(cluster, "ring", "n"))] == [1, 1])


@pytest.mark.parametrize("joins_again", [False, True])
def test_tasks_that_each_write_once_reach_every_shard(start, joins_again):
    """Each has a copy of the driver's handle, which learns nothing from them."""
    table = (cluster := start(2)).table("ring", NUMBERS, 600)
    for n in range(0, 300, 5):
        table.extend({"n": range(n, n + 5)})
    cluster.resize(3)
    pickled = pickle.dumps(cluster.table("ring") if joins_again else table)
    for n in range(300, 2100, 5):
        pickle.loads(pickled).extend({"n": range(n, n + 5)})
    eventually(lambda: [*map(len, ring_rows(cluster))] == [200] * 3)
    assert np.concatenate(ring_rows(cluster)).min() >= 300


def test_dumps_restores_and_forks_wait_for_a_move_or_a_restart(start, tmp_path):
    cluster, rows = start(2), np.arange(1 << 20)
    (s := cluster.session(id_that_moves(2, 3), durable=True)).put(rows, "x")

    def copy(n):
        cluster.dump(s.id, tmp_path / "dump", overwrite=True)
        cluster.restore(f"restored {n}", tmp_path / "dump")
        for each in cluster.attach(f"restored {n}"), s.fork(f"fork {n}"), s.fork():
            assert (each["x"].numpy() == rows).all()
            each.delete()

    pid = pid_of(cluster, home := home_of(s.id, 2))
    kill(cluster, home)
    eventually(lambda: not os.path.exists(f"/proc/{pid}"))
    copy(0)
    with ThreadPoolExecutor(1) as pool:
        resizes, turns = pool.submit(lambda: [*map(cluster.resize, (3, 1, 2))]), itertools.count()
        while not resizes.done():
            copy(next(turns))
        resizes.result()


def test_a_resize_that_doesn_t_fit_loses_nothing_and_can_be_undone(start):
    cluster = start(2, memory_limit="32MiB")
    table, keys = cluster.table("t", {"v": ((1024,), "int32")}, keyed=True), np.arange(10_000)
    for some in np.array_split(keys, 40):
        table.upsert(some, {"v": np.repeat(some[:, None], 1024, 1).astype(np.int32)})
    with pytest.raises(kw.ResourceExhausted, match="doesn't fit 1 shards"):
        cluster.resize(1)
    assert (len(table), len(cluster.addresses())) == (10_000, 2)
    cluster.resize(3)
    for some in np.array_split(keys, 40):
        assert (table.get(some)["v"] == some[:, None]).all()


def test_shards_that_are_full_to_the_last_row_can_grow(start):
    cluster = start(2, memory_limit="16MiB")
    table, added = cluster.table("t", {"v": ((256,), "int32")}, keyed=True), 0
    for count in [512] * 70 + [32] * 40 + [1] * 100:
        keys = np.arange(added, added := added + count)
        with contextlib.suppress(kw.ResourceExhausted):
            table.upsert(keys, {"v": np.ones((count, 256), np.int32)})
    length = len(table)
    assert 20_000 < length < added
    cluster.resize(3)
    table.upsert(-np.arange(1, 1001), {"v": np.ones((1000, 256), np.int32)})
    assert len(table) == length + 1000


def test_a_resize_outlives_its_driver(nodes, start):
    with Writers(cluster := start()) as writers:
        script = f"""
import ray, kernelwire_ray
ray.init({nodes.address!r}, logging_level="ERROR")
kernelwire_ray.attach({cluster.name!r}).resize(4)
"""
        with subprocess.Popen([sys.executable, "-c", script]) as driver:
            eventually(lambda: actor_names(f"{cluster.name}/shard-3"), 60)
            driver.kill()
        cluster.resize(4)
    assert writers.faults() == [] and len(cluster.addresses()) == 4


def die_in(actor, module, name, calls, before):
    """Make an actor's process end at that call of a function."""

    def arm(_):
        owner = sys.modules[module]
        *path, last = name.split(".")
        for each in path:
            owner = getattr(owner, each)
        original, seen = getattr(owner, last), []

        def dying(*arguments, **options):
            seen.append(None)
            if before and len(seen) == calls:
                os._exit(1)
            result = original(*arguments, **options)
            return os._exit(1) if len(seen) == calls else result

        setattr(owner, last, dying)
        return os.getpid()

    return ray.get(
        ray.get_actor(actor, "kernelwire").__ray_call__.options(max_task_retries=-1).remote(arm)
    )


STATE, STORE = "kernelwire_ray.actors.state", "kernelwire_server.sessions.store.store"
STORED, SHARDS = "kernelwire_ray.tables.stored", "kernelwire_ray.actors.shards"


def test_a_crash_at_each_step_of_a_move_loses_nothing(start):
    """Each has a resize of its own. Shard 1 receives on the way down to 2, and then gives."""
    crashes = [
        ("/shard-1", STORE, "Store.add", 1, False),  # The copy is partial.
        ("/shard-1", STATE, "write", 2, False),  # The session has left, and is not yet deleted.
        ("/shard-1", STATE, "write", 3, True),  # The copy is whole, and not yet admitted.
        ("/shard-1", STATE, "write", 2, True),  # The copy is whole, and doesn't count yet.
        ("", STORED, "_replace_mark", 2, True),  # One part is locked.
        ("", SHARDS, "Shards.put_rows_in_place", 1, False),  # The rows have moved in vain.
        ("", STORED, "_replace_mark", 5, True),  # One part is open again.
        ("", SHARDS, "Shards.publish", 1, False),
        ("/shard-2", "kernelwire_ray.tables.parts", "Parts.run", 4, False),  # Rows are on both.
        ("/shard-0", STATE, "write", 1, True),  # It misses the new plan.
        ("", "kernelwire_ray.actors.placement", "Placement.kill", 1, True),  # It has retired.
        ("", SHARDS, "Shards.add", 1, False),
    ]
    with Writers(cluster := start()) as writers:
        for number, (actor, *where) in enumerate(crashes):
            pid = die_in(cluster.name + actor, *where)
            cluster.resize(2 + number % 2)
            assert not os.path.exists(f"/proc/{pid}"), where
    assert writers.faults() == []


def test_kills_under_writers(start, rng):
    with Writers(cluster := start()) as writers:
        kill_at_random(cluster, rng, kills=5)
    assert writers.faults() == []
