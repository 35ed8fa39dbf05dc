"""Opens the gRPC channel."""

import base64
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import grpc

from kernelwire import wire
from kernelwire.errors import FailedPrecondition, InvalidArgument, show_name
from kernelwire.inputs.arguments import text
from kernelwire.process import forking, threads

Pem: TypeAlias = str | os.PathLike[str] | bytes
"""A PEM file's path, or its bytes."""

_LOOPBACK = ("127.", "localhost:", "[::1]:", "0.0.0.0:", "unix:")

# What gRPC can dial. It would take anything else for a host's name, and look that up.
_ADDRESS = re.compile(
    r"""
    (?!\d+$)[\w.%-]+(:(?P<port>\d+|https?))?
    | \[[^]]+\](:\d+)? | [\da-fA-F]*:[\da-fA-F]*:[\w:.%]*     # IPv6
    | unix:(?!//[^/]).+ | dns:(//[^/]*/|(?!//)).+             # Only dns takes an authority.
    | (unix-abstract|ipv4|ipv6|vsock|xds|google-c2p):.+
    """,
    re.VERBOSE,
)

# The object identifiers of RSA, P-256 and P-384, in DER.
_KEY_TYPES = [
    bytes.fromhex(oid)
    for oid in ("06092a864886f70d010101", "06082a8648ce3d030107", "06052b81040022")
]

_OPTIONS = [
    *wire.TRANSPORT_OPTIONS,
    # gRPC's own pauses grow to two minutes, which would outlast most timeouts after a restart.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    # So would its 30 seconds between looking up a name, for a server that moved.
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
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


def checked_address(address: str) -> str:
    address = text("address", address).strip()
    if address[:5].lower() == "unix:":
        address = f"unix:{os.path.expanduser(address[5:])}"
    match = _ADDRESS.fullmatch(address)
    if match and not ((match["port"] or "").isdigit() and int(match["port"]) > 65535):
        return address
    scheme, is_url, _ = address.lower().partition("://")
    secure = scheme.endswith(("https", "grpcs", "tls", "ssl"))
    raise InvalidArgument(
        f"address {show_name(address)} is {'a URL' if is_url else 'not one that gRPC can dial'}; "
        f"give HOST:PORT{', with tls=True,' if is_url and secure else ''} or unix:PATH"
    )


def open_channel(address: str, tls: TlsOption) -> grpc.Channel:
    forking.check_can_connect()
    threads.check_not_green()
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
    if certificate := _read(tls.cert):
        check_key_type("tls's cert", certificate)
    credentials = grpc.ssl_channel_credentials(_read(tls.ca), _read(tls.key), certificate)
    return grpc.secure_channel(address, credentials, options)


def without_files(tls: TlsOption) -> TlsOption:
    """For a pickle, which may go to a machine that lacks them."""
    if isinstance(tls, grpc.ChannelCredentials):
        raise FailedPrecondition("gRPC's credentials can't be pickled; give tls as a kw.Tls")
    if isinstance(tls, Tls):
        return Tls(_read(tls.ca), _read(tls.cert), _read(tls.key), tls.server_name)
    return tls if not tls or tls is True else _read(tls)


def check_key_type(argument: str, chain: bytes) -> None:
    """gRPC loads some other keys too, and then fails every handshake."""
    first = re.search(rb"CERTIFICATE-----(.*?)-----END", chain, re.DOTALL)
    if first and not any(oid in base64.b64decode(first[1] + b"==") for oid in _KEY_TYPES):
        raise InvalidArgument(
            f"{argument} has a type of key that gRPC can't use, such as Ed25519 or P-521; "
            "use a certificate with an RSA, P-256 or P-384 key"
        )


def _read(pem: Pem | None) -> bytes | None:
    return pem if pem is None or isinstance(pem, bytes) else Path(pem).expanduser().read_bytes()
