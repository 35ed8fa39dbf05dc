"""Reads all of a session's named tensors as of one moment."""

import contextlib
from collections.abc import Iterator
from typing import Any

from kernelwire import wire
from kernelwire.dtypes import Array
from kernelwire_server._native import Buffer, Cancel, Pinned
from kernelwire_server.devices.cpu import Cpu
from kernelwire_server.devices.device import raise_if_stopped
from kernelwire_server.devices.records import TensorSpec
from kernelwire_server.devices.view import View, contiguous
from kernelwire_server.sessions.session import LiveSession


@contextlib.contextmanager
def snapshot(
    session: LiveSession, cancel: Cancel, holds_writers: bool = False
) -> Iterator[tuple[list[TensorSpec], Iterator[Array]]]:
    """The tensors by name, and their bytes in chunks.

    Pins keep them as they are while writers go on. If some are only on the disk, they may not all
    fit in memory, so writers wait instead, as they do with `holds_writers`.
    """
    with session.transaction(True, cancel) as transaction:
        specs = session.listing()
        with session.transaction(False, cancel) as reader:
            reader.bind([spec.name for spec in specs])
            loaded = all(tensor and tensor.is_loaded for tensor in reader.bound())
            pins = [reader.pin(at) for at in reversed(range(len(specs)))] if loaded else []
        if loaded and not holds_writers:
            transaction.close()
        chunks = (each for spec in specs for each in _chunks(session, spec, pins, cancel))
        try:
            yield specs, chunks
        finally:
            chunks.close()
            pins.clear()


def filled(cpu: Cpu, spec: TensorSpec, chunks: Iterator[Array]) -> Buffer:
    """A tensor's elements, from the next of a snapshot's chunks."""
    unfilled = (buffer := cpu.allocate(spec.dtype, spec.shape)).array()
    while unfilled.size:
        chunk = next(chunks)
        unfilled[: chunk.size], unfilled = chunk, unfilled[chunk.size :]
    return buffer


def _chunks(
    session: LiveSession, spec: TensorSpec, pins: list[Pinned], cancel: Cancel
) -> Iterator[Array]:
    """Of the last of the pins or, if there are none, of what the store has."""
    if pins:
        view = (_pinned := pins.pop()).view
    else:
        assert session.store
        storage = session.store.load(session.spec, spec, session.devices, cancel)
        view = contiguous(storage, spec.dtype, spec.shape)
    yield from chunks_of(session, view, spec.device, 0, view.size, cancel)


def chunks_of(
    session: LiveSession, view: View[Any], device: str, first: int, count: int, cancel: Cancel
) -> Iterator[Array]:
    """The bytes of so many elements."""
    step, end = wire.CHUNK_BYTES // view.dtype.itemsize, first + count
    for start in range(first, end, step):
        raise_if_stopped(cancel)
        yield session.devices.read(view, device, start, min(step, end - start), cancel)
