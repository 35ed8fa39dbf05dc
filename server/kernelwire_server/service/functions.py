"""The functions that owners have sent. They are only a cache: a client sends one again if asked."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary, WeakValueDictionary

from kernelwire import wire
from kernelwire.errors import InvalidArgument, NotFound, show_name
from kernelwire.v1 import program_pb2
from kernelwire.v1.tensor_pb2 import Tensor
from kernelwire_server._native import Buffer, Cancel, Reservation
from kernelwire_server.compiler.cache import Cache
from kernelwire_server.compiler.graph import Graph, Inline, Input, Stored
from kernelwire_server.devices.cpu import Cpu, array_of
from kernelwire_server.devices.view import contiguous
from kernelwire_server.service import codec
from kernelwire_server.service.decoder import decode_function, name_of
from kernelwire_server.service.envelope import Envelope, content_field
from kernelwire_server.service.served import Served
from kernelwire_server.sessions.accounts import Accounts


class Functions:
    """A function lives while the shelf, a call or another cached program holds it."""

    def __init__(self, cpu: Cpu, cache: Cache, served: Served, accounts: Accounts) -> None:
        self.served = served
        self.constants: WeakValueDictionary[tuple[str, bytes], Buffer] = WeakValueDictionary()
        """By owner and digest."""
        self._digests: WeakKeyDictionary[Buffer, bytes] = WeakKeyDictionary(
            {buffer: digest for digest, buffer in served.constants.items()}
        )
        self._alive: WeakValueDictionary[tuple[str, bytes | str], Graph] = WeakValueDictionary()
        self._running: list[Graph] = []
        self._cpu = cpu
        self._shelf = cache.functions
        self._accounts = accounts
        self._charges: WeakKeyDictionary[Buffer | Graph, Reservation] = WeakKeyDictionary()
        accounts.spares["functions"] = cache.forget
        cpu.constants = self

    @property
    def spare_bytes(self) -> int:
        running = [each for graph in self._running.copy() for each in (graph, *graph.callees)]
        busy = {constant.view.storage for function in running for constant in function.constants}
        held = [reference() for reference in self.constants.valuerefs()]
        return self._shelf.nbytes + sum(each.nbytes for each in held if each and each not in busy)

    def give_up(self, nbytes: int) -> bool:
        return self._shelf.give_up(nbytes)

    def get(self, owner: str, name: str) -> Graph | None:
        return self.served.graphs.get(name) or self._alive.get((owner, name))

    def constant(self, owner: str, digest: bytes) -> Buffer | None:
        return self.served.constants.get(digest) or self.constants.get((owner, digest))

    def find(self, owner: str, name: str) -> Graph:
        if function := self.get(owner, name):
            return function
        if wire.PIN in name:
            raise NotFound(
                f"function {show_name(name.partition(wire.PIN)[0])} is gone, or its inputs or "
                "outputs have changed since it was looked up"
            )
        hint = ", or name one that ListFunctions gives" if self.served.listing else ""
        raise wire.FunctionMissing(f"function {show_name(name)} {wire.FUNCTION_GONE}{hint}")

    @contextlib.contextmanager
    def using(self, graph: Graph) -> Iterator[None]:
        """Its functions count as just used, and go back on the shelf if they had to leave it."""
        self._running.append(graph)
        self._touch(graph)
        try:
            yield
        finally:
            self._running.remove(graph)
            self._touch(graph)

    def define(self, owner: str, program: program_pb2.Program, tensors: Sequence[Input]) -> Graph:
        constants = [each for each in tensors if isinstance(each, Inline)]
        if len(constants) < len(tensors):
            raise InvalidArgument("a constant is a ref; read that tensor in a step instead")
        digests = list(map(self._digest, constants))
        function = self.get(owner, name_of(program, constants, digests))
        if function is None:
            find = functools.partial(self.find, owner)
            graph = decode_function(owner, find, program, constants, digests)
            graph.constants = [
                self._hold(owner, *each) for each in zip(digests, constants, strict=True)
            ]
            self._charges[graph] = self._accounts[owner].claim("functions", graph.nbytes)
            function = self._alive.setdefault(graph.key, graph)
        self._touch(function)
        return function

    def _touch(self, graph: Graph) -> None:
        """Callees go last, so that none leaves the shelf, and its charge, before its callers."""
        for function in (graph, *reversed(graph.callees)):
            is_cached = function.name and function.name not in self.served.graphs
            if is_cached and not self._shelf.get(function.key):
                self._shelf.put(function.key, function, function.nbytes)

    def _digest(self, constant: Inline) -> bytes:
        storage = constant.view.storage
        known = self._digests.get(storage) if isinstance(storage, Buffer) else None
        return known or wire.digest(array_of(constant.view))

    def _hold(self, owner: str, digest: bytes, constant: Inline) -> Inline:
        """The constant, on the owner's one copy of its bytes."""
        storage, dtype, shape, _, _ = constant.view
        buffer = self.constant(owner, digest)
        if buffer is None:
            charge = self._accounts[owner].claim("functions", constant.view.nbytes)
            if not (constant.owned and isinstance(storage, Buffer)):
                storage = self._cpu.allocate(dtype, shape)
                self._cpu.copy(constant.view, contiguous(storage, dtype, shape), Cancel())
            buffer = self.constants.setdefault((owner, digest), storage)
            self._digests[buffer], self._charges[buffer] = digest, charge
        return constant._replace(view=contiguous(buffer, dtype, shape), owned=False)


class Constants(Envelope):
    """Reads a request's constants, which may be given by their digests."""

    def __init__(self, functions: Functions, owner: str) -> None:
        super().__init__()
        self._functions = functions
        self._owner = owner
        self._lacking: list[bytes] = []

    def input(self, argument: str, tensor: Tensor) -> Input:
        if content_field(argument, tensor) != "digest":
            return super().input(argument, tensor)
        buffer = self._functions.constant(self._owner, tensor.digest)
        if buffer is None:
            self._lacking.append(tensor.digest)
            return Stored("")  # It stands in until `check_found` ends the call.
        view = codec.decode_raw(argument, tensor, buffer.array())
        return codec.inline(argument, tensor, view.on(buffer))

    def check_found(self) -> None:
        if self._lacking:
            raise wire.FunctionMissing(f"a constant {wire.FUNCTION_GONE}", self._lacking)
