"""Starting, finding and stopping a cluster, and what its handles do in other processes."""

import multiprocessing
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import kernelwire as kw
import kernelwire_ray
from kernelwire_ray.coordinator_client import CoordinatorClient
from ray_nodes import actor_names, clients_of, kill
from support.processes import run_script

pytestmark = pytest.mark.ray

NUMBERS = {"n": ((), "int64")}


def test_shards_need_the_token_and_answer_only_for_their_own_sessions(cluster):
    for address in cluster.addresses():
        with pytest.raises(kw.Unauthenticated):
            kw.connect(address).add(1, 1)
    cluster.session("mine").put([1], "x")
    reasons = []
    for k in clients_of(cluster):
        try:
            assert k.session("mine").names() == ["x"]
        except kw.Unavailable as error:
            reasons.append(error.reason)
    assert reasons == [kw.Reason.SESSION_MOVED] * 2
    assert cluster.sessions() == ["mine"]
    cluster.attach("mine").delete()
    with pytest.raises(kw.NotFound):
        cluster.attach("mine")
    for make in cluster.session, lambda id: cluster.restore(id, {"x": np.ones(1)}):
        with pytest.raises(kw.InvalidArgument, match="sharded tables'"):
            make("~ring/0/0/t")


def test_a_task_uses_the_shard_on_its_own_node(cluster):
    @ray.remote
    def task(passed):
        handles = passed, kernelwire_ray.attach("shared")
        assert all(
            each.run(lambda p, x: x * 2, [2]) == 4 and each.info().shared_memory for each in handles
        )
        return {each._directory.address_of("") for each in handles}

    strategies = [
        NodeAffinitySchedulingStrategy(node["NodeID"], False)
        for node in ray.nodes()
        if node["Alive"]
    ]
    used = ray.get([task.options(scheduling_strategy=each).remote(cluster) for each in strategies])
    assert sorted(address for (address,) in used) == sorted(cluster.addresses())


def test_a_session_forks_to_any_id(cluster):
    with cluster.session() as s:
        s.table("t", NUMBERS, 5).extend({"n": [1, 2]})
        for id in None, *"abcdef":
            fork = s.fork(id)
            assert cluster.attach(fork.id).table("t").get(1)["n"] == 2
            with pytest.raises(kw.InvalidArgument, match="exists already"):
                s.fork(fork.id)
            fork.delete()


def test_wrong_arguments_leave_nothing_running(nodes, cluster, tmp_path):
    for error, match, arguments in [
        (kw.InvalidArgument, "name", {"name": "a/b"}),
        (kw.InvalidArgument, "shards is 0", {"shards": 0}),
        (kw.InvalidArgument, "token", {"allow_anonymous": True}),
        (TypeError, "memory", {"memory": "1GiB"}),
        (kw.InvalidArgument, "memory-limit", {"memory_limit": "much", "shards": 1}),
        (kw.InvalidArgument, "has 3", {"name": "shared", "shards": 2}),
        (kw.InvalidArgument, "running with the flags", {"name": "shared", "threads": 1}),
    ]:
        with pytest.raises(error, match=match):
            kernelwire_ray.start(**{"name": "wrong"} | arguments)
    with pytest.raises(kw.NotFound, match="wrong"):
        kernelwire_ray.attach("wrong")
    assert kernelwire_ray.start("shared", 3).token == cluster.token
    assert actor_names() == ["shared", *(f"shared/shard-{n}" for n in range(3))]


def test_a_stop_returns_once_ray_has_ended_every_actor(start, monkeypatch):
    """`ray.kill` only sends a request, which a busy Ray is slow to carry out."""

    def slow_kill(actor, kill=ray.kill):
        threading.Timer(0.5, kill, [actor]).start()

    cluster = start(2)
    coordinator = ray.get_actor(cluster.name, "kernelwire")
    ray.get(
        coordinator.__ray_call__.remote(lambda _: setattr(sys.modules["ray"], "kill", slow_kill))
    )
    monkeypatch.setattr(ray, "kill", slow_kill)
    cluster.stop()
    assert actor_names(cluster.name) == []


def test_it_outlives_its_driver_and_its_folders_outlive_it(nodes, start, tmp_path):
    script = """
        import sys, ray, kernelwire as kw, kernelwire_ray

        @kw.function
        def double(p, x):
            return x * 2

        double.save(sys.argv[2] + "/double.safetensors")
        ray.init(sys.argv[1], logging_level="ERROR")
        cluster = kernelwire_ray.start("lasting", 2, state_dir=sys.argv[2], functions=sys.argv[2])
        table = cluster.table("t", {"n": ((), "int64")}, keyed=True, durable=True)
        table.upsert(range(50), {"n": range(50)})
        cluster.session("s", durable=True).put([7], "x")
        cluster.resize(3)
    """
    run_script(script, nodes.address, tmp_path)
    first = kernelwire_ray.attach("lasting")
    assert first.run("double", [2]) == 4
    pickled = pickle.dumps((first.table("t"), first.attach("s")))
    first.stop()
    with pytest.raises(kw.FailedPrecondition, match="stopped"):
        len(pickle.loads(pickled)[0])
    with pytest.raises(kw.InvalidArgument, match="has 3"):
        start(2, "lasting")
    start(None, "lasting")
    table, s = pickle.loads(pickled)
    assert (table.get(range(50))["n"].tolist(), s["x"].item()) == ([*range(50)], 7)


def read(table, s, pipe):
    while pipe.recv():
        pipe.send((table.get(range(100))["n"].sum(), s.copy_index("rows", 1)))


def test_processes_without_ray_follow_restarts_and_moves(start):
    cluster = start(2)
    table, s = (
        cluster.table("t", NUMBERS, keyed=True, durable=True),
        cluster.session("s", durable=True),
    )
    table.upsert(range(100), {"n": np.arange(100)})
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(
        target=read, args=(table, s, theirs), daemon=True
    )
    child.start()
    theirs.close()
    pickled = pickle.dumps(table)
    for index, event in enumerate([int, lambda: kill(cluster, 0), lambda: cluster.resize(3)]):
        event()
        ours.send(True)
        assert ours.recv() == (4950, index)
    ours.send(False)
    child.join()
    script = (
        "import pickle, sys, ray; print(len(pickle.load(sys.stdin.buffer)), ray.is_initialized())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], input=pickled) == b"100 False\n"


CHILDREN = """
    import glob, pickle, sys, time, kernelwire as kw

    def children():
        paths = glob.glob("/proc/self/task/*/children")
        return sum(len(open(path).read().split()) for path in paths)

    handle = pickle.loads(bytes.fromhex(sys.argv[1]))
"""


def test_a_process_without_ray_has_one_helper_and_can_stop_the_cluster(start):
    cluster = start(name="jobs")
    pickled = pickle.dumps((cluster, cluster.table("t", NUMBERS, keyed=True, durable=True)))
    cluster.stop()
    start(name="jobs")
    script = """
    cluster, table = handle
    assert (len(table), children()) == (0, 1)
    cluster.stop()
    assert not sys.modules["ray"].is_initialized()
    """
    run_script(CHILDREN + script, pickled.hex())
    assert actor_names("jobs") == []


def test_a_process_without_ray_gives_up_once_ray_has_gone():
    script = """
    for _ in range(3):
        try:
            handle.ask("addresses", 0.1, timeout=0.1)
        except kw.DeadlineExceeded:
            assert children() == 1
        else:
            sys.exit("it answered")
    try:
        handle.ask("addresses", None)
    except kw.Unavailable as error:
        assert "Ray can't be reached" in str(error)
    else:
        sys.exit("it answered")
    """
    run_script(CHILDREN + script, pickle.dumps(CoordinatorClient("jobs", "127.0.0.1:1")).hex())
