"""A forked child connects afresh, with its parent's handles or its own. Its arrays are its own."""

import pytest

from support.processes import run_script

pytestmark = pytest.mark.slow

INHERITED = """
import gc, os, sys
import numpy as np, kernelwire as kw

with kw.connect(sys.argv[1]) as k, k.session() as s:
    result, array = s.put([1, 2]), k.add(np.zeros(1 << 18), 7)
    rows, follower = s.writer("rows"), s.follow(s.put([0], "rows").name)
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        print(k.info().shared_memory and (result + 1).numpy().tolist() == [2, 3])
        for use in (lambda: rows.append(1), lambda: next(follower)):
            try:
                use()
            except kw.FailedPrecondition as error:
                print("forked" in str(error))
        os.read(reader, 1)
        print((array == 7).all())
        del result, array, use
        gc.collect()
        s.copy_index("rows", 1)  # It would take the result's name along, to be freed.
        sys.exit()  # Leaves both `with` blocks.
    del array
    for _ in range(5):
        k.add(np.zeros(1 << 18), 9)
    os.write(writer, b"x")
    print(os.waitpid(child, 0)[1], result.numpy().tolist(), k.info().shared_memory)
"""


def test_a_forked_child_uses_its_parent_s_handles_and_releases_nothing(server):
    assert run_script(INHERITED, server.address) == ["True"] * 4 + ["0 [1, 2] True"]


def test_children_share_no_request_ids_and_free_their_own_results(server):
    script = """
        import os, sys, time, kernelwire as kw

        with kw.connect(sys.argv[1]) as k, k.session() as s:
            kept = s.put([1])
            for _ in range(3):
                if os.fork() == 0:
                    s.copy_index("rows", 1)
                    (kept + 1).numpy()
                    while k.inspect(s.id)[0].results > 1:
                        time.sleep(0.01)
                    os._exit(0)
                os.wait()
            print(s.copy_index("rows", 1), kept.numpy())
    """
    assert run_script(script, server.address) == ["3 [1]"]


CHILDREN = """
import os, signal, sys, threading, time
import grpc, numpy as np, kernelwire as kw

address = sys.argv[1]
k = kw.connect(address)
s = k.session()
s.put(np.ones(4), "t")

def fork(connects=True):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        try:
            if connects:
                with kw.connect(address) as own:
                    assert (own.attach(s.id)["t"] + 1).numpy().sum() == 8
                    assert own.cumsum(np.ones(100_000), 0)[-1] == 100_000
        except kw.FailedPrecondition as error:
            os._exit(2 if "fork between calls" in str(error) else 1)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

def background(work):
    threading.Thread(target=work, daemon=True).start()
"""


@pytest.mark.parametrize(
    "before",
    [
        "k.add(1, 2)",
        "result = s['t'] + 1",
        "kw.connect(address).add(1, 2)",
        "with kw.connect(address) as other: other.add(1, 2)",
        "background(lambda: [k.add(1, 2) for _ in range(20)])",
    ],
)
def test_a_child_connects_afresh(server, before):
    script = f"{CHILDREN}\ncodes = set()\nfor _ in range(12):\n {before}\n codes.add(fork())\n"
    assert run_script(script + "print(codes)", server.address) == ["{0}"]


@pytest.mark.parametrize(
    "call",
    [
        "k.map(lambda x: (x * square @ square)[0, 0], np.ones(10**6, 'f4'))",
        "[streaming.add(square, 1) for _ in range(10**6)]",
    ],
    ids=["a long call", "transfers"],
)
def test_a_child_forked_during_a_call_connects_afresh(server, call):
    script = f"""{CHILDREN}
square, streaming = np.ones((1000, 1000), "f4"), kw.connect(address, shared_memory=False)
background(lambda: {call})
time.sleep(0.5)
print({{fork() for _ in range(12)}}, k.add(1, 2))
"""
    assert run_script(script, server.address) == ["{0} 3"]


def test_a_child_forked_during_another_library_s_call_is_told_so(server):
    script = f"""{CHILDREN}
channel = grpc.insecure_channel(address)
watch = channel.unary_stream("/grpc.health.v1.Health/Watch")(b"")
next(watch)
# That library's own channel sometimes aborts the child before any of our code runs.
print({{fork() for _ in range(8)}} - {{-signal.SIGABRT}}, k.add(1, 2))
"""
    assert run_script(script, server.address) == ["{2} 3"]


def test_a_call_goes_on_through_forks_that_never_pause(server):
    script = f"""{CHILDREN}
rows = []
background(lambda: rows.extend([s.copy_index("rows", 1) for _ in range(50)]))
while not rows:
    fork(connects=False)
print(rows == list(range(50)))
"""
    assert run_script(script, server.address) == ["True"]


def test_a_child_holds_none_of_its_parent_s_local_sockets(server):
    script = """
        import os, sys, kernelwire as kw
        from kernelwire.wire.local_socket import LocalSocket

        def is_open(descriptor):
            return os.path.exists(f"/proc/self/fd/{descriptor}")

        sockets, write = [], LocalSocket.write
        LocalSocket.write = lambda end, message: (sockets.append(end), write(end, message))
        k = kw.connect(sys.argv[1])
        k.add(1, 2)
        descriptor = sockets[0].descriptor
        if (child := os.fork()) == 0:
            print(is_open(descriptor), flush=True)
            k.close()
            os._exit(0)
        os.waitpid(child, 0)
        print(k.add(1, 2), len(set(sockets)), os.get_inheritable(descriptor))
    """
    assert run_script(script, server.address) == ["False", "3 1 False"]


def test_writes_after_a_fork_stay_in_their_process(server):
    script = """
        import os, sys, numpy as np, kernelwire as kw

        def fork(work):
            if (child := os.fork()) == 0:
                os._exit(work())
            return lambda: os.waitpid(child, 0)[1]

        def hold(value):
            return all((array == value).all() for array in arrays)

        def write(value):
            for array in arrays:
                array[...] = value
            return 0

        def child():
            os.read(reader, 1)  # The parent has written.
            before = hold(1)
            write(3)
            fork(lambda: write(4))()
            return not (before and hold(3))

        k, ones = kw.connect(sys.argv[1]), np.ones(1 << 17)
        with kw.connect(sys.argv[1]) as closed:
            arrays = [closed.abs(ones)]
        arrays += [k.abs(ones) for _ in range(5)][-2:]  # These come in spare segments.
        arrays += [k.empty(1 << 20), k.abs(ones)[100:], np.from_dlpack(k.abs(ones))]
        maps = [line.split()[0].split("-") for line in open("/proc/self/maps") if "memfd:" in line]
        print(all(any(int(a, 16) <= x.ctypes.data < int(b, 16) for a, b in maps) for x in arrays))
        write(1)
        reader, writer = os.pipe()
        wait = fork(child)
        write(2)
        os.write(writer, b"x")
        print(wait(), fork(lambda: write(5))(), hold(2))
        print([k.mean(array).item() for array in arrays])
    """
    assert run_script(script, server.address) == ["True", "0 0 True", str([2.0] * 6)]


def test_calls_in_flight_and_their_results_are_untouched_by_forks(server):
    script = """
        import os, sys, threading, numpy as np, kernelwire as kw

        k, results, wrong, stop = kw.connect(sys.argv[1]), [], [], threading.Event()

        def call(size):
            own, step = k.empty(size, "int32"), 0
            while not stop.is_set():
                own[:] = step = step + 1
                results.append((k.add(own, np.full(size, step, np.int32)), 2 * step))
                array, expected = results.pop(0) if len(results) > 4 else results[-1]
                wrong.append((array != expected).any() or (own != step).any())

        k.info()
        threads = [threading.Thread(target=call, args=(size,)) for size in (1 << 17, 1 << 21)]
        for thread in threads:
            thread.start()
        while len(wrong) < 100:
            if (child := os.fork()) == 0:
                for array, _ in results:
                    array[::1024] = -1
                os._exit(0)
            os.waitpid(child, 0)
        stop.set()
        for thread in threads:
            thread.join()
        print(any(wrong))
    """
    assert run_script(script, server.address) == ["False"]
