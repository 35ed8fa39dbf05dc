"""What each command does."""

import contextlib
import dataclasses
import json
import select
import sys
import tokenize
import types
from pathlib import Path
from typing import Any

import click
import numpy as np
from click.core import ParameterSource

import kernelwire as kw
from kernelwire import dtypes, files
from kernelwire.dtypes import Array
from kernelwire_command import reports

_WATCH_OUTPUT_SECONDS = 0.5


def run(command: str, connection: dict[str, Any], options: dict[str, Any]) -> None:
    pems = [connection[f"tls_{part}"] for part in ("ca", "cert", "key", "server_name")]
    tls = kw.Tls(*pems) if any(pems) else connection["tls"]
    try:
        with kw.connect(connection["address"], token=connection["token"], tls=tls) as k:
            globals()[command](k, **options)
    except kw.Error as error:
        message = error.problem if command == "restore" else str(error)
        # The SDK's messages name its keywords, where the command has flags.
        if error.reason is kw.Reason.NAME_TAKEN:
            message += "; pass --force to overwrite it"
        elif isinstance(error, kw.Unauthenticated) and not connection["token"]:
            message = "this server needs a token; pass --token"
        raise click.ClickException(message) from None


def export(k: kw.Client, model: str, file: Path, weights: str | None, force: bool) -> None:
    from kernelwire_command.export import command

    context = click.get_current_context()
    sources = (each.get_parameter_source("address") for each in (context, context.find_root()))
    try:
        command.export(k, ParameterSource.COMMANDLINE in sources, model, file, weights, force)
    except BaseException as error:
        if not _is_interrupt(error):
            raise
        click.echo("kernelwire: the export was interrupted", err=True)
        raise KeyboardInterrupt from None


def info(k: kw.Client, as_json: bool) -> None:
    facts, functions = k.info(), k.functions()
    described = dataclasses.asdict(facts) | {"functions": functions}
    print(_json(described) if as_json else reports.server(facts, functions))


def ls(k: kw.Client, session: str | None, owner: str | None, as_json: bool) -> None:
    if session is not None:
        facts, tensors = k.inspect(session, owner)
        described = dataclasses.asdict(facts) | {"tensors": list(map(dataclasses.asdict, tensors))}
        print(_json(described) if as_json else reports.tensors(facts, tensors))
    elif as_json:
        print(_json(list(map(dataclasses.asdict, k.inspect_all(owner)))))
    else:
        print(reports.sessions(k.inspect_all(owner), with_owners=k.info().admin))


def get(k: kw.Client, session: str, name: str, output: str | None) -> None:
    array = k.attach(session)[name].numpy(progress=bool(output) and sys.stderr.isatty())
    if output is None:
        return print(_text(array))
    if array.dtype.name == "bfloat16":
        click.echo("kernelwire: .npy has no bfloat16, so the values are saved as float32", err=True)
        array = array.astype(np.float32)
    if output == "-":
        # Given a real file NumPy would seek, which a pipe can't.
        writer: Any = types.SimpleNamespace(write=sys.stdout.buffer.write)
        return np.save(writer, array, allow_pickle=False)
    with files.replacing(Path(output)) as partial, partial.open("wb") as file:
        np.save(file, array, allow_pickle=False)


def put(
    k: kw.Client, session: str, name: str, file: Path, durable: bool, device: str | None
) -> None:
    with file.open("rb") as source:
        try:
            # Given a real file NumPy would seek, which a pipe can't.
            reader: Any = types.SimpleNamespace(read=source.read)
            array = np.lib.format.read_array(reader, allow_pickle=False)
        except (ValueError, SyntaxError, tokenize.TokenError) as error:
            cause = "it holds Python objects" if "allow_pickle=False" in str(error) else error
            raise click.ClickException(f"{file} is no .npy file of numbers: {cause}") from None
    if not dtypes.is_supported(array.dtype):
        raise click.ClickException(
            f"{file} holds {array.dtype}; it must hold one of {', '.join(dtypes.NAMES)}"
        )
    k.restore(session, {name: array}, True, durable or None, device, sys.stderr.isatty())


def tail(k: kw.Client, session: str, name: str, rows: int, follow: bool) -> None:
    s = k.attach(session)
    if not s[name].shape:
        raise click.ClickException(f"{name!r} has rank 0, and so no rows; use get")

    def last_rows(p: kw.Program) -> tuple[kw.Traced, kw.Traced]:
        skipped = p.maximum(p[name].shape[0] - min(rows, 2**62), 0)
        return p.first_index(name) + skipped, p[name][skipped:]

    index, block = s.run(last_rows)
    _print_rows(int(index), block)
    if not follow:
        return
    with s.follow(name, int(index) + len(block)) as follower:
        while not _reader_left():
            with contextlib.suppress(kw.DeadlineExceeded), kw.timeout(_WATCH_OUTPUT_SECONDS):
                _print_rows(*next(follower))


def rm(k: kw.Client, session: str, name: str | None, owner: str | None) -> None:
    if name is None:
        k.delete_session(session, owner)
    elif owner is None or owner == k.info().owner:
        s = k.attach(session)
        try:
            s.drop(name)
        except kw.NotFound as no_tensor:
            try:
                s.table(name).drop()
            except kw.NotFound:
                raise no_tensor from None
    else:
        raise click.ClickException("another owner's session can only be deleted whole")


def dump(k: kw.Client, session: str, file: Path, force: bool) -> None:
    k.dump(session, file, force, sys.stderr.isatty())


def restore(
    k: kw.Client, session: str, file: Path, force: bool, durable: bool | None, device: str | None
) -> None:
    try:
        k.restore(session, file, force, durable, device, sys.stderr.isatty())
    except kw.FailedPrecondition as error:
        if durable is not None or error.reason is not kw.Reason.NO_STATE_DIR:
            raise
        k.restore(session, file, force, False, device, sys.stderr.isatty())
        click.echo("kernelwire: the server has no --state-dir, so it is not durable", err=True)


def _is_interrupt(error: BaseException | None) -> bool:
    """An extension module that Ctrl-C stops as it loads raises an ImportError from it."""
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__cause__
    return error is not None


def _reader_left() -> bool:
    """Whether the output is a closed pipe. Windows tells that only at the next write."""
    if not hasattr(select, "poll"):
        return False
    output = select.poll()
    output.register(sys.stdout, select.POLLERR)
    return bool(output.poll(0))


def _json(value: object) -> str:
    return json.dumps(value, indent=2, default=str)


def _text(array: Array) -> str:
    """Only a terminal gets a long one abridged."""
    shown = np.asarray(array.astype(np.float32) if array.dtype.name == "bfloat16" else array)
    if sys.stdout.isatty():
        return np.array2string(shown, separator=", ", floatmode="unique")
    return _nested(shown)


def _nested(array: Array) -> str:
    """`array2string` takes more than quadratic time over a long row."""
    if array.ndim > 1:
        return "[" + ",\n ".join(map(_nested, array)) + "]"
    return f"[{', '.join(map(str, array))}]" if array.ndim else str(array[()])


def _print_rows(first: int, rows: Array) -> None:
    for index, row in enumerate(rows, first):
        print(index, " ".join(_text(row).split()), sep="\t")
    sys.stdout.flush()
