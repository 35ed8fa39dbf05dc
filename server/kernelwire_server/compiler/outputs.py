"""Decides which memory a program's outputs end up in, copying as seldom as it can."""

from kernelwire_server.operators.plan import Origin, Plan, Planned, is_whole
from kernelwire_server.operators.sizes import larger

# A reply reads a session's tensor in place only if it is large and takes a good part of it. An
# overwrite during the reply then copies the tensor, at a bounded multiple of the reply's own cost.
_IN_PLACE_BYTES = 1 << 20
_IN_PLACE_SHARE = 4


def for_caller(plan: Plan, view: Planned) -> Planned:
    """A contiguous CPU view, through which the caller can change no other output."""
    slot = view.storage
    if slot.device is not plan.cpu or not (is_whole(view) or _readable_in_place(view)):
        view = plan.copy(view, device=plan.cpu)
    if view.storage.origin is Origin.OWN:
        view.storage.origin = Origin.BORROWED
    return view


def for_session(plan: Plan, view: Planned) -> Planned:
    """A view that can outlive the call. A window is copied, so as to hold no more than itself."""
    slot = view.storage
    if slot.origin is Origin.RESIDENT:
        # A small named tensor may grow large, and a view would then hold all of it. A few rows
        # that this program appends don't make a window of the tensor as it found it.
        as_found = larger(view._replace(shape=slot.shape).nbytes, slot.nbytes // 2)
        viewable = view.nbytes >= _IN_PLACE_BYTES and view.nbytes >= as_found
    else:
        viewable = slot.origin is Origin.OWN and view.nbytes == slot.nbytes
    return view if viewable and view.offset == 0 and not _repeats(view) else plan.copy(view)


def _repeats(view: Planned) -> bool:
    """A broadcast's size says nothing of how much of its slot it covers."""
    return any(step == 0 and size > 1 for size, step in zip(view.shape, view.strides, strict=True))


def _readable_in_place(view: Planned) -> bool:
    slot = view.storage
    return (
        slot.origin is Origin.RESIDENT
        and view.nbytes >= _IN_PLACE_BYTES
        and view.nbytes >= slot.nbytes // _IN_PLACE_SHARE
        and view.is_contiguous
    )
