"""`kw.function`: a program that is traced once, sent once, and named by its content."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

from kernelwire import wire
from kernelwire.errors import InvalidArgument
from kernelwire.inputs.arrays import Input, as_array
from kernelwire.tracing.operators import TensorLike
from kernelwire.tracing.program import Program, Reusable
from kernelwire.tracing.runner import repeats
from kernelwire.tracing.trace import Definition, Handle, Trace
from kernelwire.tracing.traced import Traced, outside


def function(fn: Callable[..., Any]) -> "Function":
    """Makes `fn(p, *tensors)` a function that `run` traces only once, at its first use.

    The arrays that it captures are copied then, and become its constants.
    """
    return fn if isinstance(fn, Function) else Function(fn)


class Function(Reusable):
    """Give it to `run` on any client, session or program, or on `local`. Threads may share it."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        if not callable(fn):
            raise InvalidArgument(f"fn is of type {type(fn).__name__}; it must be a function")
        functools.update_wrapper(self, fn, updated=())
        self._fn = fn
        self._lock = threading.RLock()
        self._traces: dict[int, Trace] = {}
        """By the number of arguments, which defaults and `*args` leave open."""
        self._tracing = False

    def __call__(self, p: Program, *tensors: TensorLike) -> Any:
        """As `p.run(self, *tensors)`."""
        if not isinstance(p, Program):
            raise InvalidArgument("a function runs on a server; call it as k.run(function, ...)")
        return p.run(self, *tensors)

    def __repr__(self) -> str:
        return f"<Function {getattr(self._fn, '__qualname__', self._fn)}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickled by its name, as the function that it decorates would be."""
        return getattr(self._fn, "__qualname__", (Function, (self._fn,)))

    def __get__(self, instance: object, owner: type) -> "Function":
        """As a method, it is a function for each instance, with that instance's constants."""
        if instance is None:
            return self
        bound: Function = vars(instance).setdefault(
            self._fn.__name__, Function(self._fn.__get__(instance, owner))
        )
        return bound

    def _bound(self, tensors: Sequence[TensorLike]) -> Trace:
        trace = self._recorded(len(tensors))
        inputs: list[Input | str] = []
        residents = trace.residents
        for position, value in enumerate(tensors):
            if isinstance(value, Handle):
                residents = [*residents, value._resident]
                inputs.append(value._resident.name)
            elif isinstance(value, Traced):
                raise outside(f"tensor {position}")
            else:
                inputs.append(as_array(f"tensor {position}", value))
        if len(inputs) > 1 and repeats([each.array for each in inputs if isinstance(each, Input)]):
            return Program.trace(self.__call__, tensors)
        return Trace(trace.program, inputs, residents, *trace[3:])

    def _recorded(self, arguments: int) -> Trace:
        if trace := self._traces.get(arguments):
            return trace
        with self._lock:
            if self._tracing:
                raise InvalidArgument(f"{self!r} runs itself, and so would never end")
            if arguments not in self._traces:
                try:
                    self._tracing = True
                    self._traces[arguments] = _record(self._fn, arguments)
                finally:
                    self._tracing = False
            return self._traces[arguments]


def _record(fn: Callable[..., Any], arguments: int) -> Trace:
    p = Program(copies=True)
    trace = p._trace(fn, lambda: [p._parameter(p._parameters.add("")) for _ in range(arguments)])
    constants = [each for each in trace.inputs if isinstance(each, Input)]
    digests = [wire.digest(each.array) for each in constants]
    name = wire.function_name(
        trace.program.SerializeToString(),
        [(each.array.dtype, each.array.shape, each.weak, each.counts_as) for each in constants],
        digests,
    )
    functions = [*trace.functions, Definition(name, trace.program, constants, digests)]
    return trace._replace(functions=functions, function=name)
