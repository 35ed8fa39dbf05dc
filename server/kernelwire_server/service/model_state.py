"""Finds the state that an earlier version of a served model has left in a session.

Buffers are named `model-HASH/BUFFER`, so a new version would pass them by and start afresh.
"""

from collections.abc import Collection

from kernelwire.errors import FailedPrecondition, show_name
from kernelwire_server.compiler.graph import SENT_MODEL, Graph
from kernelwire_server.service.served import Served
from kernelwire_server.sessions.records import TensorSpec
from kernelwire_server.sessions.session import LiveSession


def check_no_earlier_state(served: Served, session: LiveSession, graph: Graph) -> None:
    """Refuse a call that would start a served model afresh beside such state."""
    tensors = session.tensors
    starting = {model for name, model in graph.state.items() if name not in tensors}
    for model in sorted(starting - {SENT_MODEL}):
        for spec in state_of(served, session, [model]):
            if spec.name not in graph.state:
                raise FailedPrecondition(
                    f"session {show_name(session.spec.id)} holds the state of an earlier version "
                    f"of {show_name(model)}, such as {show_name(spec.name)}; start afresh with "
                    f"reset({show_name(model)}) or in a new session, or serve that version again"
                )


def state_of(served: Served, session: LiveSession, functions: Collection[str]) -> list[TensorSpec]:
    """That of these served functions and of those that they run, from any version of them."""
    graphs = filter(None, map(served.graphs.get, functions))
    current = {name: model for graph in graphs for name, model in graph.state.items()}
    models, buffers = set(current.values()) - {SENT_MODEL}, set(map(_buffer_in, current)) - {""}

    def belongs(spec: TensorSpec) -> bool:
        if spec.name in current or spec.model:
            return spec.name in current or spec.model in models
        # Store format 2 and dump format 1 don't say whose a tensor is, so its name must tell.
        return _buffer_in(spec.name) in buffers and spec.name not in served.state

    return list(filter(belongs, session.listing()))


def _buffer_in(name: str) -> str:
    return name.partition("/")[2] if name.startswith("model-") else ""
