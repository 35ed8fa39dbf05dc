"""How a server is set up: the flags of `kernelwire-server`, and the keywords of `serve`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kernelwire.errors import InvalidArgument, show_name

_SIZE = re.compile(r"(\d+(?:\.\d*)?|\.\d+)\s*(?:([kmgt])(i?))?b?")


@dataclass(frozen=True)
class Config:
    listen: str | Sequence[str] = "127.0.0.1:0"
    threads: int | None = None
    memory_limit: int | str | None = None
    gpu_memory_limit: int | str | None = None
    state_dir: Path | str | None = None
    token: str | None = field(default=None, repr=False)
    token_file: Path | str | None = None
    allow_anonymous: bool = False
    tls_cert: Path | str | None = None
    tls_key: Path | str | None = None
    tls_client_ca: Path | str | None = None
    metrics_listen: str | None = None
    shm_socket: Path | str | None = None
    shm_quota: int | str | None = None
    stall_timeout: float = 30
    shutdown_grace: float = 25


def parse_size(flag: str, size: int | str | None) -> int | None:
    """Bytes. As in Kubernetes, `2Gi` or `2GiB` is binary, and `2G` or `2GB` decimal."""
    if size is None:
        return None
    if match := _SIZE.fullmatch(str(size).strip().lower()):
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix) + 1 if prefix else 0
        count = int(float(number) * (1024 if binary else 1000) ** power)
        if 0 < count < 2**62:
            return count
    raise InvalidArgument(f"{flag} is {show_name(str(size))}; give a size such as 512MiB or 2GiB")
