"""The commands' arguments, and how each ends. Nothing here imports the SDK before it is needed."""

import importlib
import io
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import click
from click.core import ParameterSource

from kernelwire_command.text import printable

_FILE = click.Path(path_type=Path)
_CONNECTION = [
    click.Option(
        ["--address"],
        envvar="KERNELWIRE_ADDRESS",
        default="127.0.0.1:50051",
        show_default=True,
        show_envvar=True,
        help="The server's HOST:PORT or unix:PATH.",
    ),
    click.Option(
        ["--token"], envvar="KERNELWIRE_TOKEN", show_envvar=True, help="Its bearer token."
    ),
    click.Option(["--tls"], is_flag=True, help="Use TLS. Each of the next four implies it."),
    click.Option(["--tls-ca"], metavar="FILE", help="The authority to trust, if not a public one."),
    click.Option(["--tls-cert"], metavar="FILE", help="This client's certificate."),
    click.Option(["--tls-key"], metavar="FILE", help="Its private key."),
    click.Option(
        ["--tls-server-name"], metavar="NAME", help="The name in the server's certificate."
    ),
]

session = click.argument("session")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
force = click.option(
    "-f", "--force", "--overwrite", is_flag=True, help="Replace the file if it exists."
)
owner = click.option("--owner", help="Another owner, whose sessions only an admin can reach.")


def _print_version(context: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked:
        click.echo(f"kernelwire {importlib.import_module('kernelwire').__version__}")
        context.exit()


@click.group(
    params=[*_CONNECTION],
    context_settings={"help_option_names": ["-h", "--help"]},
    invoke_without_command=True,
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_version,
    help="Show the version and exit.",
)
@click.pass_context
def kernelwire(context: click.Context, /, **connection: Any) -> None:
    """Export models for a Kernelwire server, and see and manage what it holds."""
    if not context.invoked_subcommand:
        click.echo(context.get_help())


def _command(name: str, summary: str, *parameters: Callable[[Any], Any]) -> None:
    """It runs its namesake in `actions`, with a client and its own parameters."""

    @click.pass_context
    def run(context: click.Context, /, **options: Any) -> None:
        from kernelwire_command import actions

        connection = {}
        for key, before_the_command in context.find_root().params.items():
            own, typed = options.pop(key), context.get_parameter_source(key)
            connection[key] = own if typed is ParameterSource.COMMANDLINE else before_the_command
        actions.run(name, connection, options)

    for parameter in reversed(parameters):
        run = parameter(run)
    kernelwire.command(name, help=summary)(run).params += _CONNECTION


_command(
    "export",
    "Convert a model to a file that a server loads.\n\nMODEL is a Hugging Face name or folder, or "
    "a .pt2 file. FILE is NAME.safetensors. The result is checked against PyTorch first, on the "
    "server at --address if you pass that or have only the SDK, and otherwise in this process.",
    click.argument("model"),
    click.argument("file", type=_FILE),
    click.option(
        "--weights",
        type=click.Choice(["int8", "int4"], case_sensitive=False),
        help="Quantize the model's matrices.",
    ),
    force,
)
_command("info", "Show the server, and where its memory is.", as_json)
_command(
    "ls",
    "List the sessions, or one session's tensors.\n\nAn admin sees every owner's sessions.",
    click.argument("session", required=False),
    owner,
    as_json,
)
_command(
    "get",
    "Print a tensor, or save it as a .npy file.",
    session,
    click.argument("name"),
    click.option(
        "-o", "--output", metavar="FILE.npy", help="Save it there, or with - to standard output."
    ),
)
_command(
    "put",
    "Store a .npy file as a tensor.\n\nIt replaces one of that name, and makes a missing session.",
    session,
    click.argument("name"),
    click.argument("file", type=_FILE),
    click.option(
        "--durable",
        is_flag=True,
        help="Make a missing session durable, and refuse one that is not.",
    ),
    click.option("--device", help="cpu, the default, or vulkan."),
)
_command(
    "tail",
    "Print a tensor's last rows, each after its index.",
    session,
    click.argument("name"),
    click.option(
        "-n", "--rows", type=click.IntRange(0), default=10, show_default=True, help="How many."
    ),
    click.option("-f", "--follow", is_flag=True, help="Then print rows as they are written."),
)
_command(
    "rm",
    "Delete a session, or one of its tensors or tables.",
    session,
    click.argument("name", required=False),
    owner,
)
_command(
    "dump",
    "Save a snapshot of a session as a safetensors file.",
    session,
    click.argument("file", type=_FILE),
    force,
)
_command(
    "restore",
    "Store all of a safetensors file's tensors, or none.\n\nIt makes a missing session.",
    session,
    click.argument("file", type=_FILE),
    click.option("-f", "--force", "--overwrite", is_flag=True, help="Replace tensors that exist."),
    click.option(
        "--durable/--no-durable",
        default=None,
        help="For a missing session. Default: as it was dumped, if the server can.",
    ),
    click.option(
        "--device", help="Put every tensor on cpu or on vulkan. Default: as it was dumped."
    ),
)


def main() -> NoReturn:
    """An error is one line. The status is 1, or 2 for wrong arguments, or 130 if interrupted."""
    for name in "SIGTERM", "SIGHUP":  # Windows has only the first.
        stop = getattr(signal, name, None)
        if stop and signal.getsignal(stop) is signal.SIG_DFL:  # Not under nohup.
            signal.signal(stop, signal.default_int_handler)  # So that it cleans up.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with kernelwire.make_context("kernelwire", sys.argv[1:]) as context:
            kernelwire.invoke(context)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Or the last flush would complain.
    except click.exceptions.Exit as done:
        sys.exit(done.exit_code)
    except KeyboardInterrupt:
        sys.exit(130)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
    except MemoryError:
        _fail("this machine has too little memory for that", 1)
    except Exception as error:
        _fail(repr(error), 1)
    sys.exit(0)


def _fail(message: str, status: int) -> NoReturn:
    click.echo(f"kernelwire: {printable(message)}", err=True)
    sys.exit(status)
