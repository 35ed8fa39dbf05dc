"""Reads a file into a version of its function."""

import dataclasses
import functools
import hashlib
from pathlib import Path
from weakref import WeakValueDictionary

from kernelwire import wire
from kernelwire.dtypes import UINT8
from kernelwire.tracing import function_file
from kernelwire.tracing.signature import outputs_of
from kernelwire.v1.program_pb2 import Program
from kernelwire.v1.signature_pb2 import FunctionInfo
from kernelwire.v1.tensor_pb2 import Tensor
from kernelwire_server._native import Cancel
from kernelwire_server.compiler.graph import (
    SENT_MODEL,
    SERVER,
    Find,
    FunctionVersion,
    Graph,
    Inline,
)
from kernelwire_server.compiler.pacing import paced
from kernelwire_server.devices.constant import Constant
from kernelwire_server.devices.cpu import Cpu
from kernelwire_server.service import codec, linker
from kernelwire_server.service.decoder import decode_function
from kernelwire_server.service.weak import alive


class Loader:
    def __init__(self, cpu: Cpu) -> None:
        self.constants: WeakValueDictionary[bytes, Constant] = WeakValueDictionary()
        """By digest, so that files and versions share the weights that they have in common."""
        self._versions: WeakValueDictionary[int, FunctionVersion] = WeakValueDictionary()
        self._cpu = cpu

    @property
    def step_bytes(self) -> int:
        return sum(each.nbytes for each in alive(self._versions))

    def left_over(self) -> list[Constant]:
        """Those whose versions are gone, and which a client's copy of the function still has."""
        own = {digest for each in alive(self._versions) for digest in each.digests}
        return [each for each in alive(self.constants) if each.digest not in own]

    def load(self, name: str, path: Path, served: Find) -> Graph:
        """The file's function, unlinked. `served` gives the other files that it runs."""
        with function_file.opened(path) as file:
            held = self._read_constants(file)
        own: dict[str, Graph] = {}

        def find(callee: str) -> Graph:
            return linker.link(own.get(callee) or served(callee), served)

        for position, function in enumerate(file.saved.functions, 1):
            digests = [tensor.digest for tensor in function.constants]
            constants = [_constant(tensor, held[tensor.digest]) for tensor in function.constants]
            model = name if position == len(file.saved.functions) else SENT_MODEL
            encoded = function.program.SerializeToString()
            decode = functools.partial(_decode, model, encoded, constants, digests)
            graph = linker.unlinked(decode, find)
            own[graph.name] = graph
        charge = self._cpu.reserve(nbytes := sum(each.nbytes for each in own.values()))
        info, names = _described(name, file.saved.info, graph)
        version = FunctionVersion(info, names, list(held), nbytes, charge)
        self._versions[id(version)] = version
        return dataclasses.replace(graph, version=version, versions=(version,))

    def _read_constants(self, file: function_file.Reader) -> dict[bytes, Constant]:
        held = {digest: each for digest in file.sizes if (each := self.constants.get(digest))}
        # A file that won't fit is refused before it takes what calls need.
        self._cpu.make_room(sum(file.sizes[each] for each in file.sizes.keys() - held), Cancel())
        for digest, nbytes in paced(file.sizes.items()):
            if digest not in held:
                buffer = self._cpu.allocate(UINT8, (nbytes,))
                file.read_into(digest, buffer.array())
                held[digest] = self.constants[digest] = Constant(self._cpu, digest, buffer)
        return held


def _constant(tensor: Tensor, held: Constant) -> Inline:
    return codec.inline("a constant", tensor, codec.decode_raw("a constant", tensor, held))


def _decode(
    model: str, encoded: bytes, constants: list[Inline], digests: list[bytes], find: Find
) -> Graph:
    """The buffers that no served callee has become the model's."""
    graph = decode_function(SERVER, find, Program.FromString(encoded), constants, digests)
    graph.state |= {buffer: model for buffer, owner in graph.state.items() if owner == SENT_MODEL}
    return graph


def _described(
    name: str, saved: FunctionInfo, graph: Graph
) -> tuple[FunctionInfo, tuple[str, ...]]:
    """With the names that calls may give it."""
    info = FunctionInfo.FromString(saved.SerializeToString())
    del info.output_tensors[:]
    # A file of an earlier release may run this one by a name that covers its state too.
    with_state = _pinned(name, info)
    del info.state[:]
    info.name, info.pinned_name = name, _pinned(name, info)
    info.output_tensors.extend(outputs_of(saved))
    info.state.extend(buffer for buffer, model in graph.state.items() if model == name)
    return info, (name, info.pinned_name, with_state)


def _pinned(name: str, info: FunctionInfo) -> str:
    return f"{name}{wire.PIN}{hashlib.sha256(info.SerializeToString()).hexdigest()[:12]}"
