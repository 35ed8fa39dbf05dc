"""The functions in the `--functions` folder. They serve every owner, and never leave memory."""

import dataclasses
import hashlib
from pathlib import Path

from kernelwire import wire
from kernelwire.dtypes import UINT8, Array
from kernelwire.errors import Error, InvalidArgument, NotFound, show_name
from kernelwire.tracing import function_file
from kernelwire.v1.signature_pb2 import FunctionInfo
from kernelwire_server.compiler.graph import SENT_MODEL, Graph
from kernelwire_server.devices.constant import Constant
from kernelwire_server.devices.cpu import Cpu
from kernelwire_server.limits import check_name
from kernelwire_server.service import codec
from kernelwire_server.service.decoder import decode_function


class Served:
    def __init__(self, cpu: Cpu, folder: Path | None) -> None:
        self.listing: list[FunctionInfo] = []
        self.graphs: dict[str, Graph] = {}
        """By a file's name, its pinned name, and the name that any function's content gives it."""
        self.constants: dict[bytes, Constant] = {}
        """By digest, so that files share the weights that they have in common."""
        self.state: set[str] = set()
        """The names of all their buffers."""
        self.step_bytes = 0
        self._cpu = cpu
        self._charges: list[object] = []
        self._unread = _files_in(folder) if folder else {}
        while self._unread:
            self._load(min(self._unread))
        self.listing.sort(key=lambda info: info.name)

    def _load(self, name: str) -> None:
        path = self._unread.pop(name)
        try:
            check_name("its name", name)
            saved, _ = function_file.read(path, self._hold)
            for function in saved.functions:
                constants = []
                for tensor in function.constants:
                    view = codec.decode_raw("a constant", tensor, self.constants[tensor.digest])
                    constants.append(codec.inline("a constant", tensor, view))
                digests = [tensor.digest for tensor in function.constants]
                graph = decode_function("", self._callee, function.program, constants, digests)
                self._charges.append(self._cpu.reserve(graph.nbytes))
                self.step_bytes += graph.nbytes
                self.graphs[graph.name] = graph
        except Error as error:
            cause = str(error).removeprefix(f"{path}: ")
            raise type(error)(f"--functions: {path}: {cause}") from None
        info = FunctionInfo.FromString(saved.info.SerializeToString())
        own = {buffer: name for buffer, model in graph.state.items() if model == SENT_MODEL}
        graph = dataclasses.replace(graph, state=graph.state | own)
        self.state.update(own)
        # A file of an earlier release may run this one by a name that covers its state too.
        self.graphs[_pinned(name, info)] = graph
        del info.state[:]
        info.name, info.pinned_name, info.state[:] = name, _pinned(name, info), graph.state
        self.graphs[name] = self.graphs[info.pinned_name] = graph
        self.listing.append(info)

    def _hold(self, digest: bytes, data: Array) -> None:
        if digest not in self.constants:
            buffer = self._cpu.allocate(UINT8, data.shape)
            buffer.array()[:] = data
            self.constants[digest] = Constant(self._cpu, digest, buffer)

    def _callee(self, name: str) -> Graph:
        if (file := name.partition(wire.PIN)[0]) in self._unread:
            self._load(file)
        if name not in self.graphs:
            raise NotFound(f"it runs {show_name(file)}, which is missing or has changed since")
        return self.graphs[name]


def _pinned(name: str, info: FunctionInfo) -> str:
    return f"{name}{wire.PIN}{hashlib.sha256(info.SerializeToString()).hexdigest()[:12]}"


def _files_in(folder: Path) -> dict[str, Path]:
    """Hidden ones are left out, since editors, archives and half-done copies leave them behind."""
    files: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        if path.suffix.lower() == function_file.SUFFIX and not path.name.startswith("."):
            if not path.stem.isprintable():
                raise InvalidArgument(f"--functions: {str(path)!r} needs a printable name")
            if (other := files.setdefault(path.stem, path)) is not path:
                raise InvalidArgument(f"--functions: {other} and {path} would have one name")
    return files
