"""Finds the state that an earlier version of a served model has left in a session.

Buffers are named `model-HASH/BUFFER`, so a new version would pass them by and start afresh.
"""

import collections
from collections.abc import Collection

from kernelwire.errors import FailedPrecondition, show_name
from kernelwire_server.compiler.graph import SENT_MODEL, Graph, models_in
from kernelwire_server.devices.records import TensorSpec
from kernelwire_server.service.served import Served
from kernelwire_server.sessions.session import LiveSession


def check_no_earlier_state(served: Served, session: LiveSession, graph: Graph) -> None:
    """Refuse a call that would start a served model afresh beside such state."""
    if not session.state.lacks(list(graph.state)):
        return
    starting = {model for name, model in graph.state.items() if not session.state.find(name)}
    for model in sorted(starting - {SENT_MODEL}):
        where = f"session {show_name(session.spec.id)}"
        for spec in state_of(served, session, [model]):
            if spec.name not in graph.state:
                raise FailedPrecondition(
                    f"{where} holds the state of an earlier version of {show_name(model)}, such as "
                    f"{show_name(spec.name)}; start afresh with reset({show_name(model)}) or in a "
                    "new session, or serve that version again"
                )
        for folder in _unmarked_like(served, session, model):
            raise FailedPrecondition(
                f"{where} holds tensors in {show_name(folder + '/')}, which may be the state of an "
                f"earlier version of {show_name(model)}; drop them or, if they are another "
                "model's, run that one first"
            )


def state_of(served: Served, session: LiveSession, functions: Collection[str]) -> list[TensorSpec]:
    """That of these served functions and of those that they run, from any version of them."""
    graphs = list(filter(None, map(served.graphs.get, functions)))
    current = {name: model for graph in graphs for name, model in graph.state.items()}
    models = {*current.values(), *functions} - {SENT_MODEL}
    folders = {
        folder
        for model in models
        for folder, buffers in _unmarked_like(served, session, model).items()
        if buffers == _buffers_of(served, model)
    }
    listing = session.listing()
    marked = {spec.name for spec in listing if models.intersection(models_in(spec.model))}
    # A model marks only what it writes, and a conversation keeps more beside that.
    folders.update(name.partition("/")[0] for name in marked if name.startswith("model-"))
    return [
        spec
        for spec in listing
        if spec.name in current or spec.name in marked or spec.name.partition("/")[0] in folders
    ]


def _unmarked_like(served: Served, session: LiveSession, model: str) -> dict[str, set[str]]:
    """By `model-HASH`, the buffers of each unknown model that has one named like this model's.

    Store format 2 and dump format 1 don't say whose a tensor is. A session that has this version's
    state has started afresh already, so what else it holds is left alone.
    """
    if any(map(session.state.find, _own_state(served, model))):
        return {}
    found = collections.defaultdict[str, set[str]](set)
    for spec in session.listing():
        if spec.name.startswith("model-") and not spec.model and spec.name not in served.state:
            folder, _, buffer = spec.name.partition("/")
            found[folder].add(buffer)
    own = _buffers_of(served, model)
    return {folder: buffers for folder, buffers in found.items() if buffers & own}


def _own_state(served: Served, model: str) -> list[str]:
    graph = served.graphs.get(model)
    return [name for name, owner in graph.state.items() if owner == model] if graph else []


def _buffers_of(served: Served, model: str) -> set[str]:
    return {name.partition("/")[2] for name in _own_state(served, model)}
