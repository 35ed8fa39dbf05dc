"""Which version of each served function a call runs."""

import collections
import functools
import threading
from collections.abc import Iterable, Mapping
from weakref import WeakSet

from kernelwire import wire
from kernelwire.errors import Error, NotFound, Reason, show_name
from kernelwire.v1.signature_pb2 import FunctionInfo
from kernelwire_server.compiler.cache import Cache
from kernelwire_server.compiler.graph import Find, FunctionVersion, Graph
from kernelwire_server.service import linker
from kernelwire_server.service.served.loader import Loader
from kernelwire_server.service.served.usage import Usage
from kernelwire_server.sessions.registry import Sessions
from kernelwire_server.sessions.session import LiveSession


class Catalog:
    """Its graphs are unlinked."""

    def __init__(self, loader: Loader, programs: Cache, sessions: Sessions) -> None:
        self.loader = loader
        self.present: Mapping[str, Graph] = {}
        """By name. It is replaced, and never changed."""
        self.refused: Mapping[str, str] = {}
        """Why each of these names' files could not be loaded."""
        self.usage = collections.defaultdict[str, Usage](Usage)
        self._programs = programs
        self._sessions = sessions
        self._retired: WeakSet[FunctionVersion] = WeakSet()
        self._lock = threading.Lock()

    def as_run_by(self, session: LiveSession | None) -> Mapping[str, Graph]:
        return {**self.present, **session.served} if session else self.present

    def has(self, session: LiveSession | None, name: str) -> bool:
        return name in self.present or (session is not None and name in session.served)

    def find(self, session: LiveSession | None, name: str) -> Graph:
        """By its name or its pinned name, for a call. The session keeps this version."""
        if session is None:
            return named(self.present, name)
        file = name.partition(wire.PIN)[0]
        with self._lock:
            if graph := self.present.get(file):
                session.served.setdefault(file, graph)
            return named(session.served, name)

    def link(self, graph: Graph, session: LiveSession | None) -> Graph:
        return linker.linked(self._programs, graph, functools.partial(self.find, session))

    def inspect(self, graphs: Mapping[str, Graph], name: str) -> Graph:
        """One of these, linked to the others. If it can't be, with no more than its own state."""
        try:
            return linker.linked(self._programs, graphs[name], finder(graphs))
        except Error:
            return graphs[name]

    def listing(self, session: LiveSession | None) -> list[FunctionInfo]:
        graphs, listing = self.as_run_by(session), []
        for name in sorted(graphs):
            listing.append(info := FunctionInfo())
            info.CopyFrom(version_of(graphs[name]).info)
            info.state[:] = self.inspect(graphs, name).state
        return listing

    def publish(self, graphs: Mapping[str, Graph]) -> None:
        """Calls run these from now on, but in the sessions that have begun with others."""
        with self._lock:
            old = {
                name: each for name, each in self.present.items() if graphs.get(name) is not each
            }
            self.present = graphs
            for session in self._sessions.listed() if old else ():
                for name, graph in old.items():
                    if _holds_state(session, graph):  # Even from a restore, or before a restart.
                        session.served.setdefault(name, graph)
                    elif not (name in session.has_run or session.calls):  # Its calls were refused.
                        session.served.pop(name, None)
            self._retired.update(map(version_of, old.values()))

    def release(self, session: LiveSession, names: Iterable[str]) -> None:
        """The session goes on to their present versions, unless a call has made state again."""
        with self._lock:
            for name in names:
                if (graph := session.served.get(name)) and not _holds_state(session, graph):
                    del session.served[name]
                    session.has_run.discard(name)

    def free_unused(self) -> None:
        """A retired version goes with the last of the cache's entries that use it."""
        with self._lock:
            unused = set(self._retired)
        for session in self._sessions.listed() if unused else ():
            unused.difference_update(map(version_of, session.served.copy().values()))
        if unused:
            self._programs.remove_if(lambda entry: not unused.isdisjoint(entry.versions))


def version_of(graph: Graph) -> FunctionVersion:
    assert graph.version
    return graph.version


def _holds_state(session: LiveSession, graph: Graph) -> bool:
    return any(map(session.state.find, version_of(graph).info.state))


def named(graphs: Mapping[str, Graph], name: str) -> Graph:
    file = name.partition(wire.PIN)[0]
    if (graph := graphs.get(file)) and name in version_of(graph).names:
        return graph
    raise NotFound(
        f"function {show_name(file)} is gone, or its inputs or outputs have changed since it was "
        "looked up",
        Reason.FUNCTION_CHANGED,
    )


def finder(graphs: Mapping[str, Graph]) -> Find:
    return functools.partial(named, graphs)
