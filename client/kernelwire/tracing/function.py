"""`kw.function`: a program that is traced once, sent once, and named by its content."""

import functools
import inspect
import os
import sys
import threading
import types
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np

from kernelwire import wire
from kernelwire.dtypes import UINT8
from kernelwire.errors import InvalidArgument
from kernelwire.inputs.arrays import Input, as_array
from kernelwire.tracing import function_file, nesting
from kernelwire.tracing.operators import TensorLike
from kernelwire.tracing.profile import Profile
from kernelwire.tracing.program import Program, Reusable, Served, in_its_order, serves_none
from kernelwire.tracing.runner import repeats
from kernelwire.tracing.signature import (
    InputInfo,
    input_info,
    inputs_among,
    outputs_of,
    parameters_of,
)
from kernelwire.tracing.syntax import check_rebinding
from kernelwire.tracing.trace import Definition, Handle, Trace
from kernelwire.tracing.traced import Traced, outside
from kernelwire.v1 import program_pb2
from kernelwire.v1.signature_pb2 import FunctionInfo


@overload
def function(fn: Callable[..., Any], *, batch: bool = False) -> "Function": ...
@overload
def function(*, batch: bool = False) -> Callable[[Callable[..., Any]], "Function"]: ...
def function(fn: Any = ..., *, batch: bool = False) -> Any:
    """Makes `fn(p, *tensors)` a function that `run` traces only once, at its first use.

    The arrays that it captures are copied then, and become its constants. With `batch`, calls that
    arrive during one of its runs make up the next, which reads each weight or table once for all.
    """
    if fn is ...:
        return functools.partial(function, batch=batch)
    if isinstance(fn, Function):
        return fn._batched() if batch else fn
    return Function(fn, batch)


def load(path: str | os.PathLike[str]) -> "Function":
    """The function that `Function.save` wrote. This needs no PyTorch, and runs no code."""
    with function_file.opened(Path(path).expanduser()) as file:
        saved, sizes = file.saved, file.sizes.items()
        data = {digest: file.read_into(digest, np.empty(size, UINT8)) for digest, size in sizes}
    definitions = []
    for each in saved.functions:
        constants = [
            Input(
                data[c.digest].view(wire.dtype_numbered(c.dtype)).reshape(c.shape[:]),
                c.weak or bool(c.counts_as),
                wire.dtype_numbered(c.counts_as) if c.counts_as else None,
            )
            for c in each.constants
        ]
        definitions.append(Definition(each.program, constants, [c.digest for c in each.constants]))
    return Recorded(saved.info, definitions)


def trace_of_call(
    fn: Callable[..., Any] | str,
    tensors: Sequence[TensorLike],
    named: Mapping[str, TensorLike],
    profile: bool,
    served: Served = serves_none,
) -> Trace:
    """For the arguments of a `run`."""
    if isinstance(fn, str):
        fn = served(fn)
    trace = Program.trace(fn, in_its_order(fn, tensors, named), served, copies=True)
    return trace._replace(profile=Profile()) if profile else trace


class Function(Reusable):
    """Give it to `run` on any client, session or program, or on `local`. Threads may share it."""

    def __init__(self, fn: Callable[..., Any], batch: bool = False) -> None:
        if not callable(fn):
            raise InvalidArgument(f"fn is of type {type(fn).__name__}; it must be a function")
        functools.update_wrapper(self, fn, updated=())
        self._fn = fn
        self._batch = bool(batch)
        self._lock = threading.RLock()
        self._traces: dict[int, Trace] = {}
        """By the number of arguments, which defaults and `*args` leave open."""
        self._tracing = False

    def __call__(self, p: Program, /, *tensors: TensorLike, **named: TensorLike) -> Any:
        """As `p.run(self, *tensors)`."""
        if not isinstance(p, Program):
            raise InvalidArgument("a function runs on a server; call it as k.run(function, ...)")
        return p.run(self, *tensors, **named)

    def __repr__(self) -> str:
        return f"<Function {getattr(self._fn, '__qualname__', self._fn)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """As the function that it decorates: by its name, or by value in cloudpickle."""
        fn = self._fn
        if inspect.ismethod(fn) and getattr(fn.__self__, fn.__name__, None) is self:
            return getattr, (fn.__self__, fn.__name__)
        if inspect.isfunction(fn) and _named(fn.__module__, fn.__qualname__) is self:
            return _unpickled, (self._stand_in, self._batch)
        return Function, (fn, self._batch)

    @functools.cached_property
    def _stand_in(self) -> Callable[..., Any]:
        """A copy of `_fn` that pickle can find by name, since `_fn`'s own name leads here."""
        return _renamed(self._fn, f"{self._fn.__qualname__}._stand_in")

    def __get__(self, instance: object, owner: type) -> "Function":
        """As a method, it is a function for each instance, with that instance's constants."""
        if instance is None:
            return self
        bound: Function = vars(instance).setdefault(
            self._fn.__name__, Function(self._fn.__get__(instance, owner), self._batch)
        )
        return bound

    @property
    def inputs(self) -> list[InputInfo]:
        """Each one's name, dtype and sizes, in order."""
        return [InputInfo(each.name) for each in parameters_of(self._fn)]

    @property
    def outputs(self) -> list[InputInfo]:
        """As `inputs`. Only an exported model declares their dtypes and sizes."""
        return list(map(input_info, outputs_of(self._whole(serves_none).info)))

    @property
    def state(self) -> list[str]:
        """The session's tensors that hold a model's buffers."""
        return list(self._whole(serves_none).info.state)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it, with its constants, as one safetensors file for `kw.load` or a server."""
        whole = self._whole(serves_none)
        function_file.write(Path(path).expanduser(), whole.definitions, whole.info)

    def _whole(self, served: Served) -> "Recorded":
        """With the arguments that it needs. For `*args`, with as many as it was first run with."""
        parameters = parameters_of(self._fn)
        count = sum(each.default is each.empty for each in parameters)
        if inspect.getfullargspec(self._fn).varargs:
            count = next(iter(self._traces), count)
        names = [each.name for each in parameters] + [f"input_{at}" for at in range(count)]
        trace = self._recorded(count, served)
        info = FunctionInfo(
            inputs=[{"name": name} for name in names[:count]],
            outputs=nesting.encode(trace.returned),
            batch=self._batch,
            writes=trace.writes,
            state=trace.state,
        )
        return Recorded(info, trace.functions)

    def _batched(self) -> "Function":
        return Function(self._fn, batch=True)

    def _bound(self, tensors: Sequence[TensorLike], served: Served) -> Trace:
        trace = self._recorded(len(tensors), served)
        for position, symbol in trace.rebound:
            check_rebinding(tensors[position], symbol)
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
            return Program.trace(lambda p, *each: p._call(self, *each), tensors, served)
        return Trace(trace.program, inputs, residents, *trace[3:])

    def _recorded(self, arguments: int, served: Served = serves_none) -> Trace:
        if trace := self._traces.get(arguments):
            return trace
        with self._lock:
            if self._tracing:
                raise InvalidArgument(f"{self!r} runs itself, and so would never end")
            if arguments not in self._traces:
                try:
                    self._tracing = True
                    trace = record(self._fn, arguments, served)
                    self._traces[arguments] = _as_function(trace, self._batch)
                finally:
                    self._tracing = False
            return self._traces[arguments]


class Recorded(Function):
    """One with no Python behind it: a model, a file's or, without definitions, a server's."""

    def __init__(self, info: FunctionInfo, definitions: Sequence[Definition] = ()) -> None:
        self.info = info
        self.definitions = definitions
        returned = nesting.decode(info.outputs)
        program, name = program_pb2.Program(outputs=nesting.leaves(returned)), info.pinned_name
        if definitions:
            program, name = definitions[-1].program, definitions[-1].name
        self._trace = Trace(
            program, [], [], info.writes, returned, definitions, name, info.state[:]
        )

    def __repr__(self) -> str:
        return f"<Function of ({', '.join(each.name for each in self.info.inputs)})>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Recorded, (self.info, self.definitions)

    def __get__(self, instance: object, owner: type) -> Function:
        return self

    @property
    def inputs(self) -> list[InputInfo]:
        return list(map(input_info, self.info.inputs))

    def _served_names(self) -> list[str]:
        """Of the server's functions that it is, or runs outside a `map`."""
        callees = (step.run.function for each in self.definitions for step in each.program.steps)
        pinned = {self.info.pinned_name, *callees}
        return [wire.file_of(name) for name in pinned if wire.PIN in name]

    def _whole(self, served: Served) -> "Recorded":
        return self

    def _batched(self) -> Function:
        *callees, own = self.definitions
        info, program = FunctionInfo(batch=True), program_pb2.Program(batch=True)
        info.MergeFrom(self.info)
        program.MergeFrom(own.program)
        return Recorded(info, [*callees, Definition(program, own.constants, own.digests)])

    def _in_order(self, tensors: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
        return inputs_among(self.info, tensors, named)

    def _recorded(self, arguments: int, served: Served = serves_none) -> Trace:
        return self._trace


def _named(module: str, name: str) -> Any:
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def _renamed(fn: Any, name: str) -> Callable[..., Any]:
    copy = types.FunctionType(fn.__code__, fn.__globals__, None, fn.__defaults__, fn.__closure__)
    copy.__kwdefaults__, copy.__module__ = fn.__kwdefaults__, fn.__module__
    copy.__name__, copy.__qualname__, copy.__doc__ = fn.__name__, name, fn.__doc__
    vars(copy).update(vars(fn))
    return copy


def _unpickled(stand_in: Callable[..., Any], batch: bool) -> Function:
    name = stand_in.__qualname__.removesuffix("._stand_in")
    found = _named(stand_in.__module__, name)
    if isinstance(found, Function) and vars(found).get("_stand_in") is stand_in:
        return found
    return Function(_renamed(stand_in, name), batch)


def record(fn: Callable[..., Any], arguments: int, served: Served = serves_none) -> Trace:
    """Its inputs are the arguments, and then copies of what it captures."""
    p = Program(served)
    parameters = [p._traced(p._parameter(p._parameters.add(""))) for _ in range(arguments)]
    rebound: dict[int, str] = {}
    for position, parameter in enumerate(parameters):
        parameter._tell_caller = functools.partial(rebound.setdefault, position)
    return p._trace(fn, parameters, copies=True)._replace(rebound=[*rebound.items()])


def definition_of(trace: Trace) -> Definition:
    constants = [each for each in trace.inputs if isinstance(each, Input)]
    return Definition(trace.program, constants, [wire.digest(each.array) for each in constants])


def _as_function(trace: Trace, batch: bool) -> Trace:
    trace.program.batch = batch
    own = definition_of(trace)
    return trace._replace(functions=[*trace.functions, own], function=own.name)
