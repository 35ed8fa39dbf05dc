"""Gives back the memory of forgotten and truncated rows, once their call has committed."""

import contextlib
from typing import Any

from kernelwire.errors import DataLoss, ResourceExhausted
from kernelwire_server._native import Cancel, Stopped
from kernelwire_server.devices.catalog import Devices
from kernelwire_server.devices.device import Device, raise_if_stopped
from kernelwire_server.devices.view import View, contiguous
from kernelwire_server.sessions.records import Named, Readers
from kernelwire_server.sessions.session import LiveSession

# A ring's rows move once it has forgotten this share of them, so each moves 16 times at most.
_SLACK_SHARE = 16
_LEAST_SLACK_BYTES = 16 << 10


def compact(session: LiveSession) -> None:
    """Hold the session's lock for writing. What can't be done yet stays in `session.untidy`."""
    for name in list(session.untidy):
        with session.borrowing(name), contextlib.suppress(ResourceExhausted):
            named = session.tensors.get(name)
            if named and named.storage is not None and named.spec.shape:
                with contextlib.suppress(DataLoss):
                    if (tidier := _compacted(named, session.devices)) is not named:
                        session.assign({name: tidier})
                    if tidier.storage.nbytes > tidier.extent:
                        continue
            session.untidy.remove(name)


def _compacted(named: Named, devices: Devices) -> Named:
    cpu, device = devices.cpu, devices.get(named.spec.device)
    nbytes, extent = named.spec.nbytes, named.extent
    slack, allowed = extent - nbytes, max(nbytes // _SLACK_SHARE, _LEAST_SLACK_BYTES)
    if device is not cpu:  # Its blocks never shrink.
        if slack > allowed or named.storage.nbytes - extent > max(nbytes, allowed):
            return _moved(named, device)
    elif slack > min(allowed, cpu.room):  # So that a ring keeps turning where memory is short.
        if named.readers:
            return _moved(named, device)
        named, extent = _slid(named), nbytes
    if named.storage.nbytes > extent and not named.readers:
        device.resize(named.storage, extent)
    return named


def clone(device: Device, view: View[Any], cancel: Cancel) -> View[Any]:
    copy = contiguous(device.allocate(view.dtype, view.shape), view.dtype, view.shape)
    try:
        device.copy(view, copy, cancel)
    except Stopped:
        raise_if_stopped(cancel)
        raise
    return copy


def _moved(named: Named, device: Device) -> Named:
    storage = clone(device, named.view, Cancel()).storage
    return named._replace(storage=storage, readers=Readers(), skipped=0)


def _slid(named: Named) -> Named:
    """To the start of the same storage, so that it takes no more memory."""
    memory, nbytes, extent = named.storage.array(), named.spec.nbytes, named.extent
    memory[:nbytes] = memory[extent - nbytes : extent]  # NumPy makes this one memmove.
    return named._replace(skipped=0)
