"""A call finds the memory of the one before it free, however late the server tidies up."""

import time

import numpy as np
import pytest

from kernelwire_server import serve
from kernelwire_server.transport.connection import Connection
from kernelwire_server.transport.same_host.segment_socket import SegmentSocket
from support.mebibytes import MIB, mib, outer


@pytest.fixture
def server():
    with serve(memory_limit=32 * MIB) as server:
        yield server


@pytest.fixture
def lingering(monkeypatch):
    """The server goes on only a while after each reply has left."""
    send = Connection.send
    monkeypatch.setattr(Connection, "send", lambda *a: (send(*a), time.sleep(0.05)))


def test_a_shared_input_is_free_once_the_reply_has_arrived(k, lingering):
    s = k.session()
    s.put(mib(6), "t")
    assert (outer(k, 24) == 2).all()


def test_a_chunked_result_is_free_once_it_has_arrived(k, lingering):
    s = k.session()
    s.put(np.uint8(0), "opens the session's stream")
    outer(k, 10)
    assert outer(s, 24)[-1, -1].item() == 2


def test_a_released_segment_is_free_before_the_socket_thread_hears_of_it(k, monkeypatch):
    s, attend = k.session(), SegmentSocket._attend
    monkeypatch.setattr(SegmentSocket, "_attend", lambda *a: (time.sleep(0.1), attend(*a)))
    s.put(mib(6), "t")
    assert outer(s, 24)[-1, -1].item() == 2
