"""The stateless operators in this process, with no network: `local.cumsum(x, dim=1)`."""

import builtins
import functools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from kernelwire.dtypes import ALL, MAX_RANK, Array
from kernelwire.errors import InvalidArgument
from kernelwire.inputs.arrays import Input
from kernelwire.tracing.function import Function, trace_of_call
from kernelwire.tracing.operators import Indexed, TensorLike
from kernelwire.tracing.profile import StepTime
from kernelwire.tracing.runner import Runner, template
from kernelwire.tracing.trace import Definition, Trace
from kernelwire_server._native import Cancel, Job, OutOfRange, OverBudget, usable_cpus
from kernelwire_server.compiler.graph import Graph, Inline
from kernelwire_server.config import parse_size
from kernelwire_server.devices.catalog import Devices
from kernelwire_server.devices.cpu import Cpu, array_of, view_of
from kernelwire_server.limits import Limits, default_memory_limit
from kernelwire_server.service.envelope import Envelope
from kernelwire_server.service.service import Service, call_of
from kernelwire_server.sessions import transaction
from kernelwire_server.sessions.call import Batching

_LAYOUTS_PER_CALL = 4
_MOST_ELEMENTS = 2**60  # In a native view. Only a broadcast array has more.


class _Local(Runner[Array, Indexed[Array]]):
    def configure(self, threads: int | None = None, memory_limit: int | str | None = None) -> None:
        """Set the thread count, and the limit on the memory that it holds at one time."""
        self._service = _start(threads, memory_limit)

    def run(
        self, fn: Callable[..., Any], *tensors: Any, profile: bool = False, **named: Any
    ) -> Any:
        """As `Client.run`."""
        if isinstance(fn, Function) and not profile:
            inputs = tuple(fn._in_order(tensors, named))
            if builtins.all(type(each) is np.ndarray for each in inputs):
                trace = fn._recorded(len(inputs))
                outputs = self._replay((trace.function,), inputs, lambda: trace)
                if outputs is not None:
                    return trace.restructure(outputs if type(outputs) is tuple else [outputs])
        return self._run_trace(trace_of_call(fn, tensors, named, profile))

    @functools.cached_property
    def _service(self) -> Service:
        return _start(None, None)

    def _run_on_arrays(
        self, operator: str, operands: dict[str, TensorLike], results: int, options: dict[str, Any]
    ) -> Any:
        return self._replay(
            (operator, *operands, *options, *options.values()),
            (*operands.values(),),
            lambda: template(operator, tuple(operands), results, tuple(options.items())),
        )

    def _replay(self, call: Hashable, arrays: tuple[Any, ...], traced: Callable[[], Trace]) -> Any:
        """A job that this call has had before goes straight from arrays to arrays. Or None."""
        service = self._service
        programs, engine = service.compiler.programs, service.devices.cpu.engine
        known: tuple[Job, ...] = programs.get(call) or ()
        try:
            for job in known:
                if (outputs := job.call(engine, arrays)) is not None:
                    return outputs
            if not builtins.all(_is_plain(array) for array in arrays) or traced().residents:
                return None
            inputs = [Inline(view_of(array)) for array in arrays]
            first = call_of(_graph_of(service, traced()), inputs, Cancel(), in_session=False)
            nowhere = service.sessions.stateless
            executable, job = transaction.with_code(transaction.job_for, nowhere, first)
            if executable.size_inputs or executable.checks or executable.seeds:
                return None
            known = (job, *known)[:_LAYOUTS_PER_CALL]
            programs.put(call, known, len(known) * executable.nbytes, "")
            return job.call(engine, arrays)
        except (OverBudget, OutOfRange):
            return None  # The general path makes room, or explains a refusal.

    def _run_trace(self, trace: Trace) -> Any:
        if trace.residents:
            raise InvalidArgument("local can't use a RemoteTensor; fetch it with numpy() first")
        service = self._service
        inputs = [_inline(value) for value in trace.inputs if isinstance(value, Input)]
        call = call_of(_graph_of(service, trace), inputs, Cancel(), in_session=False)
        call.profile = {} if trace.profile else None
        # After a fork, it would wait for a batch that has no threads.
        call.batching = Batching.NEVER
        service.run(None, call)
        if trace.profile and call.profile:
            trace.profile.steps = [StepTime(*each) for each in call.profile.items()]
        return trace.restructure([array_of(view) for view in call.outputs])


def _start(threads: int | None, memory_limit: int | str | None) -> Service:
    limit = parse_size("memory_limit", memory_limit) or default_memory_limit()
    return Service(Devices(Cpu(threads or usable_cpus(), limit)), Limits(limit, 0))


def _graph_of(service: Service, trace: Trace) -> Graph:
    functions = [_function_of(service, definition) for definition in trace.functions]
    if trace.function:
        return functions[-1]
    return service.graph_of("", trace.program.SerializeToString(), "", Envelope())


def _function_of(service: Service, definition: Definition) -> Graph:
    known = service.functions.get("", definition.name)
    return known or service.functions.define(
        "", definition.program, [_inline(constant) for constant in definition.constants]
    )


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
    # Once cached, an operator such as `all` or `map` hides the builtin throughout this module.
    return globals().setdefault(name, getattr(_local, name))


def __dir__() -> list[str]:
    return [name for name in dir(_local) if not name.startswith("_")]
