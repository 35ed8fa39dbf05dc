"""The functions that owners have sent. They are only a cache: a client sends one again if asked."""

import dataclasses
from collections.abc import Sequence
from weakref import WeakValueDictionary

from kernelwire import wire
from kernelwire.errors import InvalidArgument, show_name
from kernelwire.v1 import program_pb2
from kernelwire_server._native import Buffer, Cancel
from kernelwire_server.compiler.cache import STEP_BYTES, Shelf
from kernelwire_server.compiler.graph import Graph, Inline
from kernelwire_server.devices.cpu import Cpu, array_of
from kernelwire_server.devices.view import contiguous
from kernelwire_server.service.decoder import Decoder


class Functions:
    """A function lives while the shelf, a call or another cached program holds it."""

    def __init__(self, cpu: Cpu, shelf: Shelf) -> None:
        self._cpu = cpu
        self._shelf = shelf
        self._alive: WeakValueDictionary[tuple[str, bytes | str], Graph] = WeakValueDictionary()
        self._constants: WeakValueDictionary[tuple[str, bytes], Buffer] = WeakValueDictionary()
        cpu.constants = self

    @property
    def spare_bytes(self) -> int:
        constants = [reference() for reference in self._constants.valuerefs()]
        return self._shelf.nbytes + sum(buffer.nbytes for buffer in constants if buffer)

    def give_up(self, nbytes: int) -> bool:
        return self._shelf.give_up(nbytes)

    def get(self, owner: str, name: str) -> Graph | None:
        return self._alive.get((owner, name))

    def find(self, owner: str, name: str) -> Graph:
        if function := self.get(owner, name):
            return function
        raise wire.FunctionMissing(f"function {show_name(name)} {wire.FUNCTION_GONE}")

    def touch(self, graph: Graph) -> None:
        """Count a call's functions as just used, even if they had to leave the shelf meanwhile."""
        for function in (*graph.callees, graph):
            if function.name and not self._shelf.get(function.key):
                self._shelf.put(function.key, function, function.nbytes)

    def define(
        self, owner: str, program: program_pb2.Program, constants: Sequence[Inline]
    ) -> Graph:
        if len(constants) > len(program.parameters):
            raise InvalidArgument(
                f"it has {len(constants)} constants for {len(program.parameters)} parameters"
            )
        encoded = program.SerializeToString()
        digests = [wire.digest(array_of(each.view)) for each in constants]
        forms = [(*each.view[1:3], each.weak, each.counts_as) for each in constants]
        key = owner, wire.function_name(encoded, forms, digests)
        function = self._alive.get(key)
        if function is None:
            decoder = Decoder(owner, lambda name: self.find(owner, name), lifts=False)
            graph = decoder.program(program_pb2.Program.FromString(encoded))
            if decoder.envelope.session or decoder.envelope.incarnation:
                raise InvalidArgument("it names a session; leave that to the calls")
            held = [self._hold(owner, *pair) for pair in zip(digests, constants, strict=True)]
            nbytes = graph.nbytes + len(held) * STEP_BYTES
            graph = dataclasses.replace(graph, key=key, constants=held, nbytes=nbytes)
            function = self._alive.setdefault(key, graph)
        self.touch(function)
        return function

    def _hold(self, owner: str, digest: bytes, constant: Inline) -> Inline:
        """The constant, on the owner's one copy of its bytes."""
        storage, dtype, shape, _, _ = constant.view
        buffer = self._constants.get((owner, digest))
        if buffer is None:
            if not (constant.owned and isinstance(storage, Buffer)):
                storage = self._cpu.allocate(dtype, shape)
                self._cpu.copy(constant.view, contiguous(storage, dtype, shape), Cancel())
            buffer = self._constants.setdefault((owner, digest), storage)
        return constant._replace(view=contiguous(buffer, dtype, shape), owned=False)
