"""The vulkan device as a client of a real server sees it."""

import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np
import pytest
import torch

import kernelwire as kw
import kernelwire_server
from kernelwire.dtypes import ALL
from kernelwire_server.devices.vulkan.queue import Queue
from support.tools import ROOT, grpcurl

MIB = 1 << 20

pytestmark = pytest.mark.usefixtures("gpu")  # For its check that there is a driver.


@contextmanager
def serving(**options):
    with kernelwire_server.serve(**options) as server, kw.connect(server.address) as client:
        yield server, client


@pytest.fixture(scope="module")
def service():
    with serving(gpu_memory_limit="64MiB") as service:
        yield service


@pytest.fixture
def k(service):
    return service[1]


@pytest.fixture
def s(k):
    with k.session() as session:
        yield session


def vulkan(k):
    return next(device for device in k.info().devices if device.name == "vulkan")


@contextmanager
def expecting(k, shaders, fallbacks=()):
    """The block runs exactly these kinds of shader, and of CPU fallback."""
    before = vulkan(k)
    yield
    after = vulkan(k)
    assert set(Counter(after.shader_runs) - Counter(before.shader_runs)) == set(shaders)
    assert set(Counter(after.cpu_fallbacks) - Counter(before.cpu_fallbacks)) == set(fallbacks)


def test_info_names_the_adapter_and_the_budget(k):
    assert vulkan(k).adapter.strip()
    assert vulkan(k).memory_limit == 64 * MIB


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ALL, ids=str)
@pytest.mark.parametrize("storage", ["buffer", "texture"])
def test_where_and_the_copies_run_in_shaders(k, s, rng, dtype, storage):
    top = 2 if dtype.kind == "b" else 256
    x, y = rng.integers(0, top, (2, 5, 7 * dtype.itemsize), np.uint8).view(dtype)
    condition = rng.random((3, 1, 7)) < 0.5
    resident = s.put(x, device="vulkan", storage=storage)
    kind = f"{dtype}/texture" if storage == "texture" else str(dtype)

    with expecting(k, [f"select/{kind}"]):
        chosen = s.where(condition, resident, y)
    assert (chosen.device, chosen.storage) == ("vulkan", storage)
    assert chosen.numpy().tobytes() == np.where(condition, x, y).tobytes()

    with expecting(k, [f"copy/{kind}"]):
        assert s.slice_copy(resident, 1, 1, None, 2).numpy().tobytes() == x[:, 1::2].tobytes()
    with expecting(k, {f"copy/{kind}", f"copy/{dtype}"}):
        scattered = s.slice_scatter(resident, y[:, :3], 1, 1, None, 2)
    x[:, 1::2] = y[:, :3]
    assert scattered.numpy().tobytes() == x.tobytes()


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float16", "int32", "float64"])
def test_other_operators_run_in_shaders_or_are_counted(k, s, rng, dtype):
    x = torch.from_numpy(rng.integers(-5, 5, (2, 6, 6)).astype(dtype))
    resident = s.put(x, device="vulkan")
    calls = {
        "scan": lambda on, x: on.cumsum(x, 1),
        "gemm": lambda on, x: on.bmm(x, x),
        "binary": lambda on, x: on.mul(x, x),
        "topk": lambda on, x: on.topk(x, 2)[0],
        "softmax": lambda on, x: on.softmax(x, 2),
    }
    if dtype == "int32":
        del calls["softmax"]
    for primitive, call in calls.items():
        counted = [f"{primitive}/{dtype}"]
        with expecting(k, *(([], counted) if dtype == "float64" else (counted, []))):
            result = call(s, resident)
        assert result.device == "vulkan"
        torch.testing.assert_close(torch.from_numpy(result.numpy()), call(torch, x))


def test_a_chain_is_one_shader_and_may_feed_a_reduction(k, s, rng):
    a, b = torch.from_numpy(rng.standard_normal((2, 5, 300), np.float32))
    resident = [s.put(x, device="vulkan") for x in (a, b)]
    for counter, function in [
        ("elementwise/float32", lambda on, a, b: on.tanh(a * b + 1) * a),
        ("reduce/float32", lambda on, a, b: ((a - b) ** 2).sum(1)),
    ]:
        before = vulkan(k).shader_runs.get(counter, 0)
        with expecting(k, [counter]):
            got = s.run(function, *resident)
        assert vulkan(k).shader_runs[counter] == before + 1
        torch.testing.assert_close(torch.from_numpy(got), function(torch, a, b))


def test_sorting_falls_back(k, s):
    x = s.put(np.int32([3, 1, 2]), device="vulkan")
    with expecting(k, [], ["sort/int32"]):
        values, indices = s.sort(x)
    assert (values.numpy().tolist(), indices.numpy().tolist()) == ([1, 2, 3], [1, 2, 0])


def test_a_program_is_one_submission(k, s, rng):
    queries, keys = (torch.from_numpy(rng.standard_normal((n, 8), np.float32)) for n in (3, 50))
    table = s.put(keys, device="vulkan")

    def attend(on, q, t):
        scores = q @ t.T
        return on.softmax(on.where(scores > 0, scores, -1e9), -1) @ t

    counts = []
    for _ in range(3):  # The pool may give idle memory back during one, which ends a batch.
        before = vulkan(k).submissions
        got = s.run(attend, queries, table)
        counts.append(vulkan(k).submissions - before)
    assert min(counts) == 1
    torch.testing.assert_close(torch.from_numpy(got), attend(torch, queries, keys))


def test_two_devices_are_an_error_until_one_tensor_moves(s):
    here, there = s.put(np.int32([1, 2])), s.put(np.int32([10, 20]), device="vulkan")
    with pytest.raises(kw.InvalidArgument, match=r"on cpu.*on vulkan"):
        s.add(here, there)
    for device, total in [
        ("vulkan", s.add(s.put(here, device="vulkan"), there)),
        ("cpu", s.add(here, s.put(there, device="cpu"))),
    ]:
        assert (total.device, total.numpy().tolist()) == (device, [11, 22])


@pytest.mark.parametrize("dtype", ["uint8", "float16", "int64"])
def test_accumulator_rows_need_not_be_whole_words(s, rng, dtype):
    rows = s.accumulator("rows", (3,), dtype, device="vulkan")
    expected = np.zeros((302, 3), dtype)
    for index in 0, 1, 5, 2, 0, 300, 301, 299:
        expected[index] = rng.integers(1, 99, 3)
        assert s.copy_index("rows", expected[index], index) == index
    assert rows.device == "vulkan"
    np.testing.assert_array_equal(rows.numpy(), expected)


@pytest.mark.slow
def test_a_program_past_the_budget_changes_nothing(k, s):
    rows = s.put(np.uint8([[1, 2, 3], [4, 5, 6]]), "rows", device="vulkan")
    ballast = s.put(np.zeros(40 * MIB, np.uint8), device="vulkan")

    def too_much(p):
        p.copy_index("rows", np.uint8([7, 7, 7]), 0)
        p.copy_index("rows", np.uint8([8, 8, 8]))
        return p.add(ballast, ballast)

    in_use = vulkan(k).memory_in_use
    with pytest.raises(kw.ResourceExhausted, match="--gpu-memory-limit"):
        s.run(too_much)
    assert vulkan(k).memory_in_use == in_use
    s.copy_index("rows", np.uint8([9, 9, 9]), 3)
    assert rows.numpy().tolist() == [[1, 2, 3], [4, 5, 6], [0, 0, 0], [9, 9, 9]]


@pytest.mark.slow
def test_a_deadline_stops_a_long_program_and_undoes_its_writes(s):
    rows = s.put(np.int32([[1], [2]]), "rows", device="vulkan")
    x = s.put(np.eye(1024, dtype=np.float32)[None], device="vulkan")

    def endless(p, x):
        p.copy_index("rows", [7], 0)
        for _ in range(5000):
            x = p.bmm(x, x)
        return x

    with pytest.raises(kw.DeadlineExceeded), kw.timeout(1):
        s.run(endless, x)
    with kw.timeout(30):
        assert rows.numpy().tolist() == [[1], [2]]


@pytest.mark.slow
def test_dropping_and_replacing_a_tensor_in_use(s):
    done = threading.Event()

    def churn():
        value = 0
        while not done.is_set():
            value += 1
            s.put(np.full(50_001, value, np.int32), "x", device="vulkan")
            s.put(np.full(50_001, -1, np.int32), device="vulkan")  # Takes a block just freed.
            if value % 4 == 0:
                del s["x"]

    with ThreadPoolExecutor(1) as pool:
        churning = pool.submit(churn)
        try:
            reads = 0
            while reads < 20 and not churning.done():
                with suppress(kw.NotFound):
                    doubled = s.add(s["x"], s["x"]).numpy()
                    assert doubled.min() == doubled.max() > 0
                    reads += 1
        finally:
            done.set()
        churning.result()


@pytest.fixture
def workers(monkeypatch):
    """The worker processes that the test's server starts."""
    started = []

    class Recorded(Queue):
        def __init__(self, number):
            super().__init__(number)
            started.append(self.process)

    monkeypatch.setattr("kernelwire_server.devices.vulkan.device.Queue", Recorded)
    return started


@pytest.mark.slow
def test_after_a_lost_device_the_server_carries_on(workers):
    with serving() as (_, k), k.session() as s:
        lost = s.put(np.int32([[1, 2]]), "lost", device="vulkan")
        safe = s.put(np.int32([3, 4]))
        workers[0].kill()  # wgpu aborts when a submission finds the device lost.

        for use in lost.numpy, lambda: s.cumsum(lost, 0), lambda: s.copy_index("lost", [5, 6]):
            with pytest.raises(kw.DataLoss, match="vulkan device was lost"):
                use()
        assert s.cumsum(safe, 0).numpy().tolist() == [3, 7]
        assert vulkan(k).memory_in_use == 0

        again = s.put(safe, device="vulkan")
        with pytest.raises(kw.DataLoss):
            s.add(lost, again)
        assert s.add(s.put([[1, 2]], "lost", device="vulkan"), again).numpy().tolist() == [[4, 6]]
    assert [worker.returncode is None for worker in workers] == [False, False]


@pytest.mark.slow
@pytest.mark.parametrize("missing", ["wgpu", "driver"])
def test_asking_for_an_absent_device_says_what_to_install(monkeypatch, tmp_path, missing):
    if missing == "wgpu":
        monkeypatch.setitem(sys.modules, "wgpu", None)
        advice = r'needs wgpu.*pip install "\.\[gpu\]"'
    else:
        for variable in "VK_DRIVER_FILES", "VK_ICD_FILENAMES":
            monkeypatch.setenv(variable, str(tmp_path / "absent.json"))
        advice = "no Vulkan driver.*mesa-vulkan-drivers"
    with serving() as (_, k), k.session() as s:
        with pytest.raises(kw.FailedPrecondition, match=advice):
            s.put([1], device="vulkan")
        assert [device.name for device in k.info().devices] == ["cpu"]
        assert k.cumsum([1, 2], 0).tolist() == [1, 3]


@pytest.mark.slow
def test_a_software_adapter_gets_a_warning(server):
    with kw.connect(server.address) as k:
        adapter = k.info().devices[-1].adapter
    assert ("adapter is software" in server.log()) == adapter.endswith(", software")


@pytest.mark.slow
def test_grpcurl(service, k, s):
    def call(method, **request):
        return grpcurl(service[0].address, method, request)

    def ref(name):
        return {"ref": {"session": s.id, "name": name}}

    x = {"dtype": "FLOAT32", "shape": [3], "floats": [1, 2, 3]}
    call("Sessions/Put", session=s.id, name="x", value=x, device="vulkan", storage="texture")
    with expecting(k, ["select/float32/texture"]):
        reply = call(
            "Kernels/Where",
            condition={"dtype": "BOOL", "shape": [3], "bools": [True, False, True]},
            input=ref("x"),
            other={"dtype": "FLOAT32", "floats": [-1]},
        )
    assert reply["output"]["floats"] == [1, -1, 3]
    call("Sessions/Put", session=s.id, name="moved", value=ref("x"), device="cpu")
    assert (s["moved"].device, s["moved"].numpy().tolist()) == ("cpu", [1, 2, 3])


@pytest.mark.slow
def test_the_benchmark_runs():
    command = [sys.executable, ROOT / "benchmarks" / "gpu.py", "--smoke"]
    assert "10 rows gave PyTorch's results" in subprocess.check_output(command, text=True)


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
def test_the_std_of_a_chain_keeps_its_range_in_a_map_too(s, device):
    x = torch.tensor([[1.0, -2, 4]]) * torch.tensor([[1e30], [1], [1e-30]])
    t = s.put(x, device=device)
    for got in s.run(lambda p: ((t * 3 - t).std(1), p.map(lambda row: (row * 3 - row).std(), t))):
        np.testing.assert_allclose(got, (x * 3 - x).std(1), 1e-6)
