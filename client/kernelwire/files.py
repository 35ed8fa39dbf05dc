"""Safetensors files, and writing any file wholly or not at all."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from kernelwire.dtypes import Array, named
from kernelwire.errors import DataLoss


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to. Its file takes the place of `path` once the block has ended well."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise OSError(f"{path} is not a regular file")
    partial = target.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        partial.touch()
        # safetensors would leave its file private, and a server may be another user.
        mode = (target if target.exists() else partial).stat().st_mode
        yield partial
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        partial.chmod(mode)
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None
    finally:
        partial.unlink(missing_ok=True)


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
        raise DataLoss(f"{path}: it is damaged, or is no safetensors file: {error}") from None
