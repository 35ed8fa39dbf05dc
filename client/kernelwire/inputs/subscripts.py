"""Reads what stands between a tensor's brackets."""

from collections.abc import Sequence
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kernelwire.dtypes import INT64
from kernelwire.errors import InvalidArgument
from kernelwire.inputs.arguments import Elsewhere, bound, integer, is_integer
from kernelwire.inputs.arrays import as_array


class TensorAt(NamedTuple):
    """Stands for one of the tensors among the subscripts."""

    position: int


Subscript: TypeAlias = int | slice | EllipsisType | TensorAt | None


def subscripts(key: Any) -> tuple[tuple[Subscript, ...], list[Any]]:
    """The items, and the tensors that they point to."""
    tensors: list[Any] = []
    items = key if isinstance(key, tuple) else (key,)
    return tuple([_subscript(item, tensors) for item in items]), tensors


def _subscript(item: Any, tensors: list[Any]) -> Subscript:
    if item is None or item is ...:
        return item
    if isinstance(item, slice):
        return slice(bound("start", item.start), bound("end", item.stop), bound("step", item.step))
    if type(item) is int:
        return integer("a subscript", item)
    if not isinstance(item, Elsewhere):  # Only the server knows the rank and the dtype of those.
        array = as_array("a subscript", item).array
        # PyTorch reads its own uint8 tensors as masks too, whatever their rank.
        if array.dtype == np.bool_ or str(getattr(item, "dtype", "")) == "torch.uint8":
            raise InvalidArgument(f"a subscript is {array.dtype}, which is a mask; use where")
        if is_integer(item):
            return integer("a subscript", item)
        if isinstance(item, Sequence) and not array.size:
            item = array.astype(INT64)
        elif array.dtype.kind not in "iu":
            raise InvalidArgument(f"a subscript is {array.dtype}; it must hold integers")
    tensors.append(item)
    return TensorAt(len(tensors) - 1)
