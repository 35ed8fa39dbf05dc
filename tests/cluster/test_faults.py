"""Shards that are killed, frozen, or come back without their data."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import ray

import kernelwire as kw
from kernelwire_ray.hashing import home_of
from ray_nodes import NODE, kill, pid_of, stored

pytestmark = pytest.mark.ray

NUMBERS = {"n": ((), "int64")}
ROWS = {"n": np.arange(300)}


def id_on(shard, shards=3):
    return next(id for n in range(100) if home_of(id := f"session {n}", shards) == shard)


def filled(cluster, name="t", durable=True):
    table = cluster.table(name, NUMBERS, keyed=True, durable=durable)
    table.upsert(range(300), ROWS)
    return table


def test_calls_wait_for_a_killed_shard_and_what_wasn_t_durable_is_missed(start):
    cluster = start()
    table, passing, ring = (
        filled(cluster),
        filled(cluster, "passing", False),
        cluster.table("ring", NUMBERS, 9),
    )
    s = cluster.session(id_on(1), durable=True)
    s.put([1], "x")
    kill(cluster, 1), kill(cluster)
    assert cluster.run(lambda p, x: x + 1, [1]) == 2
    assert (table.get(range(300))["n"] == ROWS["n"]).all() and s.copy_index("x", 2) == 1
    for call in (
        lambda: len(passing),
        lambda: passing.upsert(range(300), ROWS),
        lambda: ring.sample(1),
        lambda: cluster.table("passing", NUMBERS, keyed=True),
    ):
        with pytest.raises(kw.DataLoss, match=r"shard 1 .* isn't durable"):
            call()
    cluster.resize(2)
    cluster.drop_table("passing")
    assert len(filled(cluster, "passing", False)) == len(table) == 300


def test_without_a_folder_a_cluster_still_knows_its_shape(start):
    cluster = start(2, state_dir=None)
    cluster.resize(3)
    kill(cluster), kill(cluster, 2)
    assert len(filled(cluster, durable=False)) == 300 and len(cluster.addresses()) == 3


def test_a_shard_without_its_folder_answers_nothing(start, tmp_path):
    cluster = start(name="jobs")
    table, s, other = filled(cluster), *(cluster.session(id_on(n), durable=True) for n in (1, 2))
    s.put([1], "x")
    (keys_elsewhere,), folder = stored(cluster, "t", ".key")[0], tmp_path / "jobs/shard-1"
    os.kill(pid := pid_of(cluster, 1), signal.SIGSTOP)
    folder.rename(tmp_path / "away")
    os.kill(pid, signal.SIGKILL)
    for call in (
        lambda: len(table),
        lambda: table.sample(1),
        lambda: table.get(range(300)),
        s.names,
        lambda: cluster.session(s.id, durable=True),
        lambda: cluster.table("new", NUMBERS, 9),
        lambda: cluster.resize(4),
        cluster.sessions,
    ):
        with pytest.raises(kw.DataLoss, match="shard 1 of cluster 'jobs'"):
            call()
    assert not folder.exists()
    assert other.names() == [] and (table.get(keys_elsewhere)["n"] == keys_elsewhere).all()

    (tmp_path / "away").rename(folder)
    assert (len(table), s["x"].item()) == (300, 1)
    with pytest.raises(kw.FailedPrecondition, match="has its folder"):
        cluster.replace_shard(1)

    cluster.stop()
    shutil.copytree(folder, tmp_path / "old")
    (folder / "sessions.db").write_text("damaged")
    again = start(name="jobs")
    with pytest.raises(kw.DataLoss, match="shard 1"):
        again.session(s.id, durable=True)
    again.replace_shard(1)
    assert again.sessions() == [other.id]
    with pytest.raises(kw.DataLoss, match=r"shard 1 .* was replaced"):
        again.table("t")

    again.stop()
    shutil.rmtree(folder)
    (tmp_path / "old").rename(folder)  # It would hide what was written since.
    with pytest.raises(kw.DataLoss, match="shard 1"):
        start(name="jobs").attach(s.id)


def test_a_frozen_shard_is_named_at_the_timeout(start):
    table = filled(cluster := start(2))
    assert len(table) == 300
    os.kill(pid := pid_of(cluster, 1), signal.SIGSTOP)
    try:
        # The first is on a local socket, and the second has none.
        for call in table.__len__, table.__len__, cluster.tables, cluster.addresses:
            with (
                pytest.raises((kw.DeadlineExceeded, kw.Unavailable), match="shard 1"),
                kw.timeout(1),
            ):
                call()
    finally:
        os.kill(pid, signal.SIGCONT)
    assert len(table) == 300


def test_a_shard_whose_node_dies_goes_on_where_its_folder_is(nodes, start):
    node = nodes.add_node(**NODE)
    try:
        table = filled(cluster := start(4))
        assert len({*cluster._directory.map.nodes}) == 4
    finally:
        nodes.remove_node(node)
    assert len(table) == 300
    ray.kill(ray.get_actor(f"{cluster.name}/shard-0", "kernelwire"))
    assert (table.get(range(300))["n"] == ROWS["n"]).all()


def test_a_shard_keeps_to_the_node_whose_disk_has_its_folder(nodes, start, tmp_path, monkeypatch):
    """Only the fourth node has this home, so to the others the state folder is another."""
    state_dir = f"~/{os.path.relpath(tmp_path / 'state', Path.home())}"
    (home := tmp_path / "other" / Path.home().relative_to("/")).mkdir(parents=True)
    (home / ".ray").symlink_to(Path.home() / ".ray")  # Ray keeps its own token there.
    monkeypatch.setenv("HOME", str(home))
    node = nodes.add_node(**NODE)
    try:
        table = filled(cluster := start(4, state_dir=state_dir))
        number = (placed := cluster._directory.map.nodes).index(node.node_id)
        for each in range(4):
            kill(cluster, each)
        assert len(table) == 300 and cluster._directory.map.nodes == placed
    finally:
        nodes.remove_node(node)
    with pytest.raises(kw.DataLoss, match=f"shard {number} .* without its folder"):
        len(table)
    node = nodes.add_node(**NODE)
    try:
        assert len(table) == 300
    finally:
        nodes.remove_node(node)
