"""Compiles for a new version what calls have needed of the old, so that none waits at the swap."""

import contextlib
from collections.abc import Mapping

from kernelwire_server._native import Cancel
from kernelwire_server.compiler.assembly import Residents
from kernelwire_server.compiler.compilations import Request
from kernelwire_server.compiler.compiler import Compiler
from kernelwire_server.compiler.graph import Graph
from kernelwire_server.compiler.prepared_call import prepare
from kernelwire_server.service import linker
from kernelwire_server.service.served.catalog import finder

# The latest, so that a function which compiles for each shape is not long in coming.
_MOST_REQUESTS = 16


def warm_up(compiler: Compiler, old: Mapping[str, Graph], new: Mapping[str, Graph]) -> None:
    for name in old.keys() & new.keys():
        if (version := old[name].version) and new[name] is not old[name]:
            for request in compiler.requests_using(version)[-_MOST_REQUESTS:]:
                # The new version may not take such a call. One that comes will be told why.
                with contextlib.suppress(Exception):
                    _compile(compiler, request, new)
    compiler.programs.settle(True)


def _compile(compiler: Compiler, request: Request, new: Mapping[str, Graph]) -> None:
    old, find = request.graph, finder(new)
    if (graph := find(old.version.info.name) if old.version else old.unlinked) is None:
        return
    graph = linker.linked(compiler.programs, graph, find)
    count, residents = len(request.operands) - len(graph.literals), request.residents
    call = prepare(graph, request.operands[:count], bool(residents), request.call.keeps)
    if len(call.names) != len(request.call.names):
        return
    if residents:  # The new version's buffers have other names, and likely the same layouts.
        held = dict(zip(call.names, residents.held.values(), strict=True))
        residents = Residents(residents.session_id, held)
    compiler.compile(request._replace(graph=graph, call=call, residents=residents), Cancel())
