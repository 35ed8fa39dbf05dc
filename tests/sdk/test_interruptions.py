"""Ctrl-C, finalizers and the interpreter's exit, at any moment."""

import subprocess
import sys

import pytest

from support.processes import run_script
from support.tools import ROOT, missing

pytestmark = pytest.mark.slow

CTRL_C = """
    import random, signal, sys, time
    import numpy as np, kernelwire as kw

    def ctrl_c(*_):
        raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, ctrl_c)
    random.seed(0)
    k = kw.connect(sys.argv[1], timeout=60, shared_memory={shared})
    s, large = k.session(), np.ones(1 << 17)
    t = s.put([1], "t")
    for _ in range(150):
        try:
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 0.006))
            while True:
                {call}
        except KeyboardInterrupt:
            assert (t + 1).item() == 2
    print(k.add(large, 1).sum(), k.info().shared_memory)
    while {keeps} and k.info().memory_in_use > 1 << 19:
        time.sleep(0.05)
    s.delete()
    k.close()
"""


@pytest.mark.parametrize(
    ("call", "shared"),
    [
        ("k.add(1, 2)", True),
        ("k.add(large, 1)", True),
        ("k.add(large, 1)", False),
        ("s.copy_index('rows', large[:9]), k.neg(k.neg(large))", True),
        ("t + large", True),
        ("t.shape, s.copy_index('rows', 1)", True),
    ],
)
def test_ctrl_c_leaves_the_client_usable_and_nothing_behind(counted, small_server, call, shared):
    script = CTRL_C.format(call=call, shared=shared, keeps=call.startswith("t +"))
    assert run_script(script, small_server.address) == [f"{2.0**18} {shared}"]


def test_ctrl_c_stops_and_undoes_the_call(server):
    script = """
        import os, signal, sys, threading
        import numpy as np, kernelwire as kw

        square = np.ones((1000, 1000), "f4")
        with kw.connect(sys.argv[1]) as k, k.session() as s:
            s.copy_index("t", 1)
            threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
            signal.signal(signal.SIGINT, signal.default_int_handler)
            try:
                s.run(
                    lambda p, xs: (
                        p.copy_index("t", 2), p.map(lambda x: (x * square @ square)[0, 0], xs)
                    ),
                    np.ones(10**6, "f4"),
                )
            except KeyboardInterrupt:
                print(s["t"].numpy().tolist())
    """
    assert run_script(script, server.address) == ["[1]"]


@pytest.fixture(scope="module", params=["this Python", "3.12"])
def python(request, tmp_path_factory):
    """3.12 starts no thread once it is exiting."""
    if request.param != "3.12":
        return sys.executable
    if not (base := ROOT / ".tools/python/bin/python3.12").exists():
        missing("Python 3.12")
    folder = tmp_path_factory.mktemp("python")
    subprocess.run([base, "-m", "venv", "--without-pip", folder], check=True)
    pip = [sys.executable, "-m", "pip", "--python", folder]
    subprocess.run([*pip, "install", "--quiet", ROOT / "client"], check=True)
    return folder / "bin/python"


WRAPPER = """
    import atexit, gc, sys, time
    import numpy as np, kernelwire as kw

    class Wrapper:
        def __init__(self, k):
            self.k, self.s, self.ones = k, k.session(), np.ones(1 << 16)
            self.one = self.s.put([1], "one")

        def finish(self):
            self.s.copy_index("rows", self.ones)
            total = sum((self.s["rows"] + self.one).numpy().tolist()[0])
            self.s.delete()
            return total

    class Closing(Wrapper):
        def __del__(self):
            print(self.finish(), flush=True)
            self.k.close()
"""


@pytest.mark.parametrize("before", ["pass", "result = w.s.put([1]) + 1", "w.k.add(w.ones, 1)"])
@pytest.mark.parametrize(
    "ending",
    [
        "w = Closing(kw.connect(sys.argv[1]))",
        "w = Wrapper(kw.connect(sys.argv[1])); "
        "atexit.register(lambda: (print(w.finish()), w.k.close()))",
    ],
    ids=["__del__", "atexit"],
)
def test_calls_and_closing_work_at_exit(server, python, ending, before):
    script = f"{WRAPPER}\n    {ending}\n    {before}"
    assert run_script(script, server.address, python=python) == [str(2.0**17)]


def test_finalizers_call_and_close_on_whichever_thread_collects_them(server, python):
    script = f"""{WRAPPER}
    class Sharing(Wrapper):
        def __del__(self):
            print(self.finish(), flush=True)

    k = kw.connect(sys.argv[1])
    for number in range(40):
        gc.disable()
        w = Sharing(k) if number % 2 else Closing(kw.connect(sys.argv[1]))
        w.result, w.cycle = w.s.put([1]), w
        del w
        gc.set_threshold(gc.get_count()[0] + 2 * number, 1, 1)
        gc.enable()
        assert k.add(1, 2) == 3
    gc.collect()
    time.sleep(1)
    """
    printed = "".join(run_script(script, server.address, python=python))
    assert printed == str(2.0**17) * 40


def test_a_finalizer_may_move_more_than_a_message_holds(server):
    script = """
        import gc, sys, numpy as np, kernelwire as kw

        class Saver:
            def __del__(self):
                print(s.put(np.ones(10 << 20), "t").numpy().sum())

        with kw.connect(sys.argv[1]) as k, k.session() as s:
            saver = Saver()
            saver.cycle = saver
            del saver
            gc.collect()
    """
    assert run_script(script, server.address) == [str(10.0 * 2**20)]


def test_a_signal_handler_may_call_and_close(server):
    script = """
        import signal, sys, kernelwire as kw

        k = kw.connect(sys.argv[1])
        signal.signal(signal.SIGALRM, lambda *_: (print(k.add(1, 2)), k.close()))
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            while True:
                k.add(1, 1)
        except kw.FailedPrecondition as error:
            print(error)
    """
    assert run_script(script, server.address) == ["3", "the client is closed"]
