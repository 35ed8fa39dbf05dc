"""Keeps a program's executables, which differ in their guards.

Those with dynamic input sizes are kept under the call's key, and serve any shape that passes their
guards. The others are kept under the key and the shapes.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from kernelwire_server.compiler.cache import STEP_BYTES, Cache
from kernelwire_server.compiler.compilations import Request, detached
from kernelwire_server.compiler.dynamic_sizes import Pattern, pattern_for
from kernelwire_server.compiler.executable import Executable
from kernelwire_server.compiler.graph import FunctionVersion
from kernelwire_server.compiler.prepared_call import PreparedCall

_MOST_VARIANTS = 8


class _Entry(NamedTuple):
    executables: tuple[Executable, ...] = ()
    """The newest first."""
    pattern: Pattern | None = None
    """What the shapes so far have in common."""
    requests: tuple[Request, ...] = ()
    """Those that the executables came from, if a served function's next version will need them."""


_EMPTY = _Entry()


class Variants:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    def find(self, call: PreparedCall, layouts: Hashable) -> Sequence[Executable]:
        get = self._cache.get
        entry: _Entry = get((call.key, layouts, call.shapes)) or get((call.key, layouts)) or _EMPTY
        return entry.executables

    def pattern(self, request: Request) -> Pattern:
        """What to compile this call for."""
        earlier = self._get((request.call.key, request.layouts)).pattern
        return pattern_for(request.graph, request.operands, earlier)

    def add(self, request: Request, pattern: Pattern, executable: Executable) -> None:
        call, layouts = request.call, request.layouts
        any_shape, this_shape = (call.key, layouts), (call.key, layouts, call.shapes)
        shared, own = self._get(any_shape).executables, self._get(this_shape).executables
        is_dynamic = None in pattern
        # Guards may tie code to its sizes. Once such variants displace each other, each shape
        # keeps its own too, so that it doesn't compile again and again.
        if own or not is_dynamic or len(shared) == _MOST_VARIANTS:
            self._put(request, this_shape, (executable, *own), None)
        if pattern:
            self._put(request, any_shape, (executable, *shared) if is_dynamic else shared, pattern)

    def drop_stale(self) -> None:
        """So that the layout which a constant has given up is freed."""
        self._cache.remove_if(
            lambda entry: (
                type(entry.value) is _Entry
                and any(each.is_stale for each in entry.value.executables)
            )
        )

    def requests_using(self, version: FunctionVersion) -> list[Request]:
        """The least recently used first."""
        entries = [each for each in self._cache.values_using(version) if type(each) is _Entry]
        return [request for each in entries for request in each.requests]

    def _get(self, key: Hashable) -> _Entry:
        return self._cache.get(key) or _EMPTY

    def _put(
        self,
        request: Request,
        key: Hashable,
        executables: tuple[Executable, ...],
        pattern: Pattern | None,
    ) -> None:
        graph = request.graph
        requests = (*self._get(key).requests, detached(request)) if graph.versions else ()
        entry = _Entry(executables[:_MOST_VARIANTS], pattern, requests[-_MOST_VARIANTS:])
        parts = 3 + len(request.call.names) + len(graph.literals) + len(graph.block.parameters)
        nbytes = len(graph.key[1]) + parts * STEP_BYTES // 4 * (1 + len(entry.requests))
        nbytes += sum(each.nbytes for each in entry.executables)
        self._cache.put(key, entry, nbytes, graph.owner, graph.versions)
