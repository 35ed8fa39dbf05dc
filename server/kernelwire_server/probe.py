"""The image's health check: exits with 0 if the container's `kernelwire-server` is serving."""

import contextlib
import os
import socket
import ssl
import sys
from pathlib import Path

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from kernelwire.transport.rpc.channel import open_channel
from kernelwire_server import cli
from kernelwire_server.transport.addresses import Address

_TIMEOUT_SECONDS = 5


def server_flags(processes: Path = Path("/proc")) -> list[str]:
    """A health check inherits the container's environment, but not its command line."""
    for path in processes.glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):  # The process has just ended.
            words = os.fsdecode(path.read_bytes()).split("\0")[:-1]
            for index, word in enumerate(words):
                if word.endswith("bin/kernelwire-server"):
                    return words[index + 1 :]
    return []


def problem(flags: list[str]) -> str | None:
    """What is wrong with the server that has these flags and this environment, if anything."""
    options = cli.main.make_context("kernelwire-server", [*flags]).params
    addresses = Address.parse_all("--listen", options["listen"])
    fixed = next((address for address in addresses if address.port != 0), None)
    if fixed is None:
        return "the server picked its own port; give --listen a fixed address too"
    target = fixed.to_dial()
    try:
        if options["tls_cert"]:
            _shake_hands(Address.parse("--listen", target))
        elif not _is_serving(target):
            return f"{target} is shutting down"
    except (OSError, grpc.RpcError) as error:
        return f"{target} doesn't answer: {error}"
    return None


def _is_serving(target: str) -> bool:
    with open_channel(target, tls=None) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        reply = check(health_pb2.HealthCheckRequest(), timeout=_TIMEOUT_SECONDS)
    return bool(reply.status == health_pb2.HealthCheckResponse.SERVING)


def _shake_hands(address: Address) -> None:
    """A call would need the server's authority, and perhaps a client certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    if address.port is None:
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(_TIMEOUT_SECONDS)
        connection.connect(address.host)
    else:
        connection = socket.create_connection((address.host, address.port), _TIMEOUT_SECONDS)
    context.wrap_socket(connection).close()


if __name__ == "__main__":
    sys.exit(problem(server_flags()))
