"""Takes the tensors out of what a traced function returns, and puts results in their places."""

from collections.abc import Iterator
from typing import Any


def leaves(nest: Any) -> list[Any]:
    """The values in nested tuples, lists and dicts, apart from None."""
    if isinstance(nest, tuple | list | dict):
        items = nest.values() if isinstance(nest, dict) else nest
        return [leaf for item in items for leaf in leaves(item)]
    return [] if nest is None else [nest]


def refilled(nest: Any, values: Iterator[Any]) -> Any:
    """`nest` with each of its leaves replaced by the next value."""
    if isinstance(nest, dict):
        return {key: refilled(item, values) for key, item in nest.items()}
    if isinstance(nest, tuple | list):
        items = [refilled(item, values) for item in nest]
        return getattr(nest, "_make", type(nest))(items)  # A named tuple keeps its names.
    return None if nest is None else next(values)
