"""Runs a single operator as a program of one step."""

import abc
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelwire.arrays import Input, as_array
from kernelwire.operators import One, Operators, TensorLike, Two
from kernelwire.tracing import Handle, Program, Trace, Traced, recording


class Runner(Operators[One, Two]):
    @abc.abstractmethod
    def _run_trace(self, trace: Trace) -> Any: ...

    def _apply(
        self, operator: str, operands: dict[str, TensorLike], results: int = 1, **options: Any
    ) -> Any:
        inputs: list[Input | str] = [
            as_array(f"{operator}: {name}", value)
            for name, value in operands.items()
            if type(value) is np.ndarray
        ]
        if len(inputs) == len(operands) and "subscripts" not in options:  # Slices have no hash.
            trace = template(operator, tuple(operands), results, tuple(options.items()))
            return self._run_trace(Trace(trace.program, inputs, [], False, trace.returned))
        # Inside a traced function, an operator on a traced or resident tensor is one of its steps.
        program = recording.get()
        if program and any(isinstance(value, Traced | Handle) for value in operands.values()):
            return program._apply(operator, operands, results, **options)
        return self._run_trace(
            Program.trace(lambda p: p._apply(operator, operands, results, **options), ())
        )

    def _map(self, body: Callable[..., Any], xs: tuple[TensorLike, ...]) -> Any:
        if program := recording.get():
            return program._map(body, xs)
        return self._run_trace(Program.trace(lambda p: p._map(body, xs), ()))


@functools.lru_cache(256)
def template(
    operator: str, operands: tuple[str, ...], results: int, options: tuple[tuple[str, Any], ...]
) -> Trace:
    """A call on arrays has the same program whatever they hold."""
    placeholders = {name: np.empty(0) for name in operands}
    return Program.trace(lambda p: p._apply(operator, placeholders, results, **dict(options)), ())
