"""The shipped HAProxy configuration before real servers, each on a loopback address of its own."""

import contextlib
import itertools
import socket
import subprocess
import zlib

from dnslib import QTYPE, RCODE, RR, A
from dnslib.server import BaseResolver, DNSLogger, DNSServer

import kernelwire as kw
from kernelwire import wire
from support.processes import ServerProcess, eventually
from support.tools import ROOT, tool

CONFIG = ROOT / "deploy/haproxy.cfg"
DOMAIN = "replicas.test"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def host_of(replica):
    return f"127.0.0.{10 + replica}"


class Names(BaseResolver):
    """Answers as Compose does, and Kubernetes for a headless service."""

    def __init__(self):
        self.replicas = set()
        self.stale = {}
        """The replicas whose names give another's address."""

    def resolve(self, request, handler):
        name, reply = str(request.q.qname).rstrip("."), request.reply()
        found = [n for n in set(self.replicas) if name in (DOMAIN, f"kernelwire-{n}.{DOMAIN}")]
        if not found:
            reply.header.rcode = RCODE.NXDOMAIN
        elif request.q.qtype == QTYPE.A:
            found = found if name == DOMAIN else [self.stale.get(n, n) for n in found]
            reply.add_answer(*(RR(name, rdata=A(host_of(n)), ttl=1) for n in found))
        return reply


def replica_of(session_id, replicas=3):
    return zlib.crc32(wire.session_header(session_id).encode()) % replicas


def session_on(replica, prefix, replicas=3):
    """An id that the proxy gives to this replica."""
    ids = (f"{prefix}-{n}" for n in itertools.count())
    return next(id for id in ids if replica_of(id, replicas) == replica)


class Cluster:
    """Replica N runs N + 1 threads, by which `k.info()` tells who answered."""

    def __init__(self, folder, *flags):
        self.folder = folder
        self.address = f"127.0.0.1:{free_port()}"
        self.names = Names()
        self.replicas = {}
        self._flags = flags
        self._port = free_port()
        self.proxy = None
        self._cleanup = contextlib.ExitStack()
        self._dns = DNSServer(self.names, "127.0.0.1", 0, logger=DNSLogger(logf=lambda line: None))

    def __enter__(self):
        self._dns.start_thread()
        self._cleanup.callback(self._dns.server.server_close)
        self._cleanup.callback(self._dns.stop)
        self._cleanup.callback(self.stop_proxy)
        return self

    def start(self, **environment):
        for number in range(3):
            self.start_replica(number)
        self.start_proxy(**environment)

    def __exit__(self, *exception):
        self._cleanup.close()

    def start_replica(self, number):
        replica = ServerProcess(
            *("--listen", f"{host_of(number)}:{self._port}", "--threads", number + 1),
            *("--state-dir", self.folder / str(number), *self._flags),
        )
        self.replicas[number] = self._cleanup.enter_context(replica)
        self.names.replicas.add(number)

    def start_proxy(self, config=CONFIG, replicas=3, **environment):
        """Replaces the running one."""
        self.stop_proxy()
        environment |= {
            "LISTEN": self.address,
            "NAMESERVER": "{}:{}".format(*self._dns.server.server_address),
            "REPLICAS": DOMAIN,
            "REPLICA_PORT": str(self._port),
        }
        with open(self.folder / "haproxy.log", "w") as log:
            command = [tool("haproxy"), "-f", config]
            self.proxy = subprocess.Popen(command, env=environment, stderr=log)

        def found_the_replicas():
            log = self.proxy_log()
            assert self.proxy.poll() is None, log
            return all(f"sessions/kernelwire-{n} changed its IP" in log for n in range(replicas))

        eventually(found_the_replicas)

    def proxy_log(self):
        return (self.folder / "haproxy.log").read_text()

    def stop_proxy(self):
        if self.proxy:
            self.proxy.kill()
            self.proxy.wait()

    def await_spread(self, replicas, **options):
        """Until stateless calls reach just these replicas."""
        with kw.connect(self.address, timeout=30, **options) as k:
            eventually(lambda: {k.info().threads - 1 for _ in range(12)} == set(replicas))

    def direct(self, number, **options):
        return kw.connect(self.replicas[number].address, **options)
