"""Reads a weak dictionary that threads share."""

from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")


def alive(values: WeakValueDictionary[Any, T]) -> list[T]:
    """Unlike `values()`, it lets other threads add some meanwhile."""
    return [each for reference in values.valuerefs() if (each := reference())]
