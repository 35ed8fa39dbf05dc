"""`dump` and `restore`."""

import contextlib
import itertools
import json
import os
import resource
import threading
from pathlib import Path

import grpc
import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from safetensors.torch import load_file
from safetensors.torch import save_file as save_torch

import kernelwire as kw
from kernelwire.api import dumps
from kernelwire.v1.sessions_pb2 import DumpRequest, RestoreRequest
from kernelwire.v1.sessions_pb2_grpc import SessionsStub
from support.processes import eventually, run_script
from support.stored_tables import assert_tables_are_whole
from support.stubs import refused
from support.tensors import ALL, assert_same, random_array, random_shape
from support.vulkan import require_device

MIB = 1 << 20


def contents(k, id):
    s = k.attach(id)
    return {each: s[each.name].numpy().tobytes() for each in k.inspect(id)[1]}


def fill(s, rng):
    for dtype in ALL:
        s.put(random_array(rng, random_shape(rng), dtype), dtype)
    s.put(np.arange(400_000), "__metadata__")
    s.accumulator("ring", 999, "int16", keep_last=40)
    s.extend("ring", random_array(rng, (103, 999), "int16"))
    s.accumulator("emptied", (), "bool", keep_last=2)
    s.extend("emptied", [True] * 5)
    s.truncate("emptied", 0)
    s.accumulator("capped", 2, "float32", max_rows=0)
    s.table("replay", {"x": ((), "int64")}, capacity=3).extend({"x": np.arange(7)})


def test_everything_comes_back_and_lasts(start, command, rng, tmp_path):
    server = start("--state-dir", tmp_path / "state")
    fill(server.ann.session("old", durable=True), rng)
    expected, there = contents(server.ann, "old"), ("--address", server.address, "--token", "ann")
    command("dump", "old", "dump", *there)
    command("restore", "new", "dump", *there)
    assert "not durable" in command("restore", "elsewhere", "dump", notes=True)
    command("rm", "elsewhere")
    server.kill()

    k = start("--state-dir", tmp_path / "state").ann
    assert contents(k, "new") == expected
    s = k.attach("new")
    assert s.copy_index("ring", np.ones(999, np.int16)) == 103 and s["ring"].first_index == 64
    assert s.table("replay").append({"x": 9}) == 7
    assert load_file("dump")["ring"].shape == (40, 999)


@pytest.mark.parametrize("version", range(1, dumps.VERSION + 1))
def test_every_format_opens(k, version):
    k.restore("format", Path(__file__).with_name(f"format-{version}.safetensors"), durable=False)
    with k.attach("format") as s:
        assert s.copy_index("ring", [6, 7]) == 3
        assert (s["ring"].numpy().tolist(), s["ring"].first_index) == ([[4, 5], [6, 7]], 2)
        assert_same(s["__metadata__"].numpy(), torch.tensor(1.5, dtype=torch.bfloat16))
        assert {each.name: each.max_rows for each in k.inspect(s.id)[1]}["log"] == 4
        if version >= 3:
            assert_tables_are_whole(s)
        s.delete()


def test_a_gpu_s_tensors(k, s, command):
    require_device(k, "vulkan")
    s.put(np.arange(700_000, dtype=np.float32), "texture", "vulkan", "texture")
    s.accumulator("ring", 3, "int8", device="vulkan", keep_last=2)
    s.extend("ring", np.arange(15, dtype=np.int8).reshape(5, 3))
    k.dump(s.id, "dump")
    with k.session() as same, k.session() as moved:
        k.restore(same.id, "dump")
        command("restore", moved.id, "dump", "--device", "cpu")
        assert contents(k, same.id) == contents(k, s.id)
        assert list(contents(k, moved.id).values()) == list(contents(k, s.id).values())
        assert moved["ring"].device == moved["texture"].device == "cpu"


@pytest.mark.slow
def test_more_tensors_than_a_program_has_steps(k, s, tmp_path):
    k.restore(s.id, {f"t{n}": np.array([n]) for n in range(10_500)})
    k.dump(s.id, tmp_path / "dump")
    assert {name: int(t) for name, t in load_file(tmp_path / "dump").items()} == {
        f"t{n}": n for n in range(10_500)
    }
    assert [each.name for each in k.inspect(s.id)[1]] == s.names() and len(s.names()) == 10_500


def test_an_empty_session(k, s, tmp_path):
    k.dump(s.id, tmp_path / "dump")
    k.restore("from nothing", tmp_path / "dump")
    assert k.attach("from nothing").names() == []
    k.delete_session("from nothing")


def test_a_dump_is_of_one_moment_and_holds_up_no_writer(server, k, s):
    @kw.function
    def step(p, n):
        p.update("a", [0, 2], p.full((2, MIB), n))
        p.copy_index("z", p.full(MIB, n), 0)

    s.put(np.zeros((3, MIB), np.int64), "a")
    s.put(np.zeros((1, MIB), np.int64), "z")
    with grpc.insecure_channel(server.address) as channel:
        replies = SessionsStub(channel).Dump(DumpRequest(session=s.id))
        assert next(replies).count == 2
        with kw.timeout(20):
            s.run(step, 1)
            s.truncate("a", 1)
            s.extend("a", np.ones((1, MIB), np.int64))
            s.drop("z")
        assert b"".join(each.chunk for each in replies) == bytes(32 * MIB)


def test_a_durable_session_that_is_larger_than_memory(start, tmp_path):
    k = start("--state-dir", tmp_path / "state", "--memory-limit", "24MiB").ann
    s, done = k.session("large", durable=True), threading.Event()
    for n in range(8):
        s.put(np.full((6, MIB), n, np.uint8), f"t{n}")

    def write():
        for n in range(1, 200):
            s.run(
                lambda p, n=n: [
                    p.copy_index(name, p.full(MIB, n, dtype="uint8"), 0) for name in ("t0", "t7")
                ]
            )
            if done.is_set():
                return

    (writer := threading.Thread(target=write)).start()
    eventually(lambda: s["t0"][0, 0].item())
    k.dump("large", tmp_path / "dump")
    done.set()
    writer.join()
    tensors = load_file(tmp_path / "dump")
    assert tensors["t0"][0].equal(tensors["t7"][0])
    assert [tensors[f"t{n}"][1:].unique().tolist() for n in range(8)] == [[n] for n in range(8)]


def test_another_tool_s_file(command, k, s):
    tensors = {
        "w": torch.randn(3, 2).bfloat16(),
        "step": torch.tensor(7),
        "m": torch.ones(0, 2).bool(),
    }
    save_torch(tensors, "plain", {"format": "pt"})
    command("restore", s.id, "plain")
    for name, tensor in tensors.items():
        assert_same(s[name].numpy(), tensor)


def test_neither_overwrites_unless_told_to(command, s):
    refusal = "exists already, and overwrite is not set; pass --force"
    s.put([1], "a")
    Path("dump").write_text("precious")
    assert f"dump {refusal}" in command("dump", s.id, "dump", status=1)
    assert Path("dump").read_text() == "precious"
    s.put([2], "b")
    command("dump", s.id, "dump", "--force")
    s.drop("a")
    s.put([3], "b")
    s.put([4], "c")
    assert f"'b' {refusal}" in command("restore", s.id, "dump", status=1)
    assert s.names() == ["b", "c"]
    command("restore", s.id, "dump", "--force")
    assert [s[name].item() for name in "abc"] == [1, 2, 4]


def test_no_flipped_bit_restores(k, s, tmp_path):
    s.accumulator("ring", 2, "int8", keep_last=2)
    s.extend("ring", [[1, 2], [3, 4], [5, 6]])
    s.put(np.ones((0, 3), np.float16), "e")  # Its shape can change, and its size stay.
    k.dump(s.id, path := tmp_path / "dump")
    whole = path.read_bytes()
    with path.open("r+b", 0) as file:
        for at, bit in itertools.product(range(len(whole)), range(8)):
            os.pwrite(file.fileno(), bytes([whole[at] ^ 1 << bit]), at)
            with pytest.raises(kw.DataLoss, match="damaged"):
                k.restore("never made", path)
            os.pwrite(file.fileno(), whole[at : at + 1], at)
    assert "never made" not in k.sessions()


@pytest.mark.slow
def test_neither_holds_a_tensor_in_the_client_s_memory(server, s, tmp_path):
    script = """
        import resource, sys, threading, kernelwire as kw

        threading.stack_size(1 << 20)
        k, (id, path) = kw.connect(sys.argv[1]), sys.argv[2:]

        def there_and_back():
            k.dump(id, path, overwrite=True)
            k.attach(id).drop("x")
            k.restore(id, path)

        k.attach(id).put([1], "x")
        there_and_back()  # This starts the threads, whose stacks count too.
        k.attach(id).run(lambda p: p.put(p.arange(12 << 20), "x"))
        used = next(int(line.split()[1]) for line in open("/proc/self/status") if "VmData" in line)
        resource.setrlimit(resource.RLIMIT_DATA, ((used << 10) + (80 << 20), -1))
        there_and_back()
    """
    run_script(script, server.address, s.id, tmp_path / "dump")
    assert s.run(lambda p: (p["x"] == p.arange(12 * MIB)).all())


def saved_by(save):
    def write(path):
        with open(path, "wb") as file:
            save(file)

    return write


def with_settings(**settings):
    described = {"version": settings.pop("version", 1), "tensors": {"z": settings}}
    metadata = {"kernelwire.session": json.dumps(described)}
    return lambda path: save_file({"a": np.ones(2), "z": np.ones(3)}, path, metadata)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: Path(path).write_text("text"), "is no safetensors file"),
        (saved_by(lambda file: np.savez(file, a=np.ones(2))), "but a NumPy .npz archive"),
        (saved_by(lambda file: np.save(file, np.ones(2))), "but a NumPy .npy file"),
        (saved_by(lambda file: torch.save({"a": torch.ones(2)}, file)), "but a PyTorch file"),
        (
            saved_by(lambda file: torch.save([], file, _use_new_zipfile_serialization=False)),
            "but a PyTorch file",
        ),
        (saved_by(lambda file: file.write(b"PK\3\4 and no more")), "but a zip archive"),
        (
            lambda path: save_torch({"z": torch.ones(1).to(torch.float8_e5m2)}, path),
            "'z' is F8_E5M2",
        ),
        (lambda path: save_file({"a": np.ones(1), "z" * 300: np.ones(1)}, path), "limit is 256"),
        (lambda path: save_file({"z": np.ones([1] * 17)}, path), "17 dimensions"),
        (with_settings(version=4), "format version 4"),
        (with_settings(keep_last="many"), "metadata is damaged"),
        (with_settings(name="a"), "have one name"),
        (with_settings(keep_last=2), "can't have max_rows=None, keep_last=2"),
        (with_settings(first_index=2), "can't have"),
        (with_settings(max_rows=2), "past the max_rows"),
        (with_settings(keep_last=3, first_index=2**63 - 2), "the last that 'z' can have"),
        (with_settings(device="tpu"), "device is 'tpu'"),
    ],
)
def test_a_bad_file_changes_nothing(command, k, s, write, cause):
    write("bad")
    for id in s.id, "never made":
        assert cause in command("restore", id, "bad", status=1)
    assert s.names() == [] and "never made" not in k.sessions()


def test_a_restore_that_breaks_off_leaves_nothing(counted, small_server):
    tensors = [{"name": name, "dtype": "UINT8", "shape": [2]} for name in "ab"]
    messages = [
        RestoreRequest(session="half", count=2, tensors=tensors),
        RestoreRequest(chunk=b"ab"),
    ]
    with grpc.insecure_channel(small_server.address) as channel:
        with refused("INVALID_ARGUMENT", "the stream ended after 0 of tensor 1, 'b'"):
            SessionsStub(channel).Restore(iter(messages))
        with refused("INVALID_ARGUMENT", "count is 3, and 2 tensors were listed"):
            SessionsStub(channel).Restore(iter([RestoreRequest(count=3, tensors=tensors)]))
    with pytest.raises(kw.ResourceExhausted, match="--memory-limit"):
        counted.restore("half", {name: np.zeros(200 * MIB, np.uint8) for name in "ab"})
    assert counted.sessions() == []


def test_a_refused_restore_closes_its_file_in_peace(command, s):
    save_file({f"t{n}": np.ones(2 * MIB) for n in range(4)}, "large")
    s.put(1, "t0")
    for _ in range(10):
        assert "'t0' exists already" in command("restore", s.id, "large", status=1)


def test_durable_is_never_ignored(command, s):
    np.save("x.npy", [1])
    assert "exists with durable=False" in command("put", s.id, "x", "x.npy", "--durable", status=1)


@pytest.mark.parametrize("joined", [False, True])
def test_a_restore_in_progress_counts_for_its_owner_until_it_is_cancelled(start, joined):
    server, go_on = start("--owner-memory-limit", "64MiB"), threading.Event()

    def messages():
        tensors = [{"name": "x", "dtype": "UINT8", "shape": [60 * MIB]}]
        yield RestoreRequest(session="new", count=1, tensors=tensors)
        go_on.wait(30)

    k = server.ann
    with grpc.insecure_channel(server.address) as channel:
        token = [("authorization", "Bearer ann")]
        restore = SessionsStub(channel).Restore.future(messages(), metadata=token)
        eventually(lambda: k.info().memory["calls"] >= 60 * MIB)
        with pytest.raises(kw.ResourceExhausted, match="60 MiB in calls"), k.session() as other:
            other.put(np.ones(MIB), "y")
        if joined:
            k.session("new")
        restore.cancel()
        go_on.set()
    eventually(lambda: k.info().memory["calls"] < MIB)
    assert k.info().owner_memory["calls"] == 0 and k.sessions() == ["new"] * joined


def test_a_dump_that_fails_leaves_no_file(command, s):
    s.put(np.ones(MIB), "x")
    assert "does not exist" in command("dump", "nobody", "dump", status=1)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    for most in MIB, 8 * MIB + 1:  # It runs out while it receives, and then while it saves.
        with contextlib.ExitStack() as stack:
            stack.callback(resource.setrlimit, resource.RLIMIT_FSIZE, before)
            resource.setrlimit(resource.RLIMIT_FSIZE, (most, before[1]))
            assert "File too large" in command("dump", s.id, "dump", status=1)
    assert os.listdir() == []
