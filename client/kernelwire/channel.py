"""Opens the gRPC channel."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import grpc

from kernelwire import wire
from kernelwire.errors import InvalidArgument

Pem: TypeAlias = str | os.PathLike[str] | bytes
"""A PEM file's path, or its bytes."""

_LOOPBACK = ("127.", "localhost:", "[::1]:", "0.0.0.0:", "unix:")

_OPTIONS = [
    *wire.TRANSPORT_OPTIONS,
    # gRPC's own pauses grow to two minutes, which would outlast most timeouts after a restart.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.use_local_subchannel_pool", 1),
    # The SDK retries by itself; gRPC's retries would hold a copy of every upload.
    ("grpc.enable_retries", 0),
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
]


@dataclass(frozen=True)
class Tls:
    ca: Pem | None = None
    """The authority to trust. Default: gRPC's public roots."""
    cert: Pem | None = None
    """With `key`, the client's certificate for mutual TLS."""
    key: Pem | None = field(default=None, repr=False)
    server_name: str | None = None
    """The name to expect in the server's certificate, if it is not the address's."""


TlsOption: TypeAlias = bool | Pem | Tls | grpc.ChannelCredentials | None


def open_channel(address: str, tls: TlsOption) -> grpc.Channel:
    options: list[tuple[str, Any]] = [*_OPTIONS]
    if address.lower().startswith(_LOOPBACK):
        options.append(("grpc.enable_http_proxy", 0))  # `http_proxy` would capture even these.
    if not tls:
        return grpc.insecure_channel(address, options)
    if isinstance(tls, grpc.ChannelCredentials):
        return grpc.secure_channel(address, tls, options)
    if not isinstance(tls, Tls):
        tls = Tls(ca=None if tls is True else tls)
    if tls.server_name:
        options.append(("grpc.ssl_target_name_override", tls.server_name))
    if (tls.cert is None) != (tls.key is None):
        raise InvalidArgument("tls needs both cert and key, or neither")
    credentials = grpc.ssl_channel_credentials(_read(tls.ca), _read(tls.key), _read(tls.cert))
    return grpc.secure_channel(address, credentials, options)


def _read(pem: Pem | None) -> bytes | None:
    return pem if pem is None or isinstance(pem, bytes) else Path(pem).read_bytes()
