"""Reads all of a session's named tensors as of one moment."""

import contextlib
from collections.abc import Generator, Iterator

from kernelwire import wire
from kernelwire.dtypes import Array
from kernelwire_server._native import Cancel
from kernelwire_server.devices.device import raise_if_stopped
from kernelwire_server.sessions.records import Named, Pin, TensorSpec
from kernelwire_server.sessions.session import LiveSession


@contextlib.contextmanager
def snapshot(
    session: LiveSession, cancel: Cancel
) -> Iterator[tuple[list[TensorSpec], Iterator[Array]]]:
    """The tensors by name, and their bytes in chunks.

    Pins keep them as they are while writers go on. If some are only on the disk, they may not all
    fit in memory, so writers wait instead.
    """
    with contextlib.ExitStack() as locked:
        locked.enter_context(session.lock.reading(cancel))
        session.check_open()
        specs = session.listing()
        pinned = [(n := session.tensors[each.name], n.readers.pin()) for each in reversed(specs)]
        if all(named.storage is not None for named, _ in pinned):
            locked.close()
            tensors = _unpinning(pinned)
        else:
            pinned.clear()
            tensors = _loading(session, specs, cancel)
        try:
            yield specs, (chunk for named in tensors for chunk in _chunks(session, named, cancel))
        finally:
            tensors.close()
            pinned.clear()


def _unpinning(pinned: list[tuple[Named, Pin]]) -> Generator[Named, None, None]:
    while pinned:
        yield pinned[-1][0]
        pinned.pop()


def _loading(
    session: LiveSession, specs: list[TensorSpec], cancel: Cancel
) -> Generator[Named, None, None]:
    for spec in specs:
        with session.loaded(spec.name, cancel) as named:
            yield named


def _chunks(session: LiveSession, named: Named, cancel: Cancel) -> Iterator[Array]:
    size, step = named.view.size, wire.CHUNK_BYTES // named.spec.dtype.itemsize
    for first in range(0, size, step):
        raise_if_stopped(cancel)
        yield session.read(named, first, min(step, size - first), cancel)
