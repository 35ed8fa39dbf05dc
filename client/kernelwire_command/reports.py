"""What `info` and `ls` print."""

from collections.abc import Sequence

import kernelwire as kw
from kernelwire.errors import show_bytes, show_shape
from kernelwire_command.text import duration, table

_KINDS = {
    "tensors": "named tensors",
    "shared_segments": "shared segments",
    "calls": "calls in progress",
    "pool": "the pool, which gives way",
}


def server(info: kw.Info, functions: Sequence[str]) -> str:
    facts = [("server", f"{info.version}, {info.instruction_set}, {info.threads} threads")]
    for gpu in info.devices[1:]:
        use = f"{show_bytes(gpu.memory_in_use)} in use of {show_bytes(gpu.memory_limit)}"
        facts.append((gpu.name, f"{gpu.adapter}; {use}"))
    facts.append(("functions", ", ".join(functions) or "none"))
    facts.append(("owner", info.owner + " (an admin)" * info.admin))

    rows: list[Sequence[str]] = [("MEMORY", "SERVER", "THIS OWNER")]
    for kind, nbytes in info.memory.items():
        own = "" if kind == "pool" else show_bytes(info.owner_memory[kind])
        rows.append((_KINDS.get(kind, kind), show_bytes(nbytes), own))
    rows.append(
        ("all", *(show_bytes(sum(use.values())) for use in (info.memory, info.owner_memory)))
    )
    limits = info.limits["memory_bytes"], info.limits["owner_memory_bytes"]
    rows.append(("limit", *(show_bytes(limit) if limit else "none" for limit in limits)))
    return f"{table(facts)}\n\n{table(rows, figures=(1, 2))}"


def sessions(listed: Sequence[kw.SessionInfo], with_owners: bool) -> str:
    rows: list[Sequence[object]] = [
        ("OWNER", "SESSION", "BYTES", "TENSORS", "RESULTS", "IDLE", "EXPIRES IN", "DURABLE")
    ]
    for each in listed:
        nbytes, idle = (
            show_bytes(each.tensor_bytes + each.result_bytes),
            duration(each.idle_seconds),
        )
        expiry = "never" if each.expires_in is None else duration(each.expires_in)
        durable = "yes" if each.durable else "no"
        rows.append(
            (each.owner, each.id, nbytes, each.tensors, each.results, idle, expiry, durable)
        )
    first = 0 if with_owners else 1
    return table([row[first:] for row in rows], figures=range(2 - first, 7 - first))


def tensors(session: kw.SessionInfo, listed: Sequence[kw.TensorInfo]) -> str:
    rows: list[Sequence[object]] = [("NAME", "DTYPE", "SHAPE", "DEVICE", "BYTES", "ROWS")]
    for each in listed:
        device, limits = each.device + " texture" * (each.storage == "texture"), ""
        if each.is_result:
            limits = "a result with no holder"
        elif each.keep_last:
            limits = f"keep_last={each.keep_last} first_index={each.first_index}"
        elif each.max_rows is not None:
            limits = f"max_rows={each.max_rows}"
        shape, nbytes = show_shape(each.shape), show_bytes(each.nbytes)
        rows.append((each.name, each.dtype, shape, device, nbytes, limits))
    results = f"unnamed results: {session.results}, holding {show_bytes(session.result_bytes)}"
    return f"{table(rows, figures=(4,))}\n{results}"
