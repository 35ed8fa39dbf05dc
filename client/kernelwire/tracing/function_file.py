"""A saved function: a safetensors file of its constants, with its programs in the metadata.

Each tensor is named by the SHA-256 of its bytes. Reading the file runs nothing from it.
"""

import base64
import contextlib
import hashlib
import io
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelwire import files, wire
from kernelwire.dtypes import Array
from kernelwire.errors import DataLoss, FailedPrecondition, InvalidArgument
from kernelwire.inputs.arrays import describe
from kernelwire.tracing.trace import Definition
from kernelwire.v1.program_pb2 import SavedFunction
from kernelwire.v1.signature_pb2 import FunctionInfo

SUFFIX = ".safetensors"
VERSION = 2
_MOST_HEADER_BYTES = 100_000_000  # The format's limit.
_VERSION, _MESSAGE, _CHECKSUM = (f"kernelwire.{key}" for key in ("version", "function", "sha256"))


def write(path: Path, definitions: Sequence[Definition], info: FunctionInfo) -> None:
    saved, tensors = SavedFunction(info=info), {}
    for definition in definitions:
        constants = saved.functions.add(program=definition.program).constants
        for digest, constant in zip(definition.digests, definition.constants, strict=True):
            describe(constant, constants.add(digest=digest))
            tensors[digest.hex()] = constant.array
    message = saved.SerializeToString()
    metadata = {
        _VERSION: str(VERSION),
        _MESSAGE: base64.b64encode(message).decode(),
        _CHECKSUM: hashlib.sha256(message).hexdigest(),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with files.replacing(path) as partial:
        files.save_tensors(partial, tensors, metadata)


class Reader:
    """Unlike safetensors it maps nothing, since a mapped file that shrinks ends the process."""

    def __init__(self, path: Path, file: io.BufferedReader) -> None:
        self._path, self._file = path, file
        size, length = os.fstat(file.fileno()).st_size, int.from_bytes(file.read(8), "little")
        try:
            header = json.loads(file.read(length if length < min(size, _MOST_HEADER_BYTES) else 0))
            metadata = {key: str(text) for key, text in header.pop("__metadata__", {}).items()}
            spans = {name: range(*each["data_offsets"]) for name, each in header.items()}
            data_bytes = sum(map(len, spans.values()))
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
            raise files.unreadable(path, "its header can't be read") from None
        if 8 + length + data_bytes != size:
            raise files.unreadable(path, f"it has {size} bytes, and its header says otherwise")
        self.saved = _message_in(path, metadata)
        digests = {c.digest: 0 for each in self.saved.functions for c in each.constants}
        if not self.saved.functions or any(each.hex() not in spans for each in digests):
            raise DataLoss(f"{path}: it is damaged: a part of the function is missing")
        self.sizes = {each: len(spans[each.hex()]) for each in digests}
        """Each constant's bytes, by its digest."""
        self._starts = {each: 8 + length + max(spans[each.hex()].start, 0) for each in digests}

    def read_into(self, digest: bytes, data: Array) -> Array:
        self._file.seek(self._starts[digest])
        if self._file.readinto(data.data) != data.size or wire.digest(data) != digest:
            raise DataLoss(f"{self._path}: it is damaged: a tensor doesn't match its checksum")
        return data


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Reader]:
    if path.exists() and not path.is_file():  # A pipe would never open.
        raise InvalidArgument(f"{path}: it is not a regular file")
    with path.open("rb") as file:
        yield Reader(path, file)


def _message_in(path: Path, metadata: dict[str, str]) -> SavedFunction:
    if (version := metadata.get(_VERSION)) is None:
        raise InvalidArgument(f"{path}: it holds tensors, but no function; write one with `save`")
    if version not in map(str, range(1, VERSION + 1)):
        raise FailedPrecondition(
            f"{path}: it has format version {version[:20]!r}, and this release reads up to "
            f"{VERSION}; use a newer release"
        )
    try:
        message = base64.b64decode(metadata.get(_MESSAGE, ""))
    except ValueError:
        message = b""
    if hashlib.sha256(message).hexdigest() != metadata.get(_CHECKSUM):
        raise DataLoss(f"{path}: it is damaged: the program doesn't match its checksum")
    return SavedFunction.FromString(message)
