"""What is in the folder, and which of it has changed."""

import os
from pathlib import Path
from typing import NamedTuple

from kernelwire.errors import Error, InvalidArgument
from kernelwire.tracing.function_file import SUFFIX
from kernelwire_server.limits import check_name

_UNCONVERTED = {
    ".pt2": "convert it with: kernelwire export NAME.pt2 NAME.safetensors",
    ".onnx": "ONNX is not read; run `kernelwire export` on the model that it came from",
}


class File(NamedTuple):
    path: Path
    stamp: tuple[int, ...]
    """It changes with the file, and with the target of a symbolic link."""
    problem: Error | None = None
    """What is wrong with it that shows without reading it."""


def functions_in(folder: Path) -> tuple[dict[str, File], dict[Path, str]]:
    """By name, and then the models in other formats, each with what to do about it.

    Hidden files are left out, since editors, half-done copies and Kubernetes leave them there.
    """
    files: dict[str, File] = {}
    others = {}
    for path in sorted(path for path in folder.iterdir() if not path.name.startswith(".")):
        if advice := _UNCONVERTED.get(path.suffix.lower()):
            others[path] = advice
        elif path.suffix.lower() == SUFFIX:
            files[path.stem] = _file(path, files.get(path.stem))
    return files, others


def _stamp_of(path: Path) -> tuple[int, ...]:
    try:
        status = os.stat(path)
    except OSError:  # Reading it will say why.
        return ()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _file(path: Path, twin: File | None) -> File:
    try:
        if twin:
            raise InvalidArgument(f"{twin.path.name} would have the same name")
        if not path.stem.isprintable():
            raise InvalidArgument("it needs a printable name")
        check_name("its name", path.stem)
    except InvalidArgument as error:
        return File(path, (), error.with_traceback(None))
    return File(path, _stamp_of(path))
