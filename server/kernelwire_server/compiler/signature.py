"""Holds a function's inputs to the dtypes and sizes that it declares."""

import functools
from collections.abc import Sequence

from kernelwire.errors import InvalidArgument, show_name, show_shape
from kernelwire_server.compiler.graph import Dimension, Parameter
from kernelwire_server.operators.plan import Plan, Planned, is_literal
from kernelwire_server.operators.promotion import check_holds


def conformed(
    plan: Plan, parameters: Sequence[Parameter], inputs: Sequence[Planned]
) -> list[Planned]:
    """The inputs, with Python's numbers cast to the dtypes declared."""
    symbols: dict[str, tuple[int, str]] = {}
    views = []
    for (name, dtype, shape), view in zip(parameters, inputs, strict=True):
        argument = f"input {show_name(name)}"
        if dtype is not None:
            if is_literal(view):
                plan.check(view, functools.partial(check_holds, argument, dtype=dtype))
            elif view.dtype != dtype:
                raise InvalidArgument(f"{argument} is {view.dtype}; it must be {dtype}")
            _check_sizes(argument, shape, view, symbols)
            view = plan.copy(view, dtype) if view.storage.weak else view
        views.append(view)
    return views


def _check_sizes(
    argument: str, shape: Sequence[Dimension], view: Planned, symbols: dict[str, tuple[int, str]]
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
