"""The stateless operators in this process, with no network: `local.cumsum(x, dim=1)`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelwire.arrays import as_array
from kernelwire.dtypes import Array
from kernelwire.errors import InvalidArgument
from kernelwire.tracing import Program as Tracer
from kernelwire.tracing import Runner, tracer_of
from kernelwire_server._native import Cancel, usable_cpus
from kernelwire_server.config import parse_size
from kernelwire_server.devices.cpu import Cpu, array_of, view_of
from kernelwire_server.limits import default_memory_limit
from kernelwire_server.programs.program import Inline, Program
from kernelwire_server.programs.stateless import run_stateless
from kernelwire_server.transport.decoder import Decoder


class _Local(Runner[Array, tuple[Array, Array]]):
    @functools.cached_property
    def _cpu(self) -> Cpu:
        return Cpu(usable_cpus(), default_memory_limit())

    def configure(self, threads: int | None = None, memory_limit: int | str | None = None) -> None:
        """Set the thread count, and the limit on results and scratch held at one time."""
        limit = parse_size("memory_limit", memory_limit) or default_memory_limit()
        self._cpu = Cpu(threads or usable_cpus(), limit)

    def run(self, fn: Callable[..., Any], *tensors: Any) -> Any:
        """Trace `fn(p, *tensors)` and run it as one program."""
        trace = Tracer.trace(fn, tensors)
        if trace.residents:
            raise InvalidArgument("local can't use a RemoteTensor; fetch it with numpy() first")
        inputs = [_inline("an input", value) for value in trace.inputs]
        return trace.restructure(self._run(Decoder().program(trace.program), inputs))

    def _apply(
        self, operator: str, operands: dict[str, Any], results: int = 1, **options: Any
    ) -> Any:
        if tracer_of(operands.values()):
            return super()._apply(operator, operands, results, **options)
        # Going straight to the program, with no message in between, halves the dispatch time.
        arguments = {name: value for name, value in options.items() if value is not None}
        for name, value in operands.items():
            arguments[name] = _inline(f"{operator}: {name}", value)
        arrays = self._run(Program.single(operator, arguments), [])
        return arrays[0] if results == 1 else tuple(arrays)

    def _run_step(self, record: Callable[[Tracer], Any]) -> Any:
        return self.run(record)

    def _run(self, program: Program, inputs: list[Inline]) -> list[Array]:
        return [array_of(view) for view in run_stateless(self._cpu, program, inputs, Cancel())]


def _inline(argument: str, value: Any) -> Inline:
    array, weak = as_array(argument, value)
    if not array.dtype.isnative or not array.flags.aligned:
        array = np.array(array, array.dtype.newbyteorder("="))
    return Inline(view_of(array), weak)


_local = _Local()


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return globals().setdefault(name, getattr(_local, name))


def __dir__() -> list[str]:
    return [name for name in dir(_local) if not name.startswith("_")]
