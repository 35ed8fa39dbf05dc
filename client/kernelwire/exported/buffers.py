"""The buffers that a model changes, as named tensors of the calling session."""

from collections.abc import Sequence
from typing import Any

import torch

from kernelwire.exported.symbolic.sizes import Known
from kernelwire.tracing.program import Program
from kernelwire.tracing.trace import Definition
from kernelwire.tracing.traced import Traced

_NAMING_STEPS = ("state", "update", "extend", "get", "put")


class Buffer:
    """One that changes only at a list of positions, as a key/value cache does, changes in place.

    The session then holds it with that dimension first, so that the positions are rows.
    """

    def __init__(self, name: str, node: Any, initial: Any, result: Any) -> None:
        self.node = node
        self.result = result
        self.axis = _axis_written(node, result)
        self._name = name
        self._initial = initial

    def read(self, p: Program, inputs: Sequence[Traced]) -> Traced:
        initial = self._initial.movedim(self.axis, 0) if self.axis else self._initial
        beside = {f"beside[{at}]": each for at, each in enumerate(inputs)}
        return self._as_given(p._write("state", self._name, {"initial": initial, **beside}, 1))

    def update(self, p: Program, buffer: Known, *arguments: Any) -> Traced:
        """In place of the `index_copy` or `index_put` that gives its new value."""
        assert self.axis is not None
        if isinstance(arguments[0], int):
            _, indices, rows = arguments
        else:
            (*_, indices), rows, *_ = arguments
            sizes = buffer.sizes
            length, sizes[self.axis] = sizes[self.axis], indices.sizes[0]
            indices, rows = p.where(indices < 0, indices + length, indices), rows.expand(sizes)
        others = [axis for axis in range(buffer.ndim) if axis != self.axis]
        p.update(self._name, indices, rows.permute([self.axis, *others]))
        return self._as_given(p[self._name])

    def write(self, p: Program, value: Traced) -> None:
        if self.axis is None:
            p.put(value, self._name)

    def _as_given(self, held: Traced) -> Traced:
        if not self.axis:
            return held
        order = list(range(1, self._initial.ndim))
        order.insert(self.axis, 0)
        return held.permute(order)


def name_state(unnamed: Definition) -> tuple[Definition, list[str]]:
    """Puts the model's own name before its buffers', so that no other model's can meet them."""
    names = []
    for step in unnamed.program.steps:
        if (operator := step.WhichOneof("operator")) in _NAMING_STEPS:
            request = getattr(step, operator)
            request.name = f"model-{unnamed.name[:16]}/{request.name}"
            names += [request.name] * (operator == "state")
    return Definition(unnamed.program, unnamed.constants, unnamed.digests), names


def _axis_written(buffer: Any, result: Any) -> int | None:
    if result.args[:1] != (buffer,):
        return None
    if result.target is torch.ops.aten.index_copy.default:
        _, axis, indices, _ = result.args
    elif result.target is torch.ops.aten.index_put.default and not any(result.args[3:]):
        *whole, indices = result.args[1]
        if any(whole) or indices is None:
            return None
        axis = len(whole)
    else:
        return None
    example, rank = indices.meta["val"], buffer.meta["val"].ndim
    is_list = example.ndim == 1 and example.dtype in (torch.int32, torch.int64)
    return axis % rank if is_list and rank else None
