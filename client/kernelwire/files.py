"""Safetensors files, and writing any file wholly or not at all."""

import atexit
import contextlib
import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from kernelwire.dtypes import Array, named
from kernelwire.errors import DataLoss, Error, InvalidArgument

TORCH_FILE = "a PyTorch file from torch.save"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to. Its file takes the place of `path` once the block has ended well."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise OSError(f"{path} is not a regular file")
    partial = target.with_name(f".{os.urandom(8).hex()}.partial")
    owner = os.getpid()

    @atexit.register  # The exit doesn't wait for the thread of an awaited call that was cancelled.
    def remove() -> None:
        if os.getpid() == owner:
            partial.unlink(missing_ok=True)

    try:
        partial.touch()
        # safetensors would leave its file private, and a server may be another user.
        mode = (target if target.exists() else partial).stat().st_mode
        yield partial
        with partial.open("r+b") as file:  # Windows syncs only what is open for writing.
            os.fsync(file.fileno())
        partial.chmod(mode)
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None
    finally:
        remove()
        atexit.unregister(remove)


def save_tensors(path: Path, tensors: Mapping[str, Array], metadata: dict[str, str]) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    try:
        save_file(dict(tensors), path, metadata)
    except SafetensorError as error:
        raise OSError(str(error)) from None


@contextlib.contextmanager
def open_tensors(path: Path) -> Iterator[Any]:
    from safetensors import SafetensorError, safe_open

    path.open("rb").close()  # The library calls any file that it can't open missing.
    named("bfloat16")  # NumPy knows the name from here on.
    try:
        with safe_open(path, "numpy") as file:
            yield file
    except SafetensorError as error:
        raise unreadable(path, str(error)) from None


def unreadable(path: Path, cause: str) -> Error:
    if kind := other_format(path):
        return InvalidArgument(f"{path}: it is no safetensors file, but {kind}")
    return DataLoss(f"{path}: it is damaged, or is no safetensors file: {cause}")


def other_format(path: Path) -> str | None:
    """What the file is, if it is one that people keep tensors in."""
    with path.open("rb") as file:
        start = file.read(8)
    if start.startswith(b"\x93NUMPY"):
        return "a NumPy .npy file, which `kernelwire put` takes"
    is_torch = start == b"\x80\x02\x8a\x0al\xfc\x9cF"  # Its format from before the zip.
    if start.startswith((b"PK\3\4", b"PK\5\6")):
        with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            if all(name.endswith(".npy") for name in archive.namelist()):
                return "a NumPy .npz archive"
            is_torch = any(name.endswith("/data.pkl") for name in archive.namelist())
        if not is_torch:
            return "a zip archive"
    return TORCH_FILE if is_torch else None
