"""Checks the arguments that aren't tensors, as far as the wire needs. The server does the rest."""

import contextlib
import operator
import os
from typing import Any, cast

import numpy as np

from kernelwire.dtypes import DType, Shape, as_dtype
from kernelwire.errors import InvalidArgument, show_name

_INT64_MAX = 2**63 - 1
_ON = ("on", "true", "yes", "y", "1", "auto", "default", "enable", "enabled")
_OFF = ("off", "false", "no", "n", "0", "none", "null", "disable", "disabled", "")


class Elsewhere:
    """A tensor whose elements aren't in this process."""


class Symbolic(Elsewhere):
    """It stands for an integer that only the server will know, and passes these checks as it is."""


def integer(argument: str, value: Any) -> int:
    if isinstance(value, Symbolic):
        return cast(int, value)
    number = value if type(value) is int else _whole(argument, value)
    if not -_INT64_MAX - 1 <= number <= _INT64_MAX:
        raise InvalidArgument(f"{argument} is out of range for an int64")
    return number


def optional_integer(argument: str, value: Any) -> int | None:
    return None if value is None else integer(argument, value)


def bound(argument: str, value: Any) -> int | None:
    """A slice's start, end or step. Those clamp, so any size will do."""
    if value is None or (type(value) is int and -_INT64_MAX <= value <= _INT64_MAX):
        return value
    if isinstance(value, Symbolic):
        return cast(int, value)
    return max(-_INT64_MAX, min(_whole(argument, value), _INT64_MAX))


def integers(argument: str, values: Any) -> Shape:
    items = values if not isinstance(values, Symbolic) and np.iterable(values) else (values,)
    return tuple(integer(f"an item of {argument}", item) for item in items)


def unpacked(argument: str, items: tuple[Any, ...], named: Any) -> Any:
    """`f(2, 3)`, `f((2, 3))` and `f(argument=(2, 3))` mean the same."""
    if named is None:
        return items[0] if len(items) == 1 else items
    if items:
        raise InvalidArgument(f"{argument} is given both by position and by name")
    return named


def is_integer(value: Any) -> bool:
    """Whether it is one integer. A torch tensor has `__index__` whatever it holds."""
    if isinstance(value, Symbolic):
        return True
    try:
        operator.index(value)
    except TypeError:
        return False
    return not getattr(value, "ndim", 0)


def real(argument: str, value: Any) -> float:
    if hasattr(value, "__float__") and not isinstance(value, Elsewhere):
        with contextlib.suppress(TypeError, ValueError, RuntimeError, OverflowError):
            return float(value)
    raise InvalidArgument(
        f"{argument} is of type {type(value).__name__}; it must be a number that a float holds"
    )


def optional_real(argument: str, value: Any) -> float | None:
    return None if value is None else real(argument, value)


def optional_dtype(value: Any) -> DType | None:
    return None if value is None else as_dtype(value)


def text(argument: str, value: Any) -> str:
    if not isinstance(value, str):
        raise InvalidArgument(f"{argument} is of type {type(value).__name__}; it must be a str")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise InvalidArgument(f"{argument} {show_name(value)} is not valid Unicode") from None
    return value


def texts(**arguments: Any) -> dict[str, Any]:
    """Those that aren't None."""
    return {name: text(name, value) for name, value in arguments.items() if value is not None}


def switch_or_path(value: bool | str | os.PathLike[str]) -> bool | str:
    """An option that is on, off or a path. A file named like a switch is written `./off`."""
    if not isinstance(value, str | os.PathLike):
        return bool(value)
    word = value.strip().lower() if isinstance(value, str) else None
    if word in _ON or word in _OFF:
        return word in _ON
    return os.path.expanduser(value)


def _whole(argument: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise InvalidArgument(
            f"{argument} is of type {type(value).__name__}; it must be an integer"
        ) from None
