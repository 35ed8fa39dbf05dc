"""Splits a call among the parts that have its keys."""

import numpy as np

from kernelwire.api.tables.columns import as_keys
from kernelwire.api.tables.steps import Request
from kernelwire.dtypes import INT64, Array
from kernelwire.errors import NotFound, Reason
from kernelwire.inputs.arrays import Input, as_array
from kernelwire.tracing.operators import TensorLike
from kernelwire_ray.tables.operation import Operation, View
from kernelwire_ray.tables.routing import FORGOTTEN


def by_keys(
    operation: Operation, method: str, given: TensorLike, operands: dict[str, Input]
) -> list[tuple[Array, list[Array]]]:
    """Each part's reply, after the places of its keys. Only what a part refuses is sent again."""
    keys = as_array("keys", as_keys(given))
    flat, replies = keys.array.reshape(-1), []
    is_valid = _is_valid(keys.array, operands)
    if is_valid:
        flat = flat.astype(INT64, copy=False)
    pending = np.arange(flat.size)
    while True:
        view = operation.view
        # A call that is wrong goes whole to one part, which says what is wrong with it.
        groups = _grouped(view, flat, pending) if is_valid else {0: pending}
        if (forgotten := groups.pop(FORGOTTEN, None)) is not None and method == "get":
            raise operation.named(_no_row(flat[forgotten[0]]))
        requests: dict[int, Request] = {}
        for at, places in groups.items():
            own = {"keys": keys, **operands}
            if is_valid:
                own["keys"] = Input((flat - view.router.bases[at]).reshape(keys.array.shape))
            if len(places) < flat.size:
                own = {name: _taken(each, places) for name, each in own.items()}
            limit = {"max_length": view.layout.quota_of(at)} if method == "upsert" else {}
            requests[at] = view.steps.request(method, own, **limit)
        done = operation.attempt(requests, {at: len(places) for at, places in groups.items()})
        replies += [(groups.pop(at), reply) for at, reply in done.items()]
        if not groups:
            return replies
        pending = np.sort(np.concatenate([*groups.values()]))


def _is_valid(keys: Array, operands: dict[str, Input]) -> bool:
    """False only if any part would refuse it whole. One priority may stand for all."""
    if keys.ndim > 1 or not keys.size or keys.dtype.kind not in "iu":
        return False
    if keys.dtype.kind == "u" and int(keys.max()) >= 2**63:
        return False
    priorities = operands.get("priorities")
    if priorities and not ((priorities.array >= 0) & np.isfinite(priorities.array)).all():
        return False
    return not keys.ndim or all(
        each.array.shape[:1] == keys.shape or (name == "priorities" and not each.array.ndim)
        for name, each in operands.items()
    )


def _grouped(view: View, keys: Array, places: Array) -> dict[int, Array]:
    """Each part's places, in order, so that the last of a repeated key still counts."""
    parts = view.router.places_of(keys[places])
    order = parts.argsort(kind="stable")
    found, starts = np.unique(parts[order], return_index=True)
    return dict(zip(found.tolist(), np.split(places[order], starts[1:]), strict=True))


def _taken(operand: Input, places: Array) -> Input:
    return operand._replace(array=operand.array[places]) if operand.array.ndim else operand


def _no_row(key: int) -> NotFound:
    return NotFound(f"it has no row with the key {key}", Reason.KEY_NOT_FOUND)
