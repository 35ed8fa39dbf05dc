"""Lets native code answer a prepared call that repeats one which the driver has just run.

With busy clients, the driver's Python takes three times as long as all the rest of a small call.
"""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from kernelwire.dtypes import INT64, Shape
from kernelwire_server._native import Cancel, Shortcut
from kernelwire_server.compiler.executable import Executable
from kernelwire_server.compiler.graph import Inline
from kernelwire_server.devices.cpu import bytes_of
from kernelwire_server.sessions.call import Call
from kernelwire_server.sessions.followers import Followers
from kernelwire_server.sessions.session import LiveSession
from kernelwire_server.sessions.transaction import receipt_charge

if TYPE_CHECKING:
    from kernelwire_server.transport.prepared.forms import Form

# Then the driver runs the call again, which tells the caches that it is in use.
_LIFE_SECONDS = 0.1
# A longer call has little to gain, and would run twice if it failed.
_QUICK_SECONDS = 0.001
# A shortcut doesn't keep its session from expiring while it runs.
_LEAST_TTL_SECONDS = 60
_MOST = 8
# Of a form and its tensors' layouts. Nothing charges for a shortcut's memory.
_MOST_BYTES = 16 << 10


class Recipe(NamedTuple):
    """The fields of `Shortcut` in `native/state/shortcut.h`."""

    form: bytes
    names: Sequence[str]
    layouts: bytes
    arguments: Sequence[int]
    inputs: Sequence[tuple[int, bytes]]
    size_inputs: Sequence[int]
    literals: Sequence[bytes]
    writes: bool
    charge: int
    fingerprint: int
    outputs: Sequence[tuple[Shape, bytes]]
    reply_end: bytes


class Shortcuts:
    """One connection's."""

    def __init__(self) -> None:
        self._by_form: dict[bytes, tuple[Shortcut, Followers, Sequence[str]]] = {}
        self._added_at = 0.0

    def answer(self, message: bytes, cancel: Cancel) -> bytes | None:
        for shortcut, followers, written in self._by_form.values():
            if reply := shortcut.answer(message, cancel):
                if followers.waiting:
                    followers.wake(written)
                return reply
        return None

    def sweep(self, now: float) -> None:
        """From any thread."""
        if now - self._added_at > _LIFE_SECONDS:
            self._by_form = {}

    def add(self, call: Call, began: float, form: "Form", headers: Sequence[bytes]) -> None:
        """For a call that has just run. `headers` stand around the outputs in its reply."""
        shortcuts, self._added_at = self._by_form, time.monotonic()
        shortcuts.pop(form.encoded, None)
        if not call.ran or self._added_at - began > _QUICK_SECONDS:
            return
        session, layouts, executable = call.ran
        if len(form.encoded) + len(layouts) > _MOST_BYTES:
            return
        dtypes = {at: x.view.dtype for at, x in enumerate(call.inputs) if isinstance(x, Inline)}
        if _needs_driver(session, call, executable) or any(
            at not in dtypes or dtypes[at] != INT64 for at in executable.size_inputs
        ):
            return
        recipe = Recipe(
            form=form.encoded,
            names=call.prepared.names,
            layouts=layouts,
            arguments=call.prepared.arguments,
            inputs=list(zip(map(len, call.data), form.gaps, strict=True)),
            size_inputs=list(map(list(dtypes).index, executable.size_inputs)),
            literals=[bytes_of(each.view) for each in call.graph.literals],
            writes=call.writes,
            charge=receipt_charge(call),
            fingerprint=form.fingerprint,
            outputs=[(view.shape, head) for view, head in zip(call.outputs, headers, strict=False)],
            reply_end=headers[-1],
        )
        if len(shortcuts) == _MOST:
            del shortcuts[next(iter(shortcuts))]
        shortcut = Shortcut(session.state, executable.code, recipe, _LIFE_SECONDS)
        written = recipe.names if recipe.writes else ()
        shortcuts[form.encoded] = shortcut, session.followers, written


def _needs_driver(session: LiveSession, call: Call, executable: Executable) -> bool:
    ttl = session.spec.ttl
    return bool(
        session.store
        or session.account.limit
        or (ttl is not None and ttl < _LEAST_TTL_SECONDS)
        or call.graph.batches
        or call.graph.versions  # It counts their calls, and a new file may come at any time.
        or executable.accelerator
        or executable.checks
        or executable.seeds
        or executable.drops
        or executable.most_added_names
    )
