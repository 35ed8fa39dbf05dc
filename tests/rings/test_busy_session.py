"""Followers, while a write that replaces rows keeps readers off for as long as it likes."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

import kernelwire as kw
from kernelwire_server import serve
from kernelwire_server._native import Transaction
from kernelwire_server.sessions import transaction

pytestmark = pytest.mark.slow


@pytest.fixture
def server():
    with serve() as server:
        yield server


@pytest.fixture
def busy(monkeypatch):
    """Makes such a write to "t", and leaves its transaction open once it is published."""
    unclosed = []

    class Lingering(Transaction):
        published = False

        def publish(self):
            super().publish()
            self.published = True

        def close(self):
            unclosed.append(self) if self.published else super().close()

    @contextlib.contextmanager
    def busy(s, write):
        with monkeypatch.context() as patch:
            patch.setattr(transaction, "Transaction", Lingering)
            s.run(lambda p: (p.copy_index("t", 0, 0), write(p)))
        with contextlib.ExitStack() as stack:
            while unclosed:
                stack.callback(Transaction.close, unclosed.pop())
            yield

    return busy


def test_it_holds_up_no_other_session_s_followers(server, busy):
    with kw.connect(server.address, shared_memory=False) as k, contextlib.ExitStack() as stack:
        *slow, quiet = (k.session() for _ in range(71))
        for s in *slow, quiet:
            s.extend("t", [0])
        crowd = [s.follow("t") for s in [slow[0]] * 100 + slow]
        follower = quiet.follow("t")
        for s in slow:
            stack.enter_context(busy(s, lambda p: p.copy_index("t", 1)))
        with kw.timeout(20):
            quiet.copy_index("t", 2)
            assert next(follower) == (1, [2])
            stack.close()
            assert [next(each) for each in crowd] == [(1, [1])] * len(crowd)


@pytest.mark.parametrize("shared_memory", [False, True])
@pytest.mark.parametrize("truncates", [False, True])
def test_its_follower_waits_past_the_client_s_timeout(server, busy, shared_memory, truncates):
    with (
        kw.connect(server.address, timeout=0.5, shared_memory=shared_memory) as k,
        ThreadPoolExecutor() as pool,
    ):
        s = k.session()
        s.extend("t", [0, 1])
        waiting = pool.submit(next, s.follow("t"))
        end = 1 if truncates else 2
        with (
            busy(s, lambda p: (p.truncate("t", end), p.copy_index("t", 7))[1]),
            pytest.raises(TimeoutError),
        ):
            waiting.result(1.3)
        assert waiting.result(20) == (end, [7])
