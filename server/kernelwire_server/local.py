"""The stateless operators in this process, with no network: `local.cumsum(x, dim=1)`."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kernelwire.arrays import Input
from kernelwire.dtypes import ALL, MAX_RANK, Array
from kernelwire.errors import InvalidArgument
from kernelwire.operators import TensorLike
from kernelwire.runner import Runner, template
from kernelwire.tracing import Program, Trace
from kernelwire_server._native import Cancel, OverBudget, Routine, usable_cpus
from kernelwire_server.config import parse_size
from kernelwire_server.devices.cpu import Cpu, array_of, view_of
from kernelwire_server.limits import default_memory_limit
from kernelwire_server.programs.program import Inline
from kernelwire_server.programs.routine import record
from kernelwire_server.programs.stateless import run_stateless
from kernelwire_server.transport.program_cache import ProgramCache

_REMEMBERED_CALLS = 256
_LAYOUTS_PER_CALL = 4
_MOST_ELEMENTS = 2**60  # In a native view. Only a broadcast array has more.


class _Engine(NamedTuple):
    cpu: Cpu
    programs: ProgramCache
    routines: dict[tuple[Any, ...], tuple[Routine, ...]]
    """By operator and options, the newest first."""


class _Local(Runner[Array, tuple[Array, Array]]):
    def configure(self, threads: int | None = None, memory_limit: int | str | None = None) -> None:
        """Set the thread count, and the limit on results and scratch held at one time."""
        self._engine = _start(threads, memory_limit)

    def run(self, fn: Callable[..., Any], *tensors: Any) -> Any:
        """Trace `fn(p, *tensors)` and run it as one program."""
        return self._run_trace(Program.trace(fn, tensors))

    @functools.cached_property
    def _engine(self) -> _Engine:
        return _start(None, None)

    def _apply(
        self, operator: str, operands: dict[str, TensorLike], results: int = 1, **options: Any
    ) -> Any:
        """A routine does the usual call. The general path does the rest."""
        if "subscripts" not in options:  # Slices have no hash.
            cpu, programs, routines = self._engine
            call, arrays = (operator, *options.values()), tuple(operands.values())
            known = routines.get(call, ())
            try:
                for routine in known:
                    if (outputs := routine.run(arrays)) is not None:
                        return outputs
                if all(_is_plain(array) for array in arrays):
                    trace = template(operator, tuple(operands), results, tuple(options.items()))
                    if new := record(cpu, programs.decode(trace.program)[0], arrays):
                        if len(routines) >= _REMEMBERED_CALLS:
                            routines.clear()
                        routines[call] = (new, *known)[:_LAYOUTS_PER_CALL]
                        return new.run(arrays)
            except OverBudget:
                pass  # The general path holds less at a time, and explains a refusal.
        return super()._apply(operator, operands, results, **options)

    def _run_trace(self, trace: Trace) -> Any:
        if trace.residents:
            raise InvalidArgument("local can't use a RemoteTensor; fetch it with numpy() first")
        cpu, programs, _ = self._engine
        program, _ = programs.decode(trace.program)
        inputs = [_inline(value) for value in trace.inputs if isinstance(value, Input)]
        views = run_stateless(cpu, program, inputs, Cancel())
        return trace.restructure([array_of(view) for view in views])


def _start(threads: int | None, memory_limit: int | str | None) -> _Engine:
    limit = parse_size("memory_limit", memory_limit) or default_memory_limit()
    return _Engine(Cpu(threads or usable_cpus(), limit), ProgramCache(), {})


def _is_plain(value: TensorLike) -> bool:
    return (
        type(value) is np.ndarray
        and value.dtype in ALL
        and value.ndim <= MAX_RANK
        and value.size < _MOST_ELEMENTS
        and value.flags.aligned  # So that its strides are whole elements.
    )


def _inline(value: Input) -> Inline:
    array = value.array
    if not array.dtype.isnative or not array.flags.aligned:
        array = np.array(array, array.dtype.newbyteorder("="))
    return Inline(view_of(array), value.weak, counts_as=value.counts_as)


_local = _Local()


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    # Once cached, the operator `map` hides the builtin throughout this module.
    return globals().setdefault(name, getattr(_local, name))


def __dir__() -> list[str]:
    return [name for name in dir(_local) if not name.startswith("_")]
