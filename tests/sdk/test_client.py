import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernelwire as kw
import kernelwire_server
from support.processes import ServerProcess
from support.tensors import assert_same


def test_an_embedded_server():
    with kernelwire_server.serve(threads=3, memory_limit="64MiB") as server:
        with kw.connect(server.address) as k:
            info, result = k.info(), k.cumsum([1, 2], 0)
        assert (info.version, info.threads) == (kw.__version__, 3)
        assert info.limits["memory_bytes"] == info.devices[0].memory_limit == 64 << 20
    assert result.tolist() == [1, 3]
    with pytest.raises(kw.FailedPrecondition, match="closed"):
        k.add(1, 1)
    with kw.connect(server.address) as k, pytest.raises(kw.Unavailable):
        k.add(1, 1)


def test_threads_share_a_client(k):
    def work(number):
        x = np.full(number * 20_000 + 1, number)
        return all((k.add(x, i) == number + i).all() for i in range(20))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))


def test_a_deadline_belongs_to_one_call(k):
    square = np.ones((1000, 1000), np.float32)
    assert k.add(1, 1) == 2
    with kw.timeout(0.2), pytest.raises(kw.DeadlineExceeded):
        k.map(lambda x: (x * square @ square)[0, 0], np.ones(1_000_000, np.float32))
    assert k.add(1, 1) == 2


def test_a_deadline_holds_when_the_server_hangs():
    with ServerProcess() as server, kw.connect(server.address) as k:
        k.add(1, 1)
        server.process.send_signal(signal.SIGSTOP)
        for x in (1, np.ones(1 << 20)):
            with kw.timeout(0.3), pytest.raises(kw.DeadlineExceeded):
                k.add(x, 1)
        server.process.send_signal(signal.SIGCONT)
        assert_same(k.add(x, 1), x + 1)


def test_an_http_proxy_does_not_capture_loopback(server, monkeypatch):
    with ServerProcess() as not_a_proxy:
        monkeypatch.setenv("http_proxy", f"http://{not_a_proxy.address}")
        with kw.connect(server.address) as k:
            assert k.add(1, 1) == 2


def test_handles_can_t_be_pickled(k, s):
    for handle in (k, s, s.put([1])):
        with pytest.raises(kw.FailedPrecondition, match="belong to the process"):
            pickle.dumps(handle)


FORK = """
import gc, os, sys
import numpy as np, kernelwire as kw

with kw.connect(sys.argv[1]) as k, k.session() as s:
    result, array = s.put([1, 2]), k.add(np.zeros(1 << 18), 7)
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        for use in (lambda: k.add(1, 1), result.numpy, s.delete, k.info):
            try:
                use()
            except kw.FailedPrecondition as error:
                print("forked" in str(error))
        os.read(reader, 1)
        print((array == 7).all())
        del result, array, use
        gc.collect()
        sys.exit()  # Leaves both `with` blocks.
    del array
    for _ in range(5):
        k.add(np.zeros(1 << 18), 9)
    os.write(writer, b"x")
    print(os.waitpid(child, 0)[1], result.numpy().tolist(), k.info().shared_memory)
"""


def test_a_forked_child_is_refused_and_releases_nothing(server):
    done = subprocess.run(
        [sys.executable, "-c", FORK, server.address], capture_output=True, text=True, timeout=60
    )
    assert done.stdout.splitlines() == ["True"] * 5 + ["0 [1, 2] True"], done.stderr
