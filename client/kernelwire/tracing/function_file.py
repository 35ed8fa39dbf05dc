"""A saved function: a safetensors file of its constants, with its programs in the metadata.

Each tensor is named by the SHA-256 of its bytes. Reading the file runs nothing from it.
"""

import base64
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from kernelwire import files, wire
from kernelwire.dtypes import UINT8, Array
from kernelwire.errors import DataLoss, FailedPrecondition, InvalidArgument
from kernelwire.inputs.arrays import describe
from kernelwire.tracing.trace import Definition
from kernelwire.v1.program_pb2 import SavedFunction
from kernelwire.v1.signature_pb2 import FunctionInfo

T = TypeVar("T")

SUFFIX = ".safetensors"
VERSION = 2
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


def read(path: Path, keep: Callable[[bytes, Array], T]) -> tuple[SavedFunction, dict[bytes, T]]:
    """`keep` gets each constant's digest and bytes in turn."""
    with files.open_tensors(path) as file:
        saved, kept = _message_in(path, file.metadata() or {}), {}
        for digest in {c.digest: 0 for each in saved.functions for c in each.constants}:
            array = file.get_tensor(digest.hex())
            if wire.digest(array) != digest:
                raise DataLoss(f"{path}: it is damaged: a tensor doesn't match its checksum")
            kept[digest] = keep(digest, array.reshape(-1).view(UINT8))
        return saved, kept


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
