import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from dnslib.server import DNSLogger, DNSServer

import kernelwire as kw
import kernelwire_server
from shipping.cluster import DOMAIN, Names, free_port, host_of
from support.processes import ServerProcess, run_script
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


@pytest.mark.slow
def test_a_deadline_holds_when_the_server_hangs(way):
    with ServerProcess() as server, kw.connect(server.address) as k:
        k.add(1, 1)
        server.freeze()
        for x in (1, np.ones(1 << 20)):
            with kw.timeout(0.3), pytest.raises(kw.DeadlineExceeded):
                k.add(x, 1)
        server.thaw()
        assert_same(k.add(x, 1), x + 1)


@pytest.mark.slow
def test_an_http_proxy_does_not_capture_loopback(server, monkeypatch):
    with ServerProcess() as not_a_proxy:
        monkeypatch.setenv("http_proxy", f"http://{not_a_proxy.address}")
        with kw.connect(server.address) as k:
            assert k.add(1, 1) == 2


@pytest.mark.parametrize(
    "address",
    [
        *(f"{scheme}://127.0.0.1:1" for scheme in ("tcp", "GRPC", "http", "grpc+tcp", "dns")),
        *("tcp:127.0.0.1:1", "unix://relative", "127.0.0.1:1/", "127.0.0.1:70000"),
        *("127.0.0.1 1", ":50051", "50051", ""),
    ],
)
def test_an_address_that_can_t_be_dialled_says_what_to_write(address):
    with pytest.raises(kw.InvalidArgument, match="give HOST:PORT or unix:PATH"):
        kw.connect(address)


@pytest.mark.parametrize("scheme", ["grpcs", "https", "grpc+tls"])
def test_a_secure_url_points_to_tls(scheme):
    with pytest.raises(kw.InvalidArgument, match="is a URL; give HOST:PORT, with tls=True"):
        kw.connect(f"{scheme}://127.0.0.1:1")


def test_the_addresses_that_grpc_knows_connect(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with kernelwire_server.serve(["127.0.0.1:0", "unix:~/s"]) as server:
        port = server.address.rpartition(":")[2]
        hosts = [" LOCALHOST", "dns:///127.0.0.1", "dns:127.0.0.1", "ipv4:127.0.0.1"]
        paths = [f"unix:{tmp_path}/s", f"UNIX://{tmp_path}/s", "unix:~/s\n"]
        for address in [f"{host}:{port}" for host in hosts] + paths:
            with kw.connect(address) as k:
                assert k.add(1, 2) == 3


@pytest.mark.slow
def test_a_server_that_moved_is_found_again():
    names = Names()
    dns = DNSServer(names, "127.0.0.1", 0, logger=DNSLogger(logf=lambda line: None))
    dns.start_thread()
    port = free_port()
    with kw.connect(f"dns://127.0.0.1:{dns.server.server_address[1]}/{DOMAIN}:{port}") as k:
        for replica in (0, 1):
            with kernelwire_server.serve(f"{host_of(replica)}:{port}", threads=replica + 1):
                names.replicas = {replica}
                assert k.info().threads == replica + 1
    dns.stop()
    dns.server.server_close()


def test_ml_dtypes_is_imported_only_for_bfloat16(server):
    script = """
        import sys, kernelwire as kw
        k = kw.connect(sys.argv[1])
        k.session().put(k.to([1, 2.5], "float16"), "t").dtype
        print("ml_dtypes" in sys.modules, k.to([1], "bfloat16").dtype)
    """
    assert run_script(script, server.address) == ["False bfloat16"]


GREEN = """
    import sys
    {patch}
    import numpy as np, kernelwire as kw
    try:
        with kw.connect(sys.argv[1], timeout=60) as k, k.session() as s:
            print((s.put(np.ones(1 << 18)) + 1).numpy().sum())
    except kw.FailedPrecondition as error:
        print(error)
"""
GEVENT = "from gevent import monkey; monkey.patch_all()"
ADAPT = "import grpc.experimental.gevent as g; g.init_gevent()"
CONNECT = "import kernelwire as kw; k = kw.connect(sys.argv[1]); kw.connect = lambda *_, **__: k"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("patch", "printed"),
    [
        (GEVENT, "call grpc.experimental.gevent.init_gevent()"),
        (f"{GEVENT}; {ADAPT}", "524288.0"),
        (f"import kernelwire; {GEVENT}; {ADAPT}", "524288.0"),
        (f"{CONNECT}; {GEVENT}", "init_gevent()"),
        (GEVENT.replace("()", "(thread=False)"), "524288.0"),
        ("import eventlet; eventlet.monkey_patch()", "patch with thread=False"),
        ("import eventlet; eventlet.monkey_patch(thread=False)", "524288.0"),
    ],
    ids=itertools.count(),
)
def test_green_threads_work_or_are_refused(server, patch, printed):
    assert printed in run_script(GREEN.format(patch=patch), server.address)[0]
