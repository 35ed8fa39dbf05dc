"""Decides which memory a program's outputs end up in, copying as seldom as it can."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from kernelwire_server.devices.view import View, contiguous
from kernelwire_server.operators.plan import Origin, Plan, Slot, is_whole

Destination: TypeAlias = Callable[[Sequence[View]], Sequence[Any]]
"""Shown the outputs' dtypes and shapes before the program runs. It gives for each the CPU storage
to write it to, or None for any. It may refuse the call."""

# A reply reads a session's tensor in place only if it is large and takes a good part of it. An
# overwrite during the reply then copies the tensor, at a bounded multiple of the reply's own cost.
_IN_PLACE_BYTES = 1 << 20
_IN_PLACE_SHARE = 4


def anywhere(outputs: Sequence[View]) -> list[None]:
    return [None] * len(outputs)


def for_caller(plan: Plan, views: Sequence[View], destination: Destination) -> list[View]:
    """Contiguous CPU views, none of which the caller could change another through."""
    return [_on_host(plan, *pair) for pair in zip(views, destination(views), strict=True)]


def _on_host(plan: Plan, view: View, storage: Any) -> View:
    slot = view.storage
    if slot.device is plan.cpu:
        if is_whole(view) and (storage is None or slot.storage is None):
            slot.origin = Origin.BORROWED
            if storage is not None:
                slot.storage = storage
            return view
        if storage is None and _readable_in_place(view):
            return view
    host = Slot(plan.cpu, view.dtype, view.shape, origin=Origin.BORROWED, storage=storage)
    out = contiguous(host, view.dtype, view.shape)
    plan.total_bytes += host.nbytes
    plan.transfer(view, out)
    return out


def for_session(plan: Plan, view: View) -> View:
    """A view that can outlive the call. A window is copied, so as to hold no more than itself."""
    slot = view.storage
    # A small named tensor may grow large, and a view would then hold all of it.
    viewable = slot.origin is Origin.OWN or (
        slot.origin is Origin.RESIDENT and view.nbytes >= _IN_PLACE_BYTES
    )
    if viewable and view.nbytes == slot.nbytes:
        return view
    return plan.copy(view)


def _readable_in_place(view: View) -> bool:
    slot = view.storage
    return (
        slot.origin is Origin.RESIDENT
        and view.nbytes >= max(_IN_PLACE_BYTES, slot.nbytes // _IN_PLACE_SHARE)
        and view.is_contiguous
    )
