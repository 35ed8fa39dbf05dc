"""A session as a safetensors file. The metadata has what that format has no place for."""

import contextlib
import json
import os
import re
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kernelwire import dtypes, files, wire
from kernelwire.dtypes import UINT8, Array
from kernelwire.errors import DataLoss, FailedPrecondition, InvalidArgument, show_name
from kernelwire.inputs.arguments import text
from kernelwire.inputs.arrays import as_array
from kernelwire.transport import snapshots
from kernelwire.transport.connection import Connection
from kernelwire.v1.tensor_pb2 import TensorInfo

VERSION = 1
_KEY = "kernelwire.session"
_KINDS = {"F": "float", "BF": "bfloat", "I": "int", "U": "uint", "BOOL": "bool"}


def dump(connection: Connection, id: str, path: Path, overwrite: bool, progress: bool) -> None:
    def check_free() -> None:
        if path.exists() and not overwrite:
            raise InvalidArgument(f"{path} exists already, and overwrite is not set")

    check_free()
    # The library writes from memory, and the disk stands in for that.
    with files.replacing(path) as partial, tempfile.TemporaryFile(dir=partial.parent) as spool:
        header = snapshots.download(connection, id, spool, progress)
        spool.flush()
        data = np.memmap(spool, UINT8, "r") if spool.tell() else np.empty(0, UINT8)
        tensors, settings, start = {}, {}, 0
        for info in header.tensors:
            # The format keeps one key for itself. Its stand-in is too long for any tensor's name.
            key = info.name.ljust(wire.NAME_BYTES + 1) if info.name == "__metadata__" else info.name
            tensors[key] = np.ndarray(info.shape[:], wire.dtype_numbered(info.dtype), data, start)
            settings[key] = wire.settings_of(info)
            start += tensors[key].nbytes
        described = {"version": VERSION, "durable": header.durable, "tensors": settings}
        files.save_tensors(partial, tensors, {_KEY: json.dumps(described)})
        check_free()


@contextlib.contextmanager
def contents(
    source: str | os.PathLike[str] | Mapping[str, Any],
) -> Iterator[tuple[list[TensorInfo], Iterable[Array], bool]]:
    """The tensors to restore, their elements, and whether their session was durable."""
    if isinstance(source, Mapping):
        if not all(isinstance(each, np.ndarray) for each in source.values()):
            raise InvalidArgument("source is a dict; its values must be NumPy arrays")
        arrays = [as_array(f"tensor {name!r}", each).array for name, each in source.items()]
        infos = [
            TensorInfo(
                name=text("name", name), dtype=wire.dtype_number(array.dtype), shape=array.shape
            )
            for name, array in zip(source, arrays, strict=True)
        ]
        yield infos, arrays, False
        return
    with files.open_tensors(path := Path(source).expanduser()) as file:
        keys, stored = file.keys(), (file.metadata() or {}).get(_KEY)
        try:
            described: Any = json.loads(stored) if stored else {"version": VERSION, "tensors": {}}
            if described["version"] != VERSION:
                raise FailedPrecondition(
                    f"{path}: it has format version {described['version']}, and this release "
                    f"reads up to {VERSION}; use a newer release"
                )
            infos = [
                TensorInfo(**{"name": key, **described["tensors"].get(key, {})}) for key in keys
            ]
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise DataLoss(f"{path}: its metadata is damaged ({error!r})") from None
        for key, info in zip(keys, infos, strict=True):
            _fill_layout(info, file.get_slice(key))
        # gRPC's thread reads the tensors, and the file must not close under it.
        reading = threading.Lock()

        def read() -> Iterator[Array]:
            for key in keys:
                if not reading.acquire(blocking=False):
                    return
                try:
                    array = file.get_tensor(key)
                finally:
                    reading.release()
                yield array

        try:
            yield infos, read(), bool(described.get("durable"))
        finally:
            reading.acquire()


def _fill_layout(info: TensorInfo, stored: Any) -> None:
    name = re.sub(r"^[A-Z]+", lambda kind: _KINDS.get(kind[0], ""), stored.get_dtype())
    if name not in dtypes.NAMES:
        raise InvalidArgument(
            f"tensor {show_name(info.name)} is {stored.get_dtype()}, which Kernelwire doesn't have"
        )
    info.dtype, info.shape[:] = wire.dtype_number(dtypes.named(name)), stored.get_shape()
