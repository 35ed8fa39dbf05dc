"""Where the memory that is in use has gone."""

from kernelwire_server._native import Buffer
from kernelwire_server.service.service import Service
from kernelwire_server.sessions.records import ENTRY_BYTES


def census(service: Service, shared_bytes: int) -> dict[str, int]:
    """By the fields of `MemoryUse`. A block that two kinds share counts under the first."""
    seen: set[Buffer] = set()

    def charged(*storages: object) -> int:
        new = {each for each in storages if isinstance(each, Buffer)} - seen
        seen.update(new)
        return sum(each.capacity for each in new)

    sessions, functions = service.sessions.listed(), service.functions
    tensors = [named for each in sessions for named in each.tensors.copy().values()]
    results = [result for each in sessions for result in each.results.listing()]
    constants = [reference() for reference in functions.constants.valuerefs()]
    use = {
        "tensors": charged(*(each.storage for each in tensors))
        + ENTRY_BYTES * sum(each.charge is not None for each in tensors),
        "results": charged(*(each.storage for each in results)) + ENTRY_BYTES * len(results),
        "functions": charged(*constants, *functions.served.constants.values())
        + functions.served.step_bytes,
        "receipts": sum(each.held["receipts"] for each in service.accounts.copy().values()),
        "shared_segments": shared_bytes,
    }
    in_use, pooled = service.devices.cpu.memory_use()
    return use | {"calls": max(in_use - sum(use.values()), 0), "pool": pooled}
