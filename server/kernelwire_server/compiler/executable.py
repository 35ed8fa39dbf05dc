"""What the compiler gives."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from kernelwire.dtypes import Array
from kernelwire.errors import InvalidArgument
from kernelwire_server._native import Code
from kernelwire_server.compiler.graph import Inline, Input
from kernelwire_server.devices.constant import Lease
from kernelwire_server.devices.cpu import array_of
from kernelwire_server.devices.device import Accelerator, Legend
from kernelwire_server.operators.plan import Refusal
from kernelwire_server.operators.sizes import INT64_MAX


class ValueCheck(NamedTuple):
    """What must hold of some values before the code runs."""

    operand: int | None
    """The input or literal that has them. Otherwise they are the size in `slot`."""
    slot: int
    check: Callable[[Array], None]
    label: str


class Executable(NamedTuple):
    """A program compiled for its operands' layouts. It holds no state, so threads share it."""

    code: Code
    leases: Sequence[Lease]
    legend: Legend
    accelerator: Accelerator | None
    """It runs the code, if any step needs it."""
    size_inputs: Sequence[int]
    """The operands whose values are the last of the code's arguments."""
    checks: Sequence[ValueCheck]
    seeds: Sequence[int]
    """The slots that each run fills at random."""
    refusals: Sequence[tuple[str, Refusal]]
    """The step and the error for each tag of an `OutOfRange`."""
    outputs: int
    writes: Sequence[tuple[int, str]]
    """For each of the code's writes, the place of its name and the label of its step."""
    drops: Sequence[int]
    added_names: int
    most_added_names: int
    """At any one step."""
    nbytes: int
    """About what it takes, without the constants that are charged already."""
    waits_for: int | None = None
    """If set, it does nothing: the calls that pass its guards must wait for this of their names."""

    @property
    def is_stale(self) -> bool:
        return any(lease.is_stale for lease in self.leases)


def values_of(operand: Inline) -> Array:
    view = operand.view
    if isinstance(view.storage, np.ndarray) and view.storage.dtype == view.dtype:
        return view.storage  # In `local` it may have any layout.
    return array_of(view)


def size_in(operand: Input) -> int:
    assert isinstance(operand, Inline)
    if (value := int(values_of(operand).item())) > INT64_MAX:
        raise InvalidArgument(f"a size is {value}, which is out of range for an int64")
    return value
