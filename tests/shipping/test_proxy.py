"""deploy/haproxy.cfg, in a real HAProxy before three real servers."""

import collections
import contextlib
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernelwire as kw
from shipping.cluster import CONFIG, Cluster, host_of, replica_of, session_on
from support.processes import eventually
from support.tools import ROOT, GrpcurlError, grpcurl

pytestmark = pytest.mark.slow

MIB = 1 << 20
# A replica frees a client's results 5 seconds after their Hold stream breaks.
PAST_THE_HOLD_SECONDS = 6


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Tests leave its three replicas and its proxy running."""
    with Cluster(tmp_path_factory.mktemp("cluster"), "--memory-limit", "2GiB") as cluster:
        cluster.start()
        with kw.connect(cluster.address, timeout=60) as k:  # Until each has taken its place.
            for number in range(3):
                k.session(session_on(number, "first")).delete()
        yield cluster


@pytest.fixture
def k(cluster):
    with kw.connect(cluster.address, timeout=60) as client:
        yield client


def holders(cluster, session_id):
    """The running replicas that have this session."""
    found = []
    for number, replica in cluster.replicas.items():
        if replica.process.poll() is None:
            with cluster.direct(number) as direct:
                found += [number] * (session_id in direct.sessions())
    return found


def memory_in_use(cluster, number):
    with cluster.direct(number, shared_memory=False) as direct:
        return direct.info().memory_in_use


def restart_replica(cluster, number):
    cluster.replicas[number].stop()
    cluster.start_replica(number)


def edited_config(folder, *replacements):
    text = CONFIG.read_text()
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    path = folder / "haproxy.cfg"
    path.write_text(text)
    return path


def test_each_replica_gets_a_function_once(cluster, k, rng):
    cluster.await_spread([0, 1, 2])
    table = rng.integers(0, 99, (1024, 1024))
    row = kw.function(lambda p, i: p.select_copy(table, 0, i))
    before = [memory_in_use(cluster, number) for number in range(3)]
    for i in range(9):
        np.testing.assert_array_equal(k.run(row, i), table[i])
    for number in range(3):
        assert abs(memory_in_use(cluster, number) - before[number] - table.nbytes) < MIB


def test_one_clients_stateless_calls_spread_evenly(cluster, k, rng):
    cluster.await_spread([0, 1, 2])
    answered = collections.Counter(k.info().threads - 1 for _ in range(30))
    assert all(9 <= answered[number] <= 11 for number in range(3))

    # An operator's call is a stream. The replica that took it is the one whose log has the refusal.
    before = [cluster.replicas[n].log().count("dim") for n in range(3)]
    for _ in range(3):
        x = rng.integers(0, 9, (3, 4))
        np.testing.assert_array_equal(k.cumsum(x, 1), x.cumsum(1))
        with pytest.raises(kw.InvalidArgument, match="dim"):
            k.cumsum(x, 7)
    eventually(lambda: all(cluster.replicas[n].log().count("dim") > before[n] for n in range(3)))


@pytest.mark.parametrize(
    "id", ["plain", "a,b", "b,a", "x, y;z", 'q"\\=#', " edge ", "100%", "ünï 文", "文" * 85]
)
def test_every_call_of_a_session_reaches_its_replica(cluster, k, id):
    for row in range(6):
        assert k.session(id).copy_index("rows", [row]) == row
    assert k.attach(id)["rows"].numpy().ravel().tolist() == list(range(6))
    assert holders(cluster, id) == [replica_of(id)]


def test_the_whole_id_is_hashed(cluster, k):
    for ids in ([f"{n},same" for n in range(12)], [f"same,{n}" for n in range(12)]):
        assert {holders(cluster, k.session(id).id)[0] for id in ids} == {0, 1, 2}


def test_sessions_are_listed_from_every_replica(cluster, k):
    ids = {k.session(session_on(number, "listed")).id for number in range(3)}
    listed = k.sessions()
    assert ids <= set(listed)
    assert len(listed) == len(set(listed))


def test_only_a_listing_may_choose_its_replica(cluster):
    id = session_on(0, "chosen")
    headers = ("-H", f"kernelwire-session: {id}", "-H", "kernelwire-replica: 1")
    grpcurl(cluster.address, "Sessions/Create", {"id": id}, *headers)
    assert holders(cluster, id) == [0]


def test_a_session_call_without_the_header_is_told_to_add_it(cluster):
    with pytest.raises(GrpcurlError, match="add 'kernelwire-session: bare'"):
        grpcurl(cluster.address, "Sessions/Create", {"id": "bare"})
    assert holders(cluster, "bare") == []
    grpcurl(cluster.address, "Sessions/Create", {"id": "bare"}, "-H", "kernelwire-session: bare")
    assert holders(cluster, "bare") == [replica_of("bare")]


def test_refusals_keep_their_status(k, s):
    """HAProxy resets a stream that the replica ends first, as it does to refuse a call."""
    past_the_limit = np.broadcast_to(np.uint8(1), (4096, MIB))
    for _ in range(10):
        with kw.timeout(5):
            with pytest.raises(kw.InvalidArgument, match="cumsum: dim is 7") as caught:
                k.cumsum([1], 7)
            assert caught.value.step == "cumsum"
            s.accumulator("declared", 1, "int8")
            with pytest.raises(kw.InvalidArgument) as caught:
                s.accumulator("declared", 2, "int8")
            assert caught.value.reason is kw.Reason.NAME_TAKEN
            with pytest.raises(kw.NotFound, match="größe"):
                s["größe"].numpy()
            with pytest.raises(kw.ResourceExhausted):
                k.slice_copy(past_the_limit)


def test_256_mib_stream_through(k, rng):
    assert not k.info().shared_memory
    x = rng.integers(0, 2**62, (32, MIB))
    assert np.array_equal(k.slice_copy(x), x)
    with k.session() as s:
        assert np.array_equal(s.put(x, name="x").numpy(), x)


def test_threads_share_a_connection_for_large_calls(k, s, rng):
    rows = rng.integers(0, 2**62, (12, MIB))

    def write_and_read(index):
        s.copy_index("rows", rows[index], index)
        return np.array_equal(s.select_copy(s["rows"], 0, index).numpy(), rows[index])

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(write_and_read, range(len(rows))))


def test_a_client_holds_results_in_hundreds_of_sessions(k):
    with contextlib.ExitStack() as stack:
        results = [stack.enter_context(k.session()).put([n]) for n in range(330)]
        assert [result.numpy().item() for result in results] == list(range(330))


def test_a_departed_clients_results_are_freed(cluster):
    before = memory_in_use(cluster, 0)
    with kw.connect(cluster.address) as k:
        result = k.session(session_on(0, "departed")).put(np.ones(32 * MIB, np.uint8))
        assert result.shape == (32 * MIB,)
        time.sleep(0.5)  # For the Hold stream to get there.
        assert memory_in_use(cluster, 0) > before + 16 * MIB
    eventually(lambda: memory_in_use(cluster, 0) < before + 16 * MIB)


def test_cancelling_a_call_stops_its_replica(cluster, k):
    id = session_on(0, "cancelled")
    k.session(id).put(np.ones((512, 1024), np.float32), name="a")
    leaving = kw.connect(cluster.address)

    def endless(p, steps):  # Some 100 TFLOP. A body that ignored its row would run only once.
        return p.map(lambda step: ((p["a"] + step) @ p["a"].T)[0, 0], steps)

    before = memory_in_use(cluster, 0)
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(leaving.attach(id).run, endless, np.zeros(200_000, np.uint8))
        eventually(lambda: memory_in_use(cluster, 0) > before + MIB)
        leaving.close()
        assert isinstance(call.exception(), kw.Error)
    k.attach(id).drop("a")  # A write waits for the session's readers.


def test_restarting_the_proxy_moves_no_session_and_loses_no_result(cluster, k):
    sessions = [k.session(session_on(number, "restart")) for number in range(3)]
    results = [s.cumsum(s.put([1, 2, n], name="x"), 0) for n, s in enumerate(sessions)]
    cluster.start_proxy()
    time.sleep(PAST_THE_HOLD_SECONDS)
    for number, s in enumerate(sessions):
        assert k.session(s.id)["x"].numpy().tolist() == [1, 2, number]
        assert results[number].numpy().tolist() == [1, 3, 3 + number]
        assert holders(cluster, s.id) == [number]


def test_a_follower_rides_out_restarts_of_the_proxy_and_its_replica(cluster, k):
    s = k.session(session_on(1, "followed"), durable=True)
    s.accumulator("rows", (), "int64", keep_last=2)
    with s.follow("rows") as follower, kw.timeout(60):
        for row, restart in enumerate(
            [cluster.start_proxy, lambda: restart_replica(cluster, 1), int]
        ):
            s.copy_index("rows", row)
            assert next(follower) == (row, [row])
            restart()
        s.drop("rows")
        with pytest.raises(kw.NotFound):
            next(follower)


def test_results_outlast_the_proxys_timeouts(cluster, k, tmp_path, request):
    request.addfinalizer(cluster.start_proxy)
    cluster.start_proxy(edited_config(tmp_path, (" 24h", " 700ms")))
    result = k.session().cumsum([1, 2, 3], 0)
    time.sleep(1 + PAST_THE_HOLD_SECONDS)
    assert result.numpy().tolist() == [1, 3, 6]


def test_an_added_replica_takes_stateless_calls_and_no_session(cluster, k):
    ids = [f"before-{n}" for n in range(12)]
    for id in ids:
        k.session(id).put([len(id)], name="x")
    cluster.start_replica(3)
    try:
        cluster.await_spread([0, 1, 2, 3])
        assert all(k.session(id)["x"].numpy() == len(id) for id in ids)
        for n in range(12):
            k.session(f"after-{n}")
        with cluster.direct(3) as added:
            assert added.sessions() == []
    finally:
        cluster.replicas[3].kill()
        cluster.names.replicas.remove(3)


@pytest.mark.parametrize("name_is_gone", [False, True])
def test_a_down_replicas_sessions_are_unavailable_and_then_whole(cluster, k, rng, name_is_gone):
    rows = rng.standard_normal((20, 64))
    sessions = [k.session(session_on(n, f"down-{name_is_gone}"), durable=True) for n in range(3)]
    for s in sessions:
        s.extend("rows", rows)
    lost = sessions[1]

    cluster.replicas[1].kill()
    try:
        if name_is_gone:
            cluster.names.replicas.remove(1)
            eventually(lambda: "sessions/kernelwire-1 is going DOWN" in cluster.proxy_log())
        with kw.timeout(1):
            with pytest.raises(kw.Unavailable, match="can't reach session replica 1"):
                k.session(lost.id)
            with pytest.raises(kw.Unavailable):
                lost.extend("rows", rows)
            with pytest.raises(kw.Unavailable):
                k.sessions()
        assert holders(cluster, lost.id) == []
        assert len(sessions[0]["rows"]) == len(sessions[2]["rows"]) == len(rows)
        assert all(k.cumsum([1, 2], 0).tolist() == [1, 3] for _ in range(6))
    finally:
        cluster.start_replica(1)

    np.testing.assert_array_equal(lost["rows"].numpy(), rows)
    assert holders(cluster, lost.id) == [1]


@pytest.mark.parametrize("stop", ["stop", "kill"])
def test_a_writer_rides_out_its_replicas_restart(cluster, k, stop):
    s = k.session(session_on(2, stop), durable=True)
    s.accumulator("rows", 100_000, "int64")

    def restart():
        eventually(lambda: len(s["rows"]) >= 5)
        getattr(cluster.replicas[2], stop)()
        cluster.start_replica(2)

    with ThreadPoolExecutor(1) as pool:
        restarted, count = pool.submit(restart), 0
        while not restarted.done():
            assert s.copy_index("rows", np.full(100_000, count)) == count
            count += 1
        restarted.result()
    assert (s["rows"].numpy() == np.arange(count)[:, None]).all()


def test_tls_ends_at_the_proxy_and_tokens_pass_through(tmp_path, certificate):
    tls = kw.Tls(ca=certificate, server_name="kernelwire.test")
    with Cluster(tmp_path, "--token", "sesame") as cluster:
        cluster.start(TLS_PEM=str(certificate))
        cluster.await_spread([0, 1, 2], tls=tls, token="sesame")
        k = kw.connect(cluster.address, tls=tls, token="sesame", timeout=60)
        with k, k.session() as s:
            assert s.cumsum([1, 2], 0).numpy().tolist() == [1, 3]
        stranger = kw.connect(cluster.address, tls=tls, shared_memory=False)
        with stranger as k, pytest.raises(kw.Unauthenticated):
            k.cumsum([1, 2], 0)


def test_doubling_the_session_replicas_as_the_manual_says(tmp_path):
    (prune,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.S)
    ids = [f"job {n}" for n in range(24)]
    with Cluster(tmp_path) as cluster, kw.connect(cluster.address, timeout=60) as k:
        cluster.start()
        for n, id in enumerate(ids):
            k.session(id, durable=True).put([n], name="x")
        cluster.stop_proxy()
        for n in range(3):
            cluster.replicas[n].stop()
            shutil.copytree(tmp_path / str(n), tmp_path / str(n + 3))
        for n in range(6):
            cluster.start_replica(n)
        exec(prune, {"addresses": [cluster.replicas[n].address for n in range(6)], "token": None})
        cluster.start_proxy(with_replicas(tmp_path, 6), replicas=6)

        assert [k.attach(id)["x"].numpy().item() for id in ids] == list(range(24))
        assert sorted(k.sessions()) == sorted(ids)


def with_replicas(folder, count):
    lines = [line for line in CONFIG.read_text().splitlines(True) if "  server kernelwire-" in line]
    listed = "".join(lines[0].replace("kernelwire-0", f"kernelwire-{n}") for n in range(count))
    return edited_config(folder, ("int(3)", f"int({count})"), ("".join(lines), listed))


def test_another_number_of_replicas_makes_no_session_again(tmp_path):
    ids = [f"job {n}" for n in range(24)]
    with Cluster(tmp_path) as cluster, kw.connect(cluster.address, timeout=60) as k:
        cluster.start()
        for n, id in enumerate(ids):
            k.session(id, durable=True).put([n], name="x")
        cluster.replicas[0].stop()
        (tmp_path / "0/place").unlink()  # As an earlier release left its folder.
        cluster.start_replica(0), cluster.start_replica(3)

        for count in 4, 2, 3:
            cluster.start_proxy(with_replicas(tmp_path, count), replicas=count)
            for n, id in enumerate(ids):
                if replica_of(id, count) == replica_of(id):
                    assert k.session(id, durable=True)["x"].item() == n
                else:
                    with pytest.raises(kw.Error, match="session may be on"), kw.timeout(0.2):
                        k.session(id, durable=True)
        assert sorted(k.sessions()) == sorted(ids)


def test_a_new_proxy_knows_a_stranger_and_a_lost_volume_needs_a_word(tmp_path):
    id, place = session_on(1, "kept"), tmp_path / "1/place"
    with Cluster(tmp_path) as cluster, kw.connect(cluster.address, timeout=60) as k:
        cluster.start()
        k.session(id, durable=True).put([7], "x")
        first = tmp_path / "0/place"
        eventually(lambda: first.exists() and "all settled" in first.read_text())

        def assert_refused():
            for call in lambda: k.session(id, durable=True), k.sessions:
                with pytest.raises(kw.Unavailable, match="write 1/3 to the file"), kw.timeout(1):
                    call()

        cluster.start_replica(3)
        cluster.names.stale[1] = 3
        cluster.start_proxy()
        assert_refused()
        cluster.names.stale.clear()

        cluster.replicas[1].stop(), place.unlink(), cluster.start_replica(1)  # As from a backup.
        assert k.session(session_on(1, "new")).names() == []
        assert k.attach(id)["x"].item() == 7

        cluster.replicas[1].stop(), shutil.rmtree(place.parent), cluster.start_replica(1)
        assert_refused()
        place.write_text("1/3\n"), restart_replica(cluster, 1)
        assert k.session(id, durable=True).names() == []


@pytest.mark.parametrize("impostor", [2, 3], ids=["another's", "a stateless one's"])
def test_a_stale_address_makes_no_session_again(cluster, k, impostor):
    s = k.session(session_on(1, f"stale-{impostor}"), durable=True)
    s.put([7], "x"), k.session(session_on(2, "settled"))
    if impostor == 3:
        cluster.start_replica(3)
    try:
        cluster.names.stale[1] = impostor
        moved = f"kernelwire-1 changed its IP from {host_of(1)} to {host_of(impostor)}"
        eventually(lambda: moved in cluster.proxy_log())
        for call in lambda: k.session(s.id, durable=True), s["x"].numpy, k.sessions:
            with pytest.raises(kw.Unavailable, match="DNS may be stale"), kw.timeout(0.5):
                call()
    finally:
        cluster.names.stale.clear()
    with kw.timeout(10):
        assert (s["x"].item(), holders(cluster, s.id)) == (7, [1])
    if impostor == 3:
        cluster.replicas[3].kill()
        cluster.names.replicas.remove(3)


def test_a_fork_stays_on_its_session_s_replica(cluster, k):
    s = k.session(session_on(1, "forked"))
    s.put(5, "x")
    for copy in [s.fork() for _ in range(6)] + [s.fork(session_on(1, "named fork"))]:
        assert k.attach(copy.id)["x"].item() == 5 and holders(cluster, copy.id) == [1]
    with pytest.raises(kw.FailedPrecondition, match="leave the id out"):
        s.fork(stray := session_on(2, "stray fork"))
    assert holders(cluster, stray) == []
