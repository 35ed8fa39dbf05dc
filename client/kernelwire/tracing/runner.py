"""Runs a single operator as a program of one step."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernelwire import wire
from kernelwire.dtypes import INT64, Array
from kernelwire.inputs.arguments import Elsewhere, integer
from kernelwire.tracing.nesting import leaves
from kernelwire.tracing.operators import Indexed, One, Operators, TensorLike, Two
from kernelwire.tracing.operators.creation import CREATING
from kernelwire.tracing.program import Program, recording
from kernelwire.tracing.trace import Trace


class Runner(Operators[One, Two]):
    @abc.abstractmethod
    def _run_trace(self, trace: Trace) -> Any: ...

    def _apply(
        self, operator: str, operands: dict[str, TensorLike], results: int = 1, **options: Any
    ) -> Any:
        # Inside a traced function, an operator on a traced or resident tensor is one of its steps.
        # So is a new tensor, or a function would keep one draw for ever.
        program = recording()
        if program and (
            operator in CREATING
            or any(isinstance(each, Elsewhere) for each in _parts(operands, options))
        ):
            return program._apply(operator, operands, results, **options)
        if "subscripts" not in options:  # Slices have no hash.
            outputs = self._run_on_arrays(operator, operands, results, options)
            if outputs is not None:
                return Indexed(*outputs) if type(outputs) is tuple else outputs
        return self._run_trace(
            Program.trace(lambda p: p._apply(operator, operands, results, **options), ())
        )

    def _run_on_arrays(
        self, operator: str, operands: dict[str, TensorLike], results: int, options: dict[str, Any]
    ) -> Any:
        """A way that needs no tracing. None if these operands do."""
        arrays = [*operands.values()]
        for value in arrays:
            if type(value) is not np.ndarray:
                return None
        if len(arrays) > 1 and repeats(arrays):  # An array that is given twice should travel once.
            return None
        return self._run_template(
            template(operator, tuple(operands), results, tuple(options.items())), arrays
        )

    def _run_template(self, template: Trace, arrays: Sequence[Array]) -> Any:
        return self._run_trace(template.bound(arrays))

    def _record(self, steps: Callable[[Program], Any]) -> Any:
        if program := recording():
            return steps(program)
        return self._run_trace(Program.trace(steps, ()))


def _parts(operands: dict[str, TensorLike], options: dict[str, Any]) -> list[Any]:
    """The operands, and each number in the options."""
    items = leaves(options)
    bounds = [(each.start, each.stop, each.step) for each in items if isinstance(each, slice)]
    return [*operands.values(), *items, *leaves(bounds)]


def repeats(arrays: Sequence[Array]) -> bool:
    large = [id(array) for array in arrays if array.nbytes > wire.INLINE_BYTES]
    return len(set(large)) < len(large)


@functools.lru_cache(256)
def template(
    operator: str, operands: tuple[str, ...], results: int, options: tuple[tuple[str, Any], ...]
) -> Trace:
    """A call on arrays has the same program whatever they hold."""
    placeholders = {name: np.empty(0) for name in operands}
    trace = Program.trace(lambda p: p._apply(operator, placeholders, results, **dict(options)), ())
    return as_template(trace, [f"{operator}: {name}" for name in operands])


def writing_rows(
    operator: str, name: str, value: TensorLike, index: int | None = None
) -> tuple[Trace, Sequence[Array]]:
    """A call of `copy_index` or `extend`: a template and its arrays, or else a whole trace."""
    if index is None and type(value) is np.ndarray and type(name) is str:
        return _writing_template(operator, name, 1), (value,)
    if type(name) is not str or isinstance(value, Elsewhere) or isinstance(index, Elsewhere):
        options = () if index is None else (index,)
        return Program.trace(lambda p: getattr(p, operator)(name, value, *options), ()), ()
    # As an input, the index leaves the program the same from call to call.
    values = [value] if index is None else [value, np.array(integer("index", index), INT64)]
    trace = _writing_template(operator, name, len(values))
    return (trace, values) if type(value) is np.ndarray else (trace.bound(values), ())


@functools.lru_cache(256)
def _writing_template(operator: str, name: str, inputs: int) -> Trace:
    placeholders = [np.empty(0) for _ in range(inputs)]
    trace = Program.trace(lambda p, *given: getattr(p, operator)(name, *given), placeholders)
    return as_template(trace, [f"{operator}: value", "index"][:inputs])


def as_template(trace: Trace, arguments: Sequence[str]) -> Trace:
    return trace._replace(arguments=arguments, encoded=trace.program.SerializeToString())
