"""The steps that read, store and drop a session's tensors whole."""

from collections.abc import Sequence

from kernelwire.errors import InvalidArgument, show_name, show_shape
from kernelwire_server.devices.device import Device
from kernelwire_server.operators.drafts import Drafts
from kernelwire_server.operators.plan import Planned, is_whole
from kernelwire_server.operators.promotion import dtype_of
from kernelwire_server.operators.registry import Effect, operator
from kernelwire_server.operators.storing import check_storable


@operator(effect=Effect.READS)
def get(drafts: Drafts, name: str) -> Planned:
    if draft := drafts.find(name):
        return draft.view
    raise drafts.missing(name)


@operator(effect=Effect.WRITES, literals=("value",))
def put(
    drafts: Drafts, value: Planned, name: str | None = None, device: str = "", storage: str = ""
) -> Planned | tuple[()]:
    if value.storage.weak:
        if name is not None:
            check_storable(drafts.plan, "value", value, None)
        value = drafts.plan.cast(value, dtype_of(value))
    slot = value.storage
    target = drafts.devices.get(device) if device else slot.device
    texture = _wants_texture(storage, target, value)
    if not (is_whole(value) and slot.device is target and slot.texture == texture):
        placed = drafts.plan.allocate(target, value.dtype, value.shape, 0, True, texture)
        drafts.plan.emit("copy", value, placed)
        value = placed
    if name is None:
        return value
    drafts.create(name, value)
    return ()


@operator(effect=Effect.WRITES)
def state(drafts: Drafts, name: str, initial: Planned, beside: Sequence[Planned] = ()) -> Planned:
    """`beside` has done its part by now: `initial` is on its device."""
    if (draft := drafts.find_named(name)) is None:
        put(drafts, initial, name)
        return get(drafts, name)
    view = draft.view
    if (view.dtype, view.shape) != (initial.dtype, initial.shape):
        raise InvalidArgument(
            f"name {show_name(name)} is {view.dtype} {show_shape(view.shape)} and initial is "
            f"{initial.dtype} {show_shape(initial.shape)}; drop it to start afresh"
        )
    return view


@operator(effect=Effect.FREES)
def drop(drafts: Drafts, name: str) -> tuple[()]:
    drafts.drop(name)
    return ()


def _wants_texture(storage: str, device: Device, value: Planned) -> bool:
    kind = storage.strip().lower() or "buffer"
    if kind not in ("buffer", "texture"):
        raise InvalidArgument(f"storage is {show_name(storage)}; it must be 'buffer' or 'texture'")
    if kind == "texture" and not device.fits_texture(value.dtype, tuple(map(int, value.shape))):
        raise InvalidArgument(
            f"storage is 'texture', and a texture on {device.name} can't hold {value.dtype} "
            f"{show_shape(value.shape)}; use 'buffer'"
        )
    return kind == "texture"
