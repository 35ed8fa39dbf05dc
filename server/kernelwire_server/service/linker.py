"""Ties a graph to the versions of the served functions that it runs.

A graph has its callees' steps, names and weights, so it holds for one version of each. What is
kept for long is the graph *unlinked*, with its message in place of those. That is decoded again for
each set of versions that calls meet, and the results are entries of the cache.
"""

import dataclasses
import hashlib
from collections.abc import Callable
from typing import cast

from kernelwire import wire
from kernelwire.errors import InvalidArgument
from kernelwire_server.compiler.cache import Cache
from kernelwire_server.compiler.graph import Block, Find, Graph, Source

_NO_STEPS = Block((), (), ())


def unlinked(decode: Callable[[Find], Graph], find: Find) -> Graph:
    """A graph to keep, which holds on to no served function. `find` gives linked ones."""
    graph, runs = _decoded(decode, find)
    if not graph.versions:
        return graph
    own = {name: None if each.version else each.unlinked or each for name, each in runs.items()}
    held = {callee: None for each in own.values() if each for callee in (*each.callees, each)}
    stripped = dataclasses.replace(graph, block=_NO_STEPS, literals=[], versions=())
    stripped.callees, stripped.source = list(held), Source(decode, own)
    return stripped


def for_one_call(decode: Callable[[Find], Graph], find: Find) -> Graph:
    return _decoded(decode, find)[0]


def linked(cache: Cache, graph: Graph, served: Find) -> Graph:
    """As `link`, through the cache."""
    if graph.source is None:
        return graph
    found = {name: served(name) for name in served_names(graph, served)}
    key = graph, *(each.version for each in found.values())
    if known := cache.get(key):
        return cast(Graph, known)
    result = link(graph, found.__getitem__)
    # It keeps the functions that were sent alive, even once they have left their own cache.
    callees = (each for each in result.callees if each.unlinked or not each.is_served)
    nbytes = result.nbytes + sum(each.nbytes for each in callees)
    cache.put(key, result, nbytes, graph.owner, result.versions)
    return result


def link(graph: Graph, served: Find) -> Graph:
    """`served` gives the version to run of each served function, unlinked."""
    return _link(graph, served, {}, 0)


def served_names(graph: Graph, served: Callable[[str], Graph | None]) -> list[str]:
    """Of the served functions that an unlinked graph runs, at any depth."""
    names: dict[str, None] = {}
    pending, seen = [graph], {graph}
    for caller in pending:
        for name, own in caller.source.callees.items() if caller.source else ():
            if own is None:
                names[name] = None
            if (callee := own or served(name)) and callee not in seen:
                seen.add(callee)
                pending.append(callee)
    return list(names)


def _link(graph: Graph, served: Find, done: dict[Graph, Graph], depth: int) -> Graph:
    if graph.source is None or graph in done:
        return done.get(graph, graph)
    if depth > wire.FUNCTION_DEPTH:  # A session's versions and the present ones may form a ring.
        raise InvalidArgument(f"functions nest past the limit of {wire.FUNCTION_DEPTH}")
    callees = {
        name: _link(own or served(name), served, done, depth + 1)
        for name, own in graph.source.callees.items()
    }
    result = done[graph] = for_one_call(graph.source.decode, callees.__getitem__)
    result.unlinked, result.version = graph, graph.version
    result.versions = *graph.versions, *result.versions
    return result


def _decoded(decode: Callable[[Find], Graph], find: Find) -> tuple[Graph, dict[str, Graph]]:
    """With the functions that its own steps run."""
    runs: dict[str, Graph] = {}
    graph = decode(lambda name: runs.get(name) or runs.setdefault(name, find(name)))
    graph.versions = tuple({version: None for each in runs.values() for version in each.versions})
    if graph.versions:
        contents = [(each.name, each.linkage) for each in runs.values()]
        graph.linkage = hashlib.sha256(repr(contents).encode()).digest()
    return graph, runs
