"""A session as a safetensors file. The metadata has what that format has no place for.

It also repeats each tensor's layout, with a checksum of its bytes. A second key has the checksum of
the first, so whichever key is damaged, the other still shows that the file is a dump.
"""

import contextlib
import itertools
import json
import os
import re
import tempfile
import threading
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from kernelwire import dtypes, files, wire
from kernelwire.dtypes import UINT8, Array
from kernelwire.errors import DataLoss, FailedPrecondition, InvalidArgument, Reason, show_name
from kernelwire.inputs.arguments import text
from kernelwire.inputs.arrays import as_array
from kernelwire.transport import snapshots
from kernelwire.transport.endpoint import Endpoint
from kernelwire.v1.tensor_pb2 import TensorInfo

VERSION = 3
_KEY, _CHECKSUM_KEY = "kernelwire.session", "kernelwire.session.crc32"
_KINDS = {"F": "float", "BF": "bfloat", "I": "int", "U": "uint", "BOOL": "bool"}


class FilePieces:
    """The bytes of consecutive tensors. A retry may read them while its last attempt still does."""

    def __init__(self, file: IO[bytes], start: int, sizes: Iterable[int]) -> None:
        self._file, self._lock = file, threading.Lock()
        self._bounds = list(itertools.accumulate(sizes, initial=start))

    def __iter__(self) -> Iterator[Array]:
        with contextlib.suppress(ValueError):  # The call was refused, and the file is closed.
            for start, end in itertools.pairwise(self._bounds):
                for at in range(start, end, wire.CHUNK_BYTES):
                    with self._lock:
                        self._file.seek(at)
                        data = self._file.read(min(wire.CHUNK_BYTES, end - at))
                    yield np.frombuffer(data, UINT8)


def dump(endpoint: Endpoint, id: str, path: Path, overwrite: bool, progress: bool) -> None:
    def check_free() -> None:
        if path.exists() and not overwrite:
            raise InvalidArgument(
                f"{path} exists already, and overwrite is not set", Reason.NAME_TAKEN
            )

    check_free()
    # The library writes from memory, and the disk stands in for that.
    with files.replacing(path) as partial, tempfile.TemporaryFile(dir=partial.parent) as spool:
        header = snapshots.download(endpoint, id, spool, progress)
        spool.flush()
        data = np.memmap(spool, UINT8, "r") if spool.tell() else np.empty(0, UINT8)
        tensors, settings, checks, start = {}, {}, {}, 0
        for info in header.tensors:
            # The format keeps one key for itself. Its stand-in is too long for any tensor's name.
            key = info.name.ljust(wire.NAME_BYTES + 1) if info.name == "__metadata__" else info.name
            dtype, end = wire.dtype_numbered(info.dtype), start + snapshots.nbytes_of(info)
            tensors[key] = np.ndarray(info.shape[:], dtype, data, start)
            settings[key] = wire.settings_of(info)
            checks[key] = [dtype.name, info.shape[:], zlib.crc32(data[start:end].data)]
            start = end
        described = json.dumps(
            {"version": VERSION, "durable": header.durable, "tensors": settings, "checks": checks}
        )
        files.save_tensors(partial, tensors, {_KEY: described, _CHECKSUM_KEY: _checksum(described)})
        check_free()


@contextlib.contextmanager
def contents(
    source: str | os.PathLike[str] | Mapping[str, Any],
) -> Iterator[tuple[list[TensorInfo], Iterable[Array], bool]]:
    """The tensors to restore, their elements in order, and whether their session was durable."""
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
    with (path := Path(source).expanduser()).open("rb") as file:
        with files.open_tensors(path) as header:
            metadata = header.metadata() or {}
            slices = ((key, header.get_slice(key)) for key in header.offset_keys())
            layouts = {key: (each.get_dtype(), each.get_shape()) for key, each in slices}
        try:
            described = _described(path, metadata)
            checks = described["checks"] if described["version"] > 1 else None
            if checks is not None:
                _check_layouts(path, layouts, checks)
            settings = described["tensors"]
            infos = [TensorInfo(**{"name": key, **settings.get(key, {})}) for key in layouts]
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise DataLoss(f"{path}: its metadata is damaged ({error!r})") from None
        for info, (code, shape) in zip(infos, layouts.values(), strict=True):
            if (name := _dtype_name(code)) not in dtypes.NAMES:
                raise InvalidArgument(
                    f"tensor {show_name(info.name)} is {code}, which Kernelwire doesn't have"
                )
            info.dtype, info.shape[:] = wire.dtype_number(dtypes.named(name)), shape
        # The library would load each tensor whole. It has checked that they fill the file's end.
        sizes = list(map(snapshots.nbytes_of, infos))
        start = end = file.seek(-sum(sizes), os.SEEK_END)
        if checks is not None:
            for key, size in zip(layouts, sizes, strict=True):
                _check_bytes(path, key, FilePieces(file, end, [size]), checks[key][2])
                end += size
        yield infos, FilePieces(file, start, sizes), bool(described.get("durable"))


def _described(path: Path, metadata: dict[str, str]) -> Any:
    """Another tool's file counts as format 1, which has no checksums."""
    stored, checksum = metadata.get(_KEY, ""), metadata.get(_CHECKSUM_KEY)
    if checksum not in (None, _checksum(stored)):
        raise _damaged(path, "its metadata")
    described: Any = json.loads(stored) if stored else {"version": 1, "tensors": {}}
    if described["version"] > VERSION:
        raise FailedPrecondition(
            f"{path}: it has format version {described['version']}, and this release "
            f"reads up to {VERSION}; use a newer release"
        )
    if checksum is None and described["version"] != 1:
        raise _damaged(path, "its metadata")
    return described


def _check_layouts(path: Path, layouts: dict[str, Any], checks: dict[str, Any]) -> None:
    found = {key: [_dtype_name(code), shape] for key, (code, shape) in layouts.items()}
    if found != {key: [dtype, shape] for key, (dtype, shape, _) in checks.items()}:
        raise _damaged(path, "its list of tensors")


def _check_bytes(path: Path, key: str, pieces: Iterable[Array], expected: int) -> None:
    checksum = 0
    for piece in pieces:
        checksum = zlib.crc32(piece.data, checksum)
    if checksum != expected:
        raise _damaged(path, f"tensor {show_name(key)}")


def _dtype_name(code: str) -> str:
    return re.sub(r"^[A-Z]+", lambda kind: _KINDS.get(kind[0], ""), code)


def _checksum(described: str) -> str:
    return str(zlib.crc32(described.encode()))


def _damaged(path: Path, part: str) -> DataLoss:
    return DataLoss(f"{path}: it is damaged: {part} doesn't match its checksum")
