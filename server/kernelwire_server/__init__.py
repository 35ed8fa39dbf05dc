"""The Kernelwire server. `serve()` embeds one, and `local` runs its operators with no network."""

from kernelwire_server import local
from kernelwire_server.server import Server, serve

__all__ = ["Server", "local", "serve"]
