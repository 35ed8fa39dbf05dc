"""When sessions and results come and go, and that their memory goes with them."""

import subprocess
import sys
import time

import grpc
import numpy as np
import pytest

import kernelwire as kw
from kernelwire.v1.kernels_pb2_grpc import KernelsStub
from kernelwire.v1.program_pb2 import RunRequest
from support.processes import eventually

MIB = 1 << 20


def test_create_join_list_and_delete(counted):
    k = counted
    with k.session("job-7", ttl=500) as s:
        s.put([1], "b")
        s.put([2], "a")
    assert k.sessions() == ["job-7"]
    assert k.session("job-7").names() == k.attach("job-7").names() == ["a", "b"]
    with pytest.raises(kw.InvalidArgument, match=r"ttl is 9\.0"):
        k.session("job-7", ttl=9)
    del s["a"]
    assert "b" in s
    assert "a" not in s
    with pytest.raises(kw.NotFound, match="no tensor named 'a'"):
        del s["a"]
    s.delete()
    assert k.sessions() == []
    with pytest.raises(kw.NotFound, match="'job-7' does not exist"):
        k.attach("job-7")


def test_a_generated_session_ends_with_its_block(counted):
    with counted.session() as s:
        s.put(np.zeros(MIB), "t")
        assert (counted.sessions(), s.ttl) == ([s.id], 3600)
    assert counted.sessions() == []


@pytest.mark.parametrize("text", ["naïve 名前", " a, b; c ", "%41", "x\ny\0", "../..", "é" * 128])
def test_ids_and_names_stay_text(k, text):
    s = k.session(text)
    s.copy_index(text, 1)
    assert (s.names(), k.attach(text)[text].numpy().tolist()) == ([text], [1])
    s.delete()


def test_a_handle_never_reaches_a_session_made_again(k):
    old = k.session("again")
    table = old.put([[1]], "t")
    old.delete()
    new = k.session("again")
    new.put([[2]], "t")
    stale_uses = (table.numpy, old.names, old.delete, lambda: old.copy_index("t", [3]))
    for use in (*stale_uses, lambda: new.add(table, 1)):
        with pytest.raises(kw.NotFound):
            use()
    assert new["t"].numpy().tolist() == [[2]]
    new.delete()


def test_expiry_frees_the_memory(counted):
    s = counted.session("brief", ttl=1)
    s.put(np.zeros(MIB), "t")
    eventually(lambda: counted.info().memory_in_use == 0)
    with pytest.raises(kw.NotFound):
        s.copy_index("t", 1.0)
    assert counted.sessions() == []


def test_a_long_loop_holds_steady_memory(counted):
    with counted.session() as s:
        x = s.put(np.zeros(2 * MIB, np.float32))
        for _ in range(200):  # Six times the server's memory.
            x = x + 1
        assert x[0].numpy() == 200
        del x
        eventually(lambda: counted.info().memory_in_use < MIB)


@pytest.mark.slow
def test_results_last_while_their_client_lives_and_no_longer(counted, small_server):
    script = (
        "import sys, numpy, kernelwire\n"
        "held = kernelwire.connect(sys.argv[1]).attach('shared').put(numpy.zeros(1 << 21))\n"
        "print(held.name, flush=True)\n"
        "input()"
    )
    s = counted.session("shared")
    ours = s.put([1, 2])
    command = [sys.executable, "-c", script, small_server.address]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:
        theirs = s[peer.stdout.readline().strip()]
        assert theirs.shape == (2 * MIB,)
        peer.kill()
    eventually(lambda: counted.info().memory_in_use < MIB)
    with pytest.raises(kw.NotFound):
        theirs.numpy()
    assert ours.numpy().tolist() == [1, 2]
    s.delete()


def test_a_kept_window_does_not_hold_its_tensor(counted):
    with counted.session() as s:
        window = s.put(np.arange(4 * MIB), "t")[-2:]
        del s["t"]
        eventually(lambda: counted.info().memory_in_use < MIB)
        assert window.numpy().tolist() == [4 * MIB - 2, 4 * MIB - 1]


def test_a_kept_view_does_not_hold_later_growth(counted):
    with counted.session() as s:
        view = s.put(np.ones((1, 1024)), "t").T
        s.copy_index("t", np.ones(1024), 10_000)
        del s["t"]
        eventually(lambda: counted.info().memory_in_use < MIB)
        assert view.shape == (1024, 1)


@pytest.mark.slow
def test_a_new_result_restarts_its_holder_s_grace(server, s):
    program, value = {"parameters": ["x"], "outputs": ["x"]}, {"dtype": "INT32", "ints": [1]}
    with grpc.insecure_channel(server.address) as channel:
        for name in "abcd":  # Six seconds in all, with no Hold stream.
            time.sleep(0 if name == "a" else 2)
            request = RunRequest(
                session=s.id, program=program, inputs=[value], keep=[name], holder="h"
            )
            KernelsStub(channel).Run(request)
    assert [s[name].item() for name in "abcd"] == [1] * 4


def test_a_full_server_still_drops_and_deletes(counted):
    with counted.session() as s:
        rows = 1 << 26
        while rows:  # Fill the memory to the last few bytes.
            try:
                s.copy_index(f"t{len(s.names())}", np.uint8(1), rows - 1)
            except kw.ResourceExhausted:
                rows //= 2
        del s["t0"]
        assert s.copy_index("after", 1) == 0
