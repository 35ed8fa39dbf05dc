"""Triton's sequences. Each runs in the session that has its id.

The sequences of several models may have one id. A session that a sequence made goes with the last
of them. One that was there before stays, and loses only the model's state.
"""

import contextlib
from collections.abc import Iterator

from kernelwire.errors import InvalidArgument, NotFound, show_name
from kernelwire_server._native import Cancel
from kernelwire_server.service.served.catalog import run_by, state_in
from kernelwire_server.service.service import Service
from kernelwire_server.sessions.registry import SessionKey
from kernelwire_server.transport.inference.parameters import InSequence
from kernelwire_server.transport.rpc.rpcs import Rpc


@contextlib.contextmanager
def in_sequence(
    service: Service, rpc: Rpc, model: str, sequence: InSequence
) -> Iterator[SessionKey]:
    """A start that fails leaves no sequence, and any other request that fails changes nothing."""
    key = rpc.session_key(sequence.id)
    with service.sessions.sequence_turn(key, rpc.cancel):
        if sequence.starts:
            _check_apart(service, key, model)
            _end(service, key, model)
            _start(service, key, model, rpc.cancel)
        elif not _is_open(service, key, model):
            raise InvalidArgument(
                f"sequence {show_name(sequence.id)} of model {show_name(model)} has not begun, or "
                "has ended or expired; its first request needs sequence_start"
            )
        ends = sequence.starts
        try:
            yield key
            ends = sequence.ends
        finally:
            if ends:
                _end(service, key, model)


def _is_open(service: Service, key: SessionKey, model: str) -> bool:
    try:
        sequences = service.sessions.find(key).sequences
    except NotFound:
        return False
    return sequences is None or model in sequences


def _check_apart(service: Service, key: SessionKey, model: str) -> None:
    """Copies of one file have the same buffers, and so have a model and one that runs it."""
    if session := service.sessions.get(key.owner, key.id):
        graphs = service.served.as_run_by(session)
        own = set(state_in(graphs, run_by(graphs, [model])))
        for other in sorted((session.sequences or set()) - {model}):
            if own.intersection(state_in(graphs, run_by(graphs, [other]))):
                raise InvalidArgument(
                    f"sequence {show_name(key.id)} is open for {show_name(other)}, which shares "
                    f"its state with {show_name(model)}; use another sequence_id"
                )


def _start(service: Service, key: SessionKey, model: str, cancel: Cancel) -> None:
    try:
        session = service.sessions.find(key)
    except NotFound:
        service.sessions.create(key, None, None, True, "", cancel)
        (session := service.sessions.find(key)).sequences = set()
    if session.sequences is not None:
        session.sequences.add(model)


def _end(service: Service, key: SessionKey, model: str) -> None:
    with contextlib.suppress(NotFound):
        sequences = service.sessions.find(key).sequences
        if sequences is not None:
            sequences.discard(model)
        if sequences == set():
            service.sessions.delete(key, "", Cancel())
        else:
            service.reset(key, [model], Cancel())
