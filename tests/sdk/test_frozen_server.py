"""A timeout holds on every call, even if the server reads nothing more.

Nothing here is timed. Without its timeout a call would wait for as long as the server is stopped,
or until the kernel gives up on the connection, and its error would then be another.
"""

import pytest

from support.processes import ServerProcess, run_script

pytestmark = pytest.mark.slow

SCRIPT = """
    import asyncio, os, signal, sys, threading, numpy as np, kernelwire as kw

    address, pid, folder = sys.argv[1], int(sys.argv[2]), sys.argv[3]
    large = np.ones(1 << 22)

    def outcome(call):
        try:
            call()
        except kw.Error as error:
            return type(error).__name__
        return "done"

    def within(seconds, call):
        with kw.timeout(seconds):
            call()

    def leave(block):
        with block:
            pass

    def calls_on(shared):
        k = kw.connect(address, timeout=0.5, shared_memory=shared)
        a = kw.aio.connect(address, timeout=0.5, shared_memory=shared)
        with kw.timeout(60):
            s, left, awaited = k.session(), k.session(), asyncio.run(open_session(a))
            t, result = s.put([1.0], "t"), s.put([1.0])
            follower, table = s.follow("t"), s.table("table", {"x": ((), "int8")}, 4)
            writer, awaited_writer = s.writer("rows"), awaited.writer("rows")
        clogging = [lambda: k.neg(large), lambda: asyncio.run(a.neg(large))]
        calls = {
            "small": lambda: k.add(1, 2),
            "result": lambda: result + 1,
            "shape": lambda: t.shape,
            "sessions": k.sessions,
            "session": k.session,
            "info": k.info,
            "dump": lambda: k.dump(s.id, f"{folder}/{shared}"),
            "restore": lambda: k.restore("copy", {"x": large}),
            "follow": lambda: s.follow("t"),
            "next": lambda: within(0.5, follower.__next__),
            "sample": lambda: table.sample(1),
            "writer": lambda: (writer.append(large), writer.flush()),
            "leaving": lambda: leave(left),
            "aio small": lambda: asyncio.run(a.add(1, 2)),
            "aio put": lambda: asyncio.run(awaited.put(large)),
            "aio writer": lambda: asyncio.run(write(awaited_writer)),
            "aio queued": lambda: asyncio.run(queued(b)),
        }
        b = kw.aio.connect(address, shared_memory=shared)
        asyncio.run(b.add(1, 2))
        return clogging, calls, [k.close, lambda: asyncio.run(a.close())]

    async def open_session(a):
        return await a.session()

    async def write(w):
        async with w:
            await w.append(1)

    async def queued(b):
        ahead = [asyncio.create_task(b.add(1, 2)) for _ in range(64)]
        await asyncio.sleep(0)
        with kw.timeout(0.5):
            await b.add(1, 2)

    def together(calls):
        found = {}
        note = lambda name: found.update({name: outcome(calls[name])})
        threads = [threading.Thread(target=note, args=(name,)) for name in calls]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert found.keys() == calls.keys()
        return found

    ways = [calls_on(shared) for shared in (True, False)]
    os.kill(pid, signal.SIGSTOP)
    print({outcome(call) for clogging, _, _ in ways for call in clogging})
    found = together({(at, name): way[1][name] for at, way in enumerate(ways) for name in way[1]})
    print({name: end for name, end in found.items() if end != "DeadlineExceeded"})
    print({outcome(close) for _, _, closes in ways for close in closes}, os.listdir(folder))
"""


def test_every_call_ends_and_so_does_the_process(tmp_path):
    with ServerProcess() as server:
        printed = run_script(SCRIPT, server.address, server.pid, tmp_path, seconds=60)
        server.thaw()
    assert printed == ["{'DeadlineExceeded'}", "{}", "{'done'} []"]
