"""Where the memory that is in use has gone."""

from kernelwire_server._native import ENTRY_BYTES, Buffer
from kernelwire_server.service.service import Service
from kernelwire_server.service.weak import alive


def census(service: Service, shared_bytes: int) -> dict[str, int]:
    """By the fields of `MemoryUse`. A block that two kinds share counts under the first."""
    seen: set[Buffer] = set()

    def charged(*storages: object) -> int:
        new = {each for each in storages if isinstance(each, Buffer)} - seen
        seen.update(new)
        return sum(each.capacity for each in new)

    sessions, functions = service.sessions.listed(), service.functions
    tensors = [tensor for each in sessions for tensor in each.state.tensors()]
    results = [result.tensor for each in sessions for result in each.results.listing()]
    loader = service.served.loader
    constants = alive(functions.constants) + alive(loader.constants)
    use = {
        "tensors": charged(*(each.buffer for each in tensors))
        + ENTRY_BYTES * sum(each.is_charged for each in tensors),
        "results": charged(*(each.buffer for each in results)) + ENTRY_BYTES * len(results),
        "functions": charged(*(each.buffer for each in constants)) + loader.step_bytes,
        "receipts": sum(each.held["receipts"] for each in service.accounts.copy().values()),
        "shared_segments": shared_bytes,
    }
    in_use, pooled = service.devices.cpu.memory_use()
    return use | {"calls": max(in_use - sum(use.values()), 0), "pool": pooled}
