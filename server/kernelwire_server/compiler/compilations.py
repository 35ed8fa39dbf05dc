"""Runs each long compilation on a thread of its own, which its callers wait for and may leave."""

import dataclasses
import os
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from kernelwire.dtypes import UINT8
from kernelwire_server._native import Cancel
from kernelwire_server.compiler.assembly import Residents
from kernelwire_server.compiler.executable import Executable
from kernelwire_server.compiler.graph import Graph, Inline, Input
from kernelwire_server.compiler.pacing import no_full_collections
from kernelwire_server.compiler.prepared_call import PreparedCall
from kernelwire_server.devices.cpu import array_of
from kernelwire_server.devices.device import raise_if_stopped

# They share the GIL, so more would end no sooner. A few let a short one pass the long ones.
_MOST_AT_ONCE = 4
_POLL_SECONDS = 0.02
# So many steps compile within a few milliseconds, on the caller's thread.
_SHORT_STEPS = 16
# A step that has long lists of operands counts as several.
_MESSAGE_BYTES_PER_STEP = 128

_NO_ELEMENTS = np.empty(0, UINT8)


class Request(NamedTuple):
    """What one caller needs an executable for."""

    graph: Graph
    call: PreparedCall
    layouts: Hashable
    residents: Residents | None
    operands: Sequence[Input]
    """The inputs, and then the literals."""

    @property
    def is_short(self) -> bool:
        by_bytes = self.graph.inlined_bytes // _MESSAGE_BYTES_PER_STEP
        return max(self.graph.steps, by_bytes, len(self.operands)) <= _SHORT_STEPS


@dataclasses.dataclass(eq=False)
class _Compilation:
    shapes: bytes
    done: bool = False
    executable: Executable | None = None
    error: Exception | None = None


class Compilations:
    def __init__(
        self,
        find: Callable[[PreparedCall, Hashable], Sequence[Executable]],
        fits: Callable[[Request, Executable], bool],
        build: Callable[[Request], Executable],
    ) -> None:
        self._find = find
        self._fits = fits
        self._build = build
        self._reset()

    def executable_for(self, request: Request, cancel: Cancel) -> Executable:
        if request.is_short:
            return self._build(request)
        if self._process != os.getpid():  # The threads stayed with the parent.
            self._reset()
        key, own = (request.call.key, request.layouts), _Compilation(request.call.shapes)
        while True:
            raise_if_stopped(cancel)
            for executable in self._find(request.call, request.layouts):
                if self._fits(request, executable):
                    return executable
            compilation = self._join_or_start(key, own, request)
            self._wait(compilation, cancel)
            if own.error:
                try:
                    raise own.error
                finally:
                    own.error = None  # Or the traceback would hold the call's tensors in a cycle.
            # The cache may have had no room for it. But code for fixed sizes has no guards on them,
            # so other shapes look only there. An error has its caller's names, so isn't shared.
            if compilation and compilation.shapes == own.shapes:
                built = compilation.executable
                if built and (compilation is own or self._fits(request, built)):
                    return built

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._running: dict[Hashable, _Compilation] = {}
        self._process = os.getpid()

    def _join_or_start(
        self, key: Hashable, own: _Compilation, request: Request
    ) -> _Compilation | None:
        """None if too many others are running."""
        try:
            with self._changed:
                if key in self._running or len(self._running) >= _MOST_AT_ONCE:
                    return self._running.get(key)
                self._running[key] = own
            work = key, own, detached(request)
            try:
                threading.Thread(target=self._run, args=work, daemon=True).start()
            except RuntimeError:  # The system's limit on threads.
                self._run(*work)
        except BaseException:
            self._end(key, own)
            raise
        return own

    def _run(self, key: Hashable, own: _Compilation, request: Request) -> None:
        try:
            with no_full_collections():
                own.executable = self._build(request)
        except Exception as error:
            own.error = error
        finally:
            self._end(key, own)
            del own  # An error's traceback has this frame.

    def _end(self, key: Hashable, own: _Compilation) -> None:
        with self._changed:
            if self._running.get(key) is own:
                del self._running[key]
            own.done = True
            self._changed.notify_all()

    def _wait(self, compilation: _Compilation | None, cancel: Cancel) -> None:
        """Until it is done or, if there is none, until there is room for one."""
        with self._changed:
            while not compilation.done if compilation else len(self._running) >= _MOST_AT_ONCE:
                self._changed.wait(_POLL_SECONDS)
                raise_if_stopped(cancel)


def detached(request: Request) -> Request:
    """The request without its caller's tensors, which the compilation may outlive."""
    graph = dataclasses.replace(request.graph, literals=list(map(_emptied, request.graph.literals)))
    operands = [_emptied(each) if isinstance(each, Inline) else each for each in request.operands]
    return request._replace(graph=graph, operands=operands)


def _emptied(operand: Inline) -> Inline:
    view = operand.view
    if not view.shape and view.dtype.kind in "iu":  # It may be a size.
        return operand._replace(view=view._replace(storage=array_of(view).copy(), offset=0))
    return operand._replace(view=view.on(_NO_ELEMENTS))
