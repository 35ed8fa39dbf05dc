"""The steps that read, store and drop a session's tensors whole."""

from collections.abc import Sequence

from kernelwire.errors import InvalidArgument, show_name, show_shape
from kernelwire_server.devices.device import Device
from kernelwire_server.operators.plan import Planned, is_whole
from kernelwire_server.operators.planned_state import PlannedState, in_a_table
from kernelwire_server.operators.promotion import dtype_of
from kernelwire_server.operators.registry import Effect, operator
from kernelwire_server.operators.sizes import known_equal
from kernelwire_server.operators.storing import check_storable


@operator(effect=Effect.READS)
def get(session: PlannedState, name: str) -> Planned:
    if version := session.find(name):
        return version.view
    raise session.missing(name)


@operator(effect=Effect.WRITES, literals=("value",))
def put(
    session: PlannedState,
    value: Planned,
    name: str | None = None,
    device: str = "",
    storage: str = "",
) -> Planned | tuple[()]:
    if name is None:
        return placed(session, value, device, storage)
    if session.table_of(name):
        raise in_a_table(name)
    check_storable(session.plan, "value", value, None)
    session.create(name, placed(session, value, device, storage))
    return ()


def placed(session: PlannedState, value: Planned, device: str, storage: str) -> Planned:
    """In memory of its own, so that it can be kept."""
    if value.storage.weak:
        value = session.plan.cast(value, dtype_of(value))
    slot = value.storage
    target = session.devices.get(device) if device else slot.device
    texture = _wants_texture(storage, target, value)
    if not (is_whole(value) and slot.device is target and slot.texture == texture):
        copy = session.plan.allocate(target, value.dtype, value.shape, 0, True, texture)
        session.plan.emit("copy", value, copy)
        return copy
    return value


@operator(effect=Effect.WRITES)
def state(
    session: PlannedState, name: str, initial: Planned, beside: Sequence[Planned] = ()
) -> Planned:
    """`beside` has done its part by now: `initial` is on its device."""
    if (version := session.find_named(name)) is None:
        put(session, initial, name)
        return get(session, name)
    view = version.view
    grows = bool(view.shape and initial.shape) and known_equal(initial.shape[0], 0)
    if (view.dtype, view.shape[grows:]) != (initial.dtype, initial.shape[grows:]):
        raise InvalidArgument(
            f"name {show_name(name)} is {view.dtype} {show_shape(view.shape)} and initial is "
            f"{initial.dtype} {show_shape(initial.shape)}; drop it to start afresh"
        )
    return view


@operator(effect=Effect.FREES)
def drop(session: PlannedState, name: str) -> tuple[()]:
    if session.table_of(name):
        raise in_a_table(name)
    session.drop(name)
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
