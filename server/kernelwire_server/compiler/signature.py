"""Holds a function's inputs to the dtypes and sizes that it declares."""

import functools
from collections.abc import Container, Sequence
from typing import Any

from kernelwire.errors import InvalidArgument, show_name, show_shape
from kernelwire_server.compiler.graph import Dimension, Parameter
from kernelwire_server.devices.view import View
from kernelwire_server.operators.plan import Plan, Planned, is_literal
from kernelwire_server.operators.promotion import check_holds


def conformed(
    plan: Plan, parameters: Sequence[Parameter], inputs: Sequence[Planned]
) -> list[Planned]:
    """The inputs, with Python's numbers cast to the dtypes declared."""
    numbers = {at for at, view in enumerate(inputs) if is_literal(view)}
    check_signature(parameters, inputs, numbers)
    views = list(inputs)
    for at, (name, dtype, _) in enumerate(parameters):
        if dtype is not None and inputs[at].storage.weak:
            if at in numbers:
                plan.check(inputs[at], functools.partial(check_holds, _label(name), dtype=dtype))
            views[at] = plan.copy(inputs[at], dtype)
    return views


def check_signature(
    parameters: Sequence[Parameter], inputs: Sequence[View[Any]], numbers: Container[int] = ()
) -> None:
    """`numbers` are the positions of Python's numbers, which may have any dtype."""
    symbols: dict[str, tuple[int, str]] = {}
    for at, ((name, dtype, shape), view) in enumerate(zip(parameters, inputs, strict=True)):
        if dtype is not None:
            if view.dtype != dtype and at not in numbers:
                raise InvalidArgument(f"{_label(name)} is {view.dtype}; it must be {dtype}")
            _check_sizes(_label(name), shape, view, symbols)


def _label(name: str) -> str:
    return f"input {show_name(name)}"


def _check_sizes(
    argument: str, shape: Sequence[Dimension], view: View[Any], symbols: dict[str, tuple[int, str]]
) -> None:
    """`symbols` has each one's value so far, and the input that gave it."""
    found = f"{argument} is {show_shape(view.shape)}"
    if len(shape) != len(view.shape):
        raise InvalidArgument(f"{found}; it must have {len(shape)} dimensions")
    for axis, ((least, most, symbol, scale, offset), size) in enumerate(
        zip(shape, view.shape, strict=True)
    ):
        rule = f"{found}; its size in dimension {axis} must be"
        if size < least or (most is not None and size > most):
            bounds = f"at least {least}" if most is None else f"from {least} to {most}"
            raise InvalidArgument(f"{rule} {least if least == most else bounds}")
        if not symbol:
            continue
        value, source = symbols.setdefault(symbol, ((size - offset) // scale, found))
        if size != (wanted := value * scale + offset):
            if source is found and (size - offset) // scale * scale + offset != size:
                raise InvalidArgument(f"{rule} a multiple of {scale}, plus {offset}")
            raise InvalidArgument(f"{rule} {wanted}, since {source}")
