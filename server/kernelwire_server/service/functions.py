"""The functions that owners have sent. They are only a cache: a client sends one again if asked."""

import functools
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

import numpy as np

from kernelwire import wire
from kernelwire.errors import InvalidArgument, ResourceExhausted, show_name
from kernelwire.v1 import program_pb2
from kernelwire.v1.tensor_pb2 import Tensor
from kernelwire_server._native import Buffer, Cancel, Reservation
from kernelwire_server.compiler.cache import LIMIT_SHARE, Cache
from kernelwire_server.compiler.graph import Find, Graph, Inline, Input, Stored
from kernelwire_server.devices.constant import Constant
from kernelwire_server.devices.cpu import Cpu, array_of
from kernelwire_server.devices.lru import Victim, by_age
from kernelwire_server.devices.view import contiguous
from kernelwire_server.service import codec, linker
from kernelwire_server.service.decoder import decode_function, name_of
from kernelwire_server.service.envelope import Envelope, content_field
from kernelwire_server.service.served.catalog import Catalog
from kernelwire_server.service.weak import alive
from kernelwire_server.sessions.accounts import Accounts
from kernelwire_server.sessions.session import LiveSession

# With constants up to here, a function that its owner has no room for is kept as a plain program
# is, in the pool. Larger ones would crowd out every owner's compiled code.
_POOLED_CONSTANT_BYTES = 4 << 20
_SEND_WHOLE = "is not on this server; send it whole in `functions`"


class _FunctionCache(Cache):
    """Apart from the programs, so that a run of one-off ones makes no client send its constants."""

    def __init__(self, cpu: Cpu, functions: "Functions") -> None:
        super().__init__(cpu, cpu.memory_limit // LIMIT_SHARE)
        self._functions = functions

    def victims(self, nbytes: int) -> tuple[list[Victim], int]:
        """An entry's size is only its steps', since functions share their constants."""
        victims, freed = super().victims(nbytes)
        return victims, freed if freed >= nbytes else freed + self._functions.idle_constant_bytes


class Functions:
    """A function lives while a cache, a call or another cached program holds it."""

    def __init__(self, cpu: Cpu, programs: Cache, served: Catalog, accounts: Accounts) -> None:
        self.served = served
        self.constants: WeakValueDictionary[tuple[str, bytes], Constant] = WeakValueDictionary()
        """By owner and digest."""
        self._alive: WeakValueDictionary[tuple[str, bytes | str], Graph] = WeakValueDictionary()
        self._running: list[Graph] = []
        self._pooled: WeakSet[Graph] = WeakSet()
        self._cpu = cpu
        self.cache = _FunctionCache(cpu, self)
        self._programs = programs
        self._accounts = accounts
        self._charges: WeakKeyDictionary[Graph, Reservation] = WeakKeyDictionary()
        accounts.spares["functions"] = self._give_up_own

    @property
    def idle_constant_bytes(self) -> int:
        running = [each for graph in self._running.copy() for each in (graph, *graph.callees)]
        constants = (each.view.storage for function in running for each in function.constants)
        busy = {each for each in constants if isinstance(each, Constant)}
        held = alive(self.constants) + self.served.loader.left_over()
        return sum(each.buffer.nbytes for each in held if each not in busy)

    def get(self, owner: str, name: str) -> Graph | None:
        """One that was sent, unlinked."""
        return self._alive.get((owner, name))

    def constant(self, owner: str, digest: bytes) -> Constant | None:
        return self.served.loader.constants.get(digest) or self.constants.get((owner, digest))

    def find(self, owner: str, session: LiveSession | None, name: str) -> Graph:
        """Linked to the versions that the session runs."""
        served = self.served
        if wire.PIN in name or served.has(session, name):
            function = served.find(session, name)
        elif (sent := self.get(owner, name)) is not None:
            function = sent
        else:
            hint = ", or name one that ListFunctions gives" if served.present else ""
            raise wire.FunctionMissing(f"function {show_name(name)} {_SEND_WHOLE}{hint}")
        return served.link(function, session) if function.source else function

    def enter(self, graph: Graph) -> None:
        """Its functions count as just used, and go back in the cache if they had to leave it."""
        self._running.append(graph)
        self._touch(graph)

    def leave(self, graph: Graph) -> None:
        self._running.remove(graph)
        self._touch(graph)

    def define(
        self,
        owner: str,
        program: program_pb2.Program,
        tensors: Sequence[Input],
        session: LiveSession | None = None,
    ) -> Graph:
        """Gives it unlinked. It must suit the session's versions of the served functions."""
        constants = [each for each in tensors if isinstance(each, Inline)]
        if len(constants) < len(tensors):
            raise InvalidArgument("a constant is a ref; read that tensor in a step instead")
        digests = list(map(self._digest, constants))
        function = self.get(owner, name_of(program, constants, digests))
        if function is None:
            decode = functools.partial(
                _decode, owner, program.SerializeToString(), constants, digests
            )
            graph = linker.unlinked(decode, functools.partial(self.find, owner, session))
            self._keep(graph, constants, digests)
            function = self._alive.setdefault(graph.key, graph)
        self._touch(function)
        return function

    def claim_upload(self, owner: str, nbytes: int) -> Reservation | None:
        """The owner's room for constants that are still to come."""
        if nbytes <= _POOLED_CONSTANT_BYTES:
            return None
        return self._accounts[owner].claim("calls", nbytes)

    def _keep(self, graph: Graph, constants: list[Inline], digests: Sequence[bytes]) -> None:
        """Make its constants, which are in that list, outlast the call, and charge for it."""
        owner, given = graph.owner, constants.copy()
        graph.nbytes += sum(each.nbytes for each in graph.callees if each in self._pooled)
        try:
            held = [self._hold(owner, *each) for each in zip(digests, given, strict=True)]
            self._charges[graph] = self._accounts[owner].claim("functions", graph.nbytes)
        except ResourceExhausted:
            kept = [self.constant(owner, digest) for digest in digests]
            nbytes = sum(c.view.nbytes for c, each in zip(given, kept, strict=True) if not each)
            if nbytes > _POOLED_CONSTANT_BYTES:
                raise
            held = [_on(*each) for each in zip(given, kept, strict=True)]
            graph.nbytes += nbytes
            self._pooled.add(graph)
        constants[:] = held

    def _give_up_own(self, owner: str, nbytes: int) -> None:
        """Its programs go in their turn too, since they hold on to their functions."""
        for victim in by_age(self._programs.victims_of(owner) + self.cache.victims_of(owner)):
            if self._accounts[owner].room >= nbytes:
                return
            victim.cache.evict(victim.key)

    def _touch(self, graph: Graph) -> None:
        """Callees go last, so that none leaves the cache, and its charge, before its callers."""
        for each in (graph, *reversed(graph.callees)):
            if (function := each.unlinked or each).name and not function.is_served:
                cache = self._programs if function in self._pooled else self.cache
                if not cache.get(function.key):
                    cache.put(function.key, function, function.nbytes, function.owner)

    def _digest(self, constant: Inline) -> bytes:
        storage = constant.view.storage
        if isinstance(storage, Constant):
            return storage.digest
        return wire.digest(array_of(constant.view))

    def _hold(self, owner: str, digest: bytes, constant: Inline) -> Inline:
        """The constant, on the owner's one copy of its bytes."""
        storage, dtype, shape, _, _ = constant.view
        held, account = self.constant(owner, digest), self._accounts[owner]
        if held is None:
            charge = account.claim("functions", constant.view.nbytes)
            if not (constant.owned and isinstance(storage, Buffer)):
                storage = self._cpu.allocate(dtype, shape)
                self._cpu.copy(constant.view, contiguous(storage, dtype, shape), Cancel())
            note = functools.partial(account.note, "functions")
            new = Constant(self._cpu, digest, storage, charge, note)
            held = self.constants.setdefault((owner, digest), new)
        return _on(constant, held)


def _decode(
    owner: str, encoded: bytes, constants: Sequence[Inline], digests: Sequence[bytes], find: Find
) -> Graph:
    return decode_function(owner, find, program_pb2.Program.FromString(encoded), constants, digests)


def _on(constant: Inline, held: Constant | None) -> Inline:
    """If it isn't held it gets a copy in an array, which whatever holds it must charge for."""
    view = constant.view
    storage: Any = held or np.array(array_of(view), order="C")
    return constant._replace(view=contiguous(storage, view.dtype, view.shape), owned=False)


class Constants(Envelope):
    """Reads a request's constants, which may be given by their digests."""

    def __init__(self, functions: Functions, owner: str) -> None:
        super().__init__()
        self._functions = functions
        self._owner = owner
        self.lacking: list[bytes] = []

    def input(self, argument: str, tensor: Tensor) -> Input:
        if content_field(argument, tensor) != "digest":
            return super().input(argument, tensor)
        held = self._functions.constant(self._owner, tensor.digest)
        if held is None:
            self.lacking.append(tensor.digest)
            return Stored("")  # It stands in until `check_found` ends the call.
        return codec.inline(argument, tensor, codec.decode_raw(argument, tensor, held))

    def check_found(self) -> None:
        if self.lacking:
            raise wire.FunctionMissing(f"a constant {_SEND_WHOLE}", self.lacking)
