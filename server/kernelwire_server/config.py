"""How a server is set up: the flags of `kernelwire-server`, and the keywords of `serve`."""

import os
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
    shm_socket: Path | str | bool | None = None
    shm_quota: int | str | None = None
    stall_timeout: float = 30
    shutdown_grace: float = 25
    functions: Path | str | None = None
    admin: str | Sequence[str] = ()
    owner_memory_limit: int | str | None = None
    gpu_adapter: int | None = None

    def __post_init__(self) -> None:
        for name in ("stall_timeout", "shutdown_grace"):
            if not (seconds := getattr(self, name)) >= 0:  # Nor is NaN.
                flag = f"--{name.replace('_', '-')}"
                raise InvalidArgument(f"{flag} is {seconds}; it must be a number of seconds")
        # A shell leaves the `~` in `--flag=~/x`, and nothing expands one in a variable.
        for name in ("token_file", "tls_cert", "tls_key", "tls_client_ca"):
            if path := getattr(self, name):
                object.__setattr__(self, name, os.path.expanduser(path))
        if self.state_dir:
            object.__setattr__(self, "state_dir", _state_folder(self.state_dir))


def _state_folder(given: Path | str) -> str:
    if Path(given, "sessions.db").exists():  # A store under the literal name must still open.
        return os.fspath(given)
    if isinstance(given, str) and given.strip().lower() in ("off", "false", "none"):
        raise InvalidArgument(
            f"--state-dir is {show_name(given)}; give a folder, such as ./{given}, or leave the "
            "flag out"
        )
    return os.path.expanduser(given)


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
