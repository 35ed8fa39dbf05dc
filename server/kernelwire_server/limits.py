"""The server's limits. `Server.Info` reports them under these names."""

from dataclasses import dataclass

from kernelwire import wire
from kernelwire.errors import InvalidArgument, show_name
from kernelwire_server._native import usable_memory


@dataclass(frozen=True)
class Limits:
    memory_bytes: int
    shared_memory_bytes: int
    message_bytes: int = wire.MESSAGE_BYTES
    program_steps: int = wire.PROGRAM_STEPS
    map_depth: int = wire.MAP_DEPTH
    sessions: int = 10_000
    names_per_session: int = 100_000
    name_bytes: int = wire.NAME_BYTES
    calls: int = 256
    streams: int = 2048
    idle_session_seconds: float = 3600
    request_id_seconds: float = 600
    stall_seconds: float = 30
    owner_memory_bytes: int = 0


def default_memory_limit() -> int:
    return usable_memory() // 2


def check_name(argument: str, name: str) -> None:
    if not name:
        raise InvalidArgument(f"{argument} is required, and can't be empty")
    if (length := len(name.encode())) > wire.NAME_BYTES:
        raise InvalidArgument(
            f"{argument} {show_name(name)} has {length} bytes, and the limit is {wire.NAME_BYTES}; "
            "use a shorter one"
        )
