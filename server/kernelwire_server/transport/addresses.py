"""The addresses that a server listens on."""

import errno
import ipaddress
import os
import socket
from collections.abc import Sequence
from typing import NamedTuple

import grpc

from kernelwire.errors import FailedPrecondition, InvalidArgument, show_name


class Address(NamedTuple):
    host: str
    port: int | None
    """None for a Unix socket, whose path is `host`."""

    @classmethod
    def parse(cls, flag: str, text: str) -> "Address":
        text = text.strip()
        if text.lower().startswith("unix:") and (path := text[len("unix:") :].removeprefix("//")):
            return cls(os.path.expanduser(path), None)
        host, _, port = text.rpartition(":")
        if "/" in host or not (host and port.isdecimal() and int(port) < 65536):
            raise InvalidArgument(
                f"{flag} is {show_name(text)}; give HOST:PORT, such as 127.0.0.1:50051, "
                "or 0.0.0.0:50051 for every interface"
            )
        return cls(host.strip("[]").lower(), int(port))

    @classmethod
    def parse_all(cls, flag: str, texts: str | Sequence[str]) -> list["Address"]:
        joined = texts if isinstance(texts, str) else ",".join(texts)
        return [cls.parse(flag, text) for text in [t for t in joined.split(",") if t] or [""]]

    def __str__(self) -> str:
        if self.port is None:
            return f"unix:{self.host}"
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_local(self) -> bool:
        if self.port is None or self.host == "localhost":
            return True
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return False

    def to_dial(self) -> str:
        return str(self._replace(host="127.0.0.1") if self.host in ("0.0.0.0", "::") else self)

    def bind(self, server: grpc.Server, credentials: grpc.ServerCredentials | None) -> "Address":
        """Listen here. Returns the address with the port that was picked."""
        try:
            self._check_free()
            if credentials:
                port = server.add_secure_port(str(self), credentials)
            else:
                port = server.add_insecure_port(str(self))
        except (OSError, RuntimeError, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or "gRPC could not bind it"
            raise FailedPrecondition(
                f"can't listen on {self}: {reason}; choose another address with --listen"
            ) from None
        return self if self.port is None else self._replace(port=port)

    def _check_free(self) -> None:
        """gRPC gives no reason for a failure, and would take a Unix socket from its owner."""
        if self.port is None:
            check_unix_path_free(self.host, socket.SOCK_STREAM)
            return
        # Of a name's addresses, gRPC settles for any that it can get.
        failures = []
        found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        for family, *_, address in found:
            try:
                with socket.socket(family) as probe:
                    probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                    probe.bind(address)
            except OSError as error:
                failures.append(error)
                if error.errno == errno.EADDRINUSE or len(failures) == len(found):
                    raise


def check_unix_path_free(path: str, kind: socket.SocketKind) -> None:
    with socket.socket(socket.AF_UNIX, kind) as probe:
        try:
            probe.connect(path)
        except (FileNotFoundError, ConnectionRefusedError):
            return
    raise OSError(errno.EADDRINUSE, os.strerror(errno.EADDRINUSE))
