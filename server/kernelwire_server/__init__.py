"""The Kernelwire server. `serve()` embeds one, and `local` runs its operators with no network."""

import importlib
from typing import TYPE_CHECKING, Any

from kernelwire_server import local

if TYPE_CHECKING:
    from kernelwire_server.server import Server, serve

__all__ = ["Server", "local", "serve"]


def __getattr__(name: str) -> Any:
    """`local` needs no transport, so the server is imported at its first use."""
    if name not in ("Server", "serve", "server"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    server = importlib.import_module("kernelwire_server.server")
    return server if name == "server" else getattr(server, name)
