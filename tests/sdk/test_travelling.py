"""Handles go to other processes by pickle or by fork, and connect again there."""

import asyncio
import copy
import pickle

import grpc
import numpy as np
import pytest

import kernelwire as kw
from support.processes import ServerProcess, run_script

COLUMNS = {"n": ((), "int64")}


def copied(thing):
    return pickle.loads(pickle.dumps(thing))


def test_copies_reach_the_same_state(k, s):
    named, table = s.put([1, 2], "named"), s.table("table", COLUMNS, 10, queue=True)
    assert copied(k).add(1, 2) == 3
    assert copied(s).copy_index("named", 3) == 2
    assert (copied(named) * 2).numpy().tolist() == [2, 4, 6]
    copied(table).extend({"n": [7, 8]})
    assert [each.pop(1).rows["n"].item() for each in (copy.deepcopy(table), table)] == [7, 8]


def test_handles_from_different_pickles_work_together(s):
    a, b = copied(s.put([1], "a")), copied(s.put([2], "b"))
    assert copied(s).run(lambda p: a + b).tolist() == [3]


def test_only_the_original_deletes_the_session_or_closes_the_client(k):
    with k.session() as s:
        with copied(k) as other, copied(s) as same:
            same.put([1], "kept")
            assert s.id in other.sessions()
        assert s.names() == ["kept"]
    assert s.id not in k.sessions()


def test_a_copy_doesn_t_mistake_a_new_session_for_its_own(k):
    pickled = pickle.dumps(s := k.session("made twice"))
    s.delete()
    again = k.session("made twice")
    with pytest.raises(kw.NotFound):
        pickle.loads(pickled).names()
    again.delete()


def test_a_pickle_holds_the_token_and_the_timeout_and_needs_no_server_to_load():
    with ServerProcess("--token", "secret") as server:
        pickled = pickle.dumps(kw.connect(server.address, token="secret", timeout=0.3))
        assert pickle.loads(pickled).add(1, 1) == 2
    orphan = pickle.loads(pickled)
    with pytest.raises((kw.Unavailable, kw.DeadlineExceeded)):
        orphan.add(1, 1)


def test_what_can_t_travel_says_what_to_pass(s, server):
    secure = kw.connect(server.address, tls=grpc.ssl_channel_credentials())
    for handle, advice in (s.put([1]), "s.put"), (s.writer("w"), "its session"), (secure, "kw.Tls"):
        with pytest.raises(kw.FailedPrecondition, match=advice):
            pickle.dumps(handle)


def test_awaitable_handles(server):
    async def main():
        async with kw.aio.connect(server.address) as k, k.session() as s:
            named, table = await s.put([1], "named"), await s.table("t", COLUMNS, 5)
            assert await copied(k).add(1, 2) == 3
            async with copied(s) as same:
                await same.copy_index("named", 2)
            await copied(table).append({"n": 1})
            assert ((await copied(named).numpy()).tolist(), len(table)) == ([1, 2], 1)

    asyncio.run(main())


class Scaler:
    def __init__(self, factor):
        self.factor = np.float32(factor)

    @kw.function
    def scale(self, p, x):
        return x * self.factor


def test_a_decorated_method_travels_with_its_instance(k):
    scaler = Scaler(3)
    assert k.run(scaler.scale, [1.0]) == 3
    assert k.run(copied(scaler.scale), [2.0]) == k.run(copied(scaler).scale, [2.0]) == 6


@pytest.mark.slow
def test_a_script_s_function_travels_by_value_in_cloudpickle(server):
    script = """
        import subprocess, sys, cloudpickle, kernelwire as kw

        @kw.function
        def twice(p, x):
            return x * 2

        def make(offset):
            return kw.function(lambda p, x, times=3: p.run(twice, x) * times + offset, batch=True)

        k = kw.connect(sys.argv[1])
        k.run(twice, [1])
        worker = "import pickle, sys; k, *fs = pickle.load(sys.stdin.buffer); "
        worker += "print(fs[0], *(k.run(f, [1]) for f in fs))"
        subprocess.run([sys.executable, "-c", worker], input=cloudpickle.dumps((k, twice, make(1))))
    """
    assert run_script(script, server.address) == ["<Function twice> [2] [7]"]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_dataset_holds_a_table(server, method, tmp_path):
    (path := tmp_path / "train.py").write_text(
        """
import sys, torch, kernelwire as kw

@kw.function
def squared(p, x):
    return x * x

class Rows(torch.utils.data.Dataset):
    def __init__(self, s, table):
        self.s, self.table, self.transform = s, table, squared
    def __len__(self):
        return 40
    def __getitem__(self, key):
        self.s.copy_index("seen", key)
        return self.s.run(self.transform, self.table.get(key)["n"])

if __name__ == "__main__":
    with kw.connect(sys.argv[1]) as k, k.session() as s:
        table = s.table("rows", {"n": ((), "int64")}, keyed=True)
        table.upsert(range(40), {"n": range(40)})
        loader = torch.utils.data.DataLoader(
            Rows(s, table), 8, num_workers=2, multiprocessing_context=sys.argv[2]
        )
        print(torch.cat([*loader]).tolist() == [n * n for n in range(40)])
        print(sorted(s["seen"].numpy()) == [*range(40)])
"""
    )
    script = "import subprocess, sys; subprocess.run([sys.executable, *sys.argv[1:]], check=True)"
    assert run_script(script, str(path), server.address, method) == ["True", "True"]
