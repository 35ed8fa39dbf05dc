"""The Kernelwire server. `serve()` embeds one, and `local` runs its operators with no network."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernelwire_server import local
    from kernelwire_server.server import Server, serve

__all__ = ["Server", "local", "serve"]


def __getattr__(name: str) -> Any:
    """Each is imported at its first use, since `local` needs no transport."""
    if name in ("local", "server"):
        return importlib.import_module(f"{__name__}.{name}")
    if name in ("Server", "serve"):
        return getattr(__getattr__("server"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
