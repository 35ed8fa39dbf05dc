"""Runs a single operator as a program of one step."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernelwire import wire
from kernelwire.dtypes import Array
from kernelwire.inputs.arrays import Input, as_array
from kernelwire.tracing.nesting import leaves
from kernelwire.tracing.operators import One, Operators, TensorLike, Two
from kernelwire.tracing.program import Program, recording
from kernelwire.tracing.trace import Handle, Trace
from kernelwire.tracing.traced import Traced


class Runner(Operators[One, Two]):
    @abc.abstractmethod
    def _run_trace(self, trace: Trace) -> Any: ...

    def _apply(
        self, operator: str, operands: dict[str, TensorLike], results: int = 1, **options: Any
    ) -> Any:
        # Inside a traced function, an operator on a traced or resident tensor is one of its steps.
        program = recording()
        if program and any(
            isinstance(value, Traced | Handle) for value in _parts([*operands.values()], options)
        ):
            return program._apply(operator, operands, results, **options)
        # Slices have no hash, and an array that is given twice should travel once.
        arrays = [value for value in operands.values() if type(value) is np.ndarray]
        if len(arrays) == len(operands) and "subscripts" not in options and not repeats(arrays):
            trace = template(operator, tuple(operands), results, tuple(options.items()))
            inputs: list[Input | str] = [
                as_array(f"{operator}: {name}", value) for name, value in operands.items()
            ]
            return self._run_trace(Trace(trace.program, inputs, [], False, trace.returned))
        return self._run_trace(
            Program.trace(lambda p: p._apply(operator, operands, results, **options), ())
        )

    def _record(self, steps: Callable[[Program], Any]) -> Any:
        if program := recording():
            return steps(program)
        return self._run_trace(Program.trace(steps, ()))


def _parts(operands: list[TensorLike], options: dict[str, Any]) -> list[Any]:
    """The operands, and each number in the options."""
    items = leaves(options)
    bounds = [(each.start, each.stop, each.step) for each in items if isinstance(each, slice)]
    return [*operands, *items, *leaves(bounds)]


def repeats(arrays: Sequence[Array]) -> bool:
    large = [id(array) for array in arrays if array.nbytes > wire.INLINE_BYTES]
    return len(set(large)) < len(large)


@functools.lru_cache(256)
def template(
    operator: str, operands: tuple[str, ...], results: int, options: tuple[tuple[str, Any], ...]
) -> Trace:
    """A call on arrays has the same program whatever they hold."""
    placeholders = {name: np.empty(0) for name in operands}
    return Program.trace(lambda p: p._apply(operator, placeholders, results, **dict(options)), ())
