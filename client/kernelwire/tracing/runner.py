"""Runs a single operator as a program of one step."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from kernelwire import wire
from kernelwire.dtypes import Array
from kernelwire.inputs.arrays import Input, as_array
from kernelwire.tracing.nesting import leaves
from kernelwire.tracing.operators import One, Operators, TensorLike, Two
from kernelwire.tracing.program import Program, recording
from kernelwire.tracing.trace import Handle, Trace
from kernelwire.tracing.traced import Traced

OperatorCall: TypeAlias = tuple[str, tuple[str, ...], int, tuple[tuple[str, Any], ...]]
"""An operator, the names of its operands, the number of its results, and its options."""


class Runner(Operators[One, Two]):
    @abc.abstractmethod
    def _run_trace(self, trace: Trace) -> Any: ...

    def _apply(
        self, operator: str, operands: dict[str, TensorLike], results: int = 1, **options: Any
    ) -> Any:
        # Inside a traced function, an operator on a traced or resident tensor is one of its steps.
        program = recording()
        if program and any(isinstance(each, Traced | Handle) for each in _parts(operands, options)):
            return program._apply(operator, operands, results, **options)
        if "subscripts" not in options:  # Slices have no hash.
            call = operator, tuple(operands), results, tuple(options.items())
            if (outputs := self._run_on_arrays(call, tuple(operands.values()))) is not None:
                return outputs
        return self._run_trace(
            Program.trace(lambda p: p._apply(operator, operands, results, **options), ())
        )

    def _run_on_arrays(self, call: OperatorCall, arrays: tuple[TensorLike, ...]) -> Any:
        """A way that needs no tracing. None if these operands do."""
        # An array that is given twice should travel once.
        if not all(type(array) is np.ndarray for array in arrays) or repeats(arrays):
            return None
        trace, (operator, names, *_) = template(call), call
        inputs: list[Input | str] = [
            as_array(f"{operator}: {name}", array)
            for name, array in zip(names, arrays, strict=True)
        ]
        return self._run_trace(Trace(trace.program, inputs, [], False, trace.returned))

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
def template(call: OperatorCall) -> Trace:
    """A call on arrays has the same program whatever they hold."""
    operator, operands, results, options = call
    placeholders = {name: np.empty(0) for name in operands}
    return Program.trace(lambda p: p._apply(operator, placeholders, results, **dict(options)), ())
