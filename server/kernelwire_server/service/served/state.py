"""Finds the state that an earlier version of a served model has left in a session.

Buffers are named `model-HASH/BUFFER`, so a new version would pass them by and start afresh. A
session keeps its version while the server runs, but not over a restart or in a dump.
"""

import collections
from collections.abc import Collection

from kernelwire.errors import FailedPrecondition, NotFound, show_name
from kernelwire_server.compiler.graph import SENT_MODEL, Graph, models_in
from kernelwire_server.service.served.catalog import Catalog, run_by, state_in
from kernelwire_server.sessions.session import LiveSession


def check_no_earlier_state(served: Catalog, session: LiveSession, graph: Graph) -> None:
    """Refuse a call that would start a served model afresh beside such state."""
    if not session.state.lacks(list(graph.state)):
        return
    starting = {model for name, model in graph.state.items() if not session.state.find(name)}
    for model in sorted(starting - {SENT_MODEL}):
        where = f"session {show_name(session.spec.id)}"
        if earlier := set(state_of(served, session, {model})) - graph.state.keys():
            raise FailedPrecondition(
                f"{where} holds the state of an earlier version of {show_name(model)}, such as "
                f"{show_name(min(earlier))}; start afresh with reset({show_name(model)}) or in a "
                "new session, or serve that version again"
            )
        if folders := _unmarked_like(served, session, model):
            raise FailedPrecondition(
                f"{where} holds tensors in {show_name(min(folders) + '/')}, which may be the state "
                f"of an earlier version of {show_name(model)}; drop them or, if they are another "
                "model's, run that one first"
            )


def models_of(served: Catalog, session: LiveSession, functions: Collection[str]) -> set[str]:
    """These served functions, and those that the session's or the present versions of them run."""
    known = served.as_run_by(session)
    marks = {model for spec in session.listing() for model in models_in(spec.model)}
    if unknown := set(functions) - known.keys() - marks:
        raise NotFound(f"the server has no function named {show_name(min(unknown))}")
    return run_by(known, functions) | run_by(served.present, functions)


def state_of(served: Catalog, session: LiveSession, models: set[str]) -> list[str]:
    """The session's tensors that any version of these served functions has left."""
    current = set(state_in(served.as_run_by(session), models))
    folders = {
        folder
        for model in models
        for folder, buffers in _unmarked_like(served, session, model).items()
        if buffers == _buffers_of(served, session, model)
    }
    listing = session.listing()
    marked = {spec.name for spec in listing if models.intersection(models_in(spec.model))}
    # A model marks only what it writes, and a conversation keeps more beside that.
    folders.update(name.partition("/")[0] for name in marked if name.startswith("model-"))
    names = (spec.name for spec in listing)
    return [
        name
        for name in names
        if name in current or name in marked or name.partition("/")[0] in folders
    ]


def _unmarked_like(served: Catalog, session: LiveSession, model: str) -> dict[str, set[str]]:
    """By `model-HASH`, the buffers of each unknown model that has one named like this model's.

    Store format 2 and dump format 1 don't say whose a tensor is. A session that has this version's
    state has started afresh already, so what else it holds is left alone.
    """
    if any(map(session.state.find, _own_state(served, session, model))):
        return {}
    known = set(state_in(graphs := served.as_run_by(session), graphs.keys()))
    found = collections.defaultdict[str, set[str]](set)
    for spec in session.listing():
        if spec.name.startswith("model-") and not spec.model and spec.name not in known:
            folder, _, buffer = spec.name.partition("/")
            found[folder].add(buffer)
    own = _buffers_of(served, session, model)
    return {folder: buffers for folder, buffers in found.items() if buffers & own}


def _own_state(served: Catalog, session: LiveSession, model: str) -> list[str]:
    return state_in(served.as_run_by(session), [model])


def _buffers_of(served: Catalog, session: LiveSession, model: str) -> set[str]:
    return {name.partition("/")[2] for name in _own_state(served, session, model)}
