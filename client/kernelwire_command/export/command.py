"""The steps of an export. Whatever can be refused at once is refused before the slow work."""

import contextlib
import importlib
import importlib.util
import os
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import kernelwire as kw
from kernelwire import files
from kernelwire.errors import show_bytes
from kernelwire.tracing.function_file import SUFFIX
from kernelwire_command.export.progress import Progress
from kernelwire_command.export.source import Source, first_line
from kernelwire_command.text import printable, table

_MODEL_SUFFIXES = (".pt2", ".pt", ".pth", ".bin", ".onnx", SUFFIX)


def export(
    k: kw.Client, insists: bool, model: str, file: Path, weights: str | None, force: bool
) -> None:
    """The check runs on `k` if the user `insists`, or if no server is installed."""
    file, progress = file.expanduser(), Progress()
    _check_destination(file, force)
    path = _local_path(model)
    with contextlib.ExitStack() as stack:
        if insists or not importlib.util.find_spec("kernelwire_server"):
            _check_server(k)
        else:
            k = stack.enter_context(_own_server())
        with progress.stage(f"Loading {model}"):
            source = _load(model, path, progress)
        with progress.stage("Converting"):
            function = source.convert(weights)
        with progress.stage("Checking against PyTorch"):
            from kernelwire_command.export.check import compare

            verdict = compare(k, function, source, weights)
    print(verdict.table, flush=True)
    verdict.require()
    _check_destination(file, force)  # It may have come meanwhile.
    function.save(file)
    print(printable(f"Wrote {file} ({show_bytes(file.stat().st_size)})."))
    print(table(list(_signature(function, source.size_names))))
    for note in source.notes:
        print(printable(note))


def _check_destination(file: Path, force: bool) -> None:
    if file.is_dir():
        raise kw.InvalidArgument(
            f"{file} is a folder; name a file, such as {file / 'NAME'}{SUFFIX}"
        )
    if file.suffix != SUFFIX or file.name.startswith("."):
        raise kw.InvalidArgument(f"{file}: a server loads only files that are named NAME{SUFFIX}")
    if file.exists() and not force:
        raise kw.InvalidArgument(f"{file} exists", kw.Reason.NAME_TAKEN)
    folder = next(each for each in file.resolve().parents if each.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise kw.InvalidArgument(f"{folder} is no folder that you can write to")


def _local_path(model: str) -> Path | None:
    """A folder or a .pt2 file, or None for a name on the hub."""
    path = Path(os.path.expanduser(model))
    if path.is_dir():
        return path
    if not path.exists():
        if path.is_absolute() or model.startswith(".") or path.suffix.lower() in _MODEL_SUFFIXES:
            raise kw.NotFound(f"{model}: there is no such file or folder")
        return None
    advice = "export the model with torch.export.export, and write that with torch.export.save"
    if path.suffix.lower() == ".onnx":
        raise kw.InvalidArgument(
            f"{model} is an ONNX file; name the model it came from, or {advice}"
        )
    if path.suffix.lower() in (SUFFIX, ".json"):
        raise kw.InvalidArgument(f"{model} is only a part of a model; name the model's folder")
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        if any(name.endswith("/archive_format") for name in archive.namelist()):
            return path
    if files.other_format(path) == files.TORCH_FILE:
        raise kw.InvalidArgument(f"{model} is {files.TORCH_FILE}, such as a state dict; {advice}")
    raise kw.DataLoss(f"{model} is damaged, or is no .pt2 file of a recent PyTorch")


def _check_server(k: kw.Client) -> None:
    try:
        k.functions()
    except kw.Unavailable as error:
        raise error.reworded(
            "the check against PyTorch needs a server; start one, as with `docker run --rm -p "
            "127.0.0.1:50051:50051 kernelwire --allow-anonymous`, or name one with --address "
            f"({error})"
        ) from None


@contextlib.contextmanager
def _own_server() -> Iterator[kw.Client]:
    """`local` has no sessions, which a model with state needs."""
    from kernelwire_server import serve

    with (
        tempfile.TemporaryDirectory() as private,
        serve(f"unix:{private}/socket") as server,
        kw.connect(server.address) as k,
    ):
        yield k


def _load(model: str, path: Path | None, progress: Progress) -> Source:
    is_file = path and path.is_file()
    _require(["torch"] if is_file else ["torch", "transformers"])
    try:
        if path and is_file:
            from kernelwire_command.export import pt2

            return pt2.load(path)
        from kernelwire_command.export import pretrained

        return pretrained.load(path or model, progress.bar)
    except (kw.Error, MemoryError):
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise kw.InvalidArgument(f"{model} can't be loaded ({cause})") from error


def _require(packages: Sequence[str]) -> None:
    missing = {}
    for package in packages:
        try:
            importlib.import_module(package)
        except ImportError as error:
            missing[package] = error
    if missing:
        raise kw.FailedPrecondition(
            f"exporting this needs {' and '.join(missing)}; run: pip install {' '.join(missing)}"
        ) from next(iter(missing.values()))


def _signature(function: kw.Function, size_names: Sequence[str]) -> Iterator[Sequence[object]]:
    """A row for each input and output."""
    names, unused = {"": "any"}, iter(size_names)

    def show(size: int | kw.Dimension) -> str:
        if isinstance(size, int):
            return str(size)
        if size.name not in names:
            names[size.name] = next(unused, size.name)
        return names[size.name] + (f" <= {size.max}" if size.max else "")

    for verb, tensors in ("takes", function.inputs), ("gives", function.outputs):
        for each in tensors:
            yield verb, each.name, each.dtype, f"[{', '.join(map(show, each.shape or ()))}]"
