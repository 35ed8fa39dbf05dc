"""Which version of each served function a call runs."""

import collections
import functools
import threading
from collections.abc import Collection, Iterable, Mapping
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
    """It holds and gives unlinked graphs, as `service/linker.py` has them.

    A session keeps a version once it has run it, or if it holds its state when a new file comes.
    """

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
        """By its name or its pinned name."""
        if session is None:
            return named(self.present, name)
        with self._lock:
            if (file := wire.file_of(name)) not in session.served:
                return named(self.present, name)
            try:
                return named(session.served, name)
            except NotFound as error:
                raise error.reworded(
                    f"the session keeps a version of {show_name(file)} with other inputs or "
                    f"outputs than the call expects; reset({show_name(file)}) moves it on"
                ) from None

    def begin_with(self, session: LiveSession, graph: Graph) -> list[str]:
        """The session keeps the versions that this call runs. Gives those that are new to it."""
        served = [each.unlinked or each for each in (graph, *graph.callees) if each.version]
        graphs = {version_of(each).info.name: each for each in served}
        with self._lock:
            for name, each in graphs.items():
                if session.served.get(name, each) is not each:  # Another first call was quicker.
                    raise _changed(name)
            new = [name for name in graphs if name not in session.served]
            session.served |= graphs
        return new

    def link(self, graph: Graph, session: LiveSession | None) -> Graph:
        return linker.linked(self._programs, graph, functools.partial(self.find, session))

    def fault_of(self, name: str) -> str:
        """Why a present function can't be called, as when one that it runs is gone."""
        try:
            self.link(self.find(None, name), None)
        except Error as error:
            return str(error)
        return ""

    def listing(self, session: LiveSession | None) -> list[FunctionInfo]:
        graphs, listing = self.as_run_by(session), []
        for name in sorted(graphs):
            listing.append(info := FunctionInfo())
            info.CopyFrom(version_of(graphs[name]).info)
            info.state.extend(state_in(graphs, run_by(graphs, [name]) - {name}))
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
            self._retired.update(map(version_of, old.values()))

    def release(self, session: LiveSession, names: Iterable[str]) -> None:
        """The session goes on to their present versions, unless it holds their state."""
        with self._lock:
            for name in names:
                if (graph := session.served.get(name)) and not _holds_state(session, graph):
                    del session.served[name]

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


def run_by(graphs: Mapping[str, Graph], names: Collection[str]) -> set[str]:
    """These names, and those of the served functions that they run."""
    callees = (
        callee
        for name in graphs.keys() & names
        for callee in linker.served_names(graphs[name], lambda each: graphs.get(wire.file_of(each)))
    )
    return {*names, *map(wire.file_of, callees)}


def state_in(graphs: Mapping[str, Graph], names: Collection[str]) -> list[str]:
    """The buffers of those of these functions that are there."""
    infos = (version_of(graphs[name]).info for name in sorted(graphs.keys() & names))
    return [*{buffer: None for info in infos for buffer in info.state}]


def _holds_state(session: LiveSession, graph: Graph) -> bool:
    return any(map(session.state.find, version_of(graph).info.state))


def named(graphs: Mapping[str, Graph], name: str) -> Graph:
    if (graph := graphs.get(file := wire.file_of(name))) and name in version_of(graph).names:
        return graph
    raise _changed(file)


def _changed(file: str) -> NotFound:
    return NotFound(
        f"function {show_name(file)} is gone, or its inputs or outputs have changed since it was "
        "looked up",
        Reason.FUNCTION_CHANGED,
    )


def finder(graphs: Mapping[str, Graph]) -> Find:
    return functools.partial(named, graphs)
