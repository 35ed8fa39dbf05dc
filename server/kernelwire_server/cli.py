"""The `kernelwire-server` command."""

import contextlib
import os
import queue
import shlex
import signal
import threading
from typing import Any

import click

from kernelwire import Error, __version__
from kernelwire_server.config import Config
from kernelwire_server.logs import log_to_stderr
from kernelwire_server.server import Server

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_SECONDS = click.FloatRange(min=0, min_open=True)


class _File(click.Path):
    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        return super().convert(os.path.expanduser(value), param, ctx)


class _Owner(click.types.StringParamType):
    name = "owner"
    envvar_list_splitter = ";"  # A certificate's subject may have spaces and commas.


_FILE = _File(exists=True, dir_okay=False)


@click.command(
    context_settings={"auto_envvar_prefix": "KERNELWIRE", "show_default": True},
    epilog="Each option is also read from KERNELWIRE_<OPTION>, such as KERNELWIRE_MEMORY_LIMIT.",
)
@click.version_option(__version__, allow_from_autoenv=False)
@click.option(
    "--listen",
    multiple=True,
    default=["127.0.0.1:50051"],
    metavar="ADDRESS",
    help="HOST:PORT or unix:PATH. Port 0 picks one. Repeatable.",
)
@click.option(
    "--threads", type=click.IntRange(1, 1024), show_default="usable CPUs", help="Kernel threads."
)
@click.option(
    "--memory-limit",
    metavar="SIZE",
    show_default="half of memory",
    help="Such as 2GiB. The process may take 256 MiB more, beyond its idle size.",
)
@click.option("--owner-memory-limit", metavar="SIZE", help="The most that one owner may hold.")
@click.option("--gpu-memory-limit", metavar="SIZE", help="For the Vulkan device.")
@click.option(
    "--gpu-adapter",
    type=int,
    metavar="NUMBER",
    show_default="one of the fastest type",
    help="Which Vulkan adapter to use, from 0. A wrong number lists them.",
)
@click.option("--state-dir", type=click.Path(file_okay=False), help="Where durable sessions live.")
@click.option(
    "--functions",
    type=_File(exists=True, file_okay=False),
    metavar="DIR",
    help="Serve the functions saved there, each under its file's name, as they come and go.",
)
@click.option("--token", help="The bearer token that callers must send.")
@click.option("--token-file", type=_FILE, help="Tokens, one to a line, each TOKEN or OWNER:TOKEN.")
@click.option(
    "--admin",
    type=_Owner(),
    multiple=True,
    help="This owner may list and delete every owner's sessions. Repeatable.",
)
@click.option("--allow-anonymous", is_flag=True, help="Need no token, even beyond loopback.")
@click.option("--tls-cert", type=_FILE, help="The server's PEM certificate chain.")
@click.option("--tls-key", type=_FILE, help="Its private key.")
@click.option("--tls-client-ca", type=_FILE, help="Require client certificates from this CA.")
@click.option("--metrics-listen", metavar="HOST:PORT", help="Serve Prometheus metrics there.")
@click.option(
    "--shm-socket",
    metavar="PATH",
    show_default="an abstract socket",
    help="Where clients on this host get shared memory, or 'off'.",
)
@click.option(
    "--shm-quota",
    metavar="SIZE",
    show_default="a quarter of the memory limit",
    help="Shared memory for each client.",
)
@click.option(
    "--stall-timeout",
    type=_SECONDS,
    default=Config.stall_timeout,
    help="Seconds that a transfer may stand still.",
)
@click.option(
    "--shutdown-grace",
    type=_SECONDS,
    default=Config.shutdown_grace,
    help="Seconds that calls get to finish after SIGTERM.",
)
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    help="info logs refused calls, and debug every call.",
)
def main(log_level: str, **options: Any) -> None:
    """Serve tensor operators over gRPC."""
    log_to_stderr(log_level)
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    reloads = queue.SimpleQueue[int]()  # Unlike an Event, it is safe in a signal's handler.
    signal.signal(signal.SIGHUP, lambda number, _: reloads.put(number))
    with contextlib.suppress(KeyboardInterrupt):
        _serve(options, reloads)


def _serve(options: dict[str, Any], reloads: queue.SimpleQueue[int]) -> None:
    try:
        config = Config(**options)
        server = Server(config, owns_process=True)
    except (Error, OSError) as error:
        raise click.ClickException(str(error)) from None

    with server:
        for address in server.addresses:
            click.echo(f"listening on {address}")
        if server.metrics_address:
            click.echo(f"metrics on {server.metrics_address}")
        if server.generated_token:
            click.echo(_how_to_call(server, config))
        threading.Thread(target=_reload_on, args=(reloads, server), daemon=True).start()
        try:
            server.wait()
        finally:
            for number in _STOP_SIGNALS:
                signal.signal(number, signal.SIG_IGN)


def _reload_on(signals: queue.SimpleQueue[int], server: Server) -> None:
    while signals.get():
        server.reload()


def _how_to_call(server: Server, config: Config) -> str:
    security = f"-cacert {shlex.quote(str(config.tls_cert))}" if config.tls_cert else "-plaintext"
    return (
        "This server listens beyond loopback, so it generated a token (see --token and "
        "--allow-anonymous). Try:\n"
        f"grpcurl {security} -H 'authorization: Bearer {server.generated_token}' "
        f"{server.address} kernelwire.v1.Server/Info"
    )
