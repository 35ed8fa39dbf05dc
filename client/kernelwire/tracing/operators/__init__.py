"""The stateless operators, defined once for clients, sessions, programs and `local`."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernelwire.tracing.operators.base import DTypeLike, Indexed, Integers, One, TensorLike, Two
from kernelwire.tracing.operators.creation import Creation
from kernelwire.tracing.operators.elementwise import Elementwise
from kernelwire.tracing.operators.indexing import Indexing
from kernelwire.tracing.operators.layers import Layers
from kernelwire.tracing.operators.layout import Layout
from kernelwire.tracing.operators.reductions import Reductions
from kernelwire.tracing.operators.windows import Windows

__all__ = ["DTypeLike", "Indexed", "Integers", "One", "Operators", "TensorLike", "Two"]


class Operators(
    Elementwise[One, Two],
    Reductions[One, Two],
    Indexing[One, Two],
    Layout[One, Two],
    Creation[One, Two],
    Layers[One, Two],
    Windows[One, Two],
):
    """Each method has the arguments and the results of its namesake in PyTorch."""

    def map(self, body: Callable[..., Any], xs: TensorLike, *more: TensorLike) -> Any:
        """Stacks `body(row)` over the rows of `xs`.

        With several tensors, given one by one or as a tuple, `body` takes a row of each. It is
        traced once, may use tensors from around it, and returns one tensor or several.
        """
        tensors = tuple(xs) if not more and _holds_several(xs, body) else (xs, *more)
        return self._record(lambda p: p._record_map(body, tensors))

    def scan(
        self, combine_fn: Callable[[Any, Any], Any], init: Any, xs: Any, *, reverse: bool = False
    ) -> Any:
        """A loop over the rows of `xs` that carries a state, which starts as `init`.

        Each turn is `state, y = combine_fn(state, row)`. Gives the last state and the stacked `y`.
        Each of `init`, `xs` and `y` is a tensor, or a tuple, list or dict of them.
        """
        return self._record(lambda p: p._record_scan(combine_fn, init, xs, reverse))

    def cond(
        self,
        pred: TensorLike,
        true_fn: Callable[..., Any],
        false_fn: Callable[..., Any],
        operands: Sequence[TensorLike] = (),
    ) -> Any:
        """`true_fn(*operands)` if `pred`, which has one element, and else `false_fn(*operands)`.

        Both are traced, and only one runs. They may use tensors from around them, and must return
        tensors of the same dtypes and shapes.
        """
        return self._record(lambda p: p._record_cond(pred, true_fn, false_fn, operands))


def _holds_several(xs: TensorLike, body: Callable[..., Any]) -> bool:
    """Whether a tuple or list is the tensors to map over, or else the rows of one."""
    if not isinstance(xs, tuple | list) or not xs:
        return False
    if isinstance(xs, tuple) and all(hasattr(x, "__array__") and not np.isscalar(x) for x in xs):
        return True
    try:
        inspect.signature(body).bind(None)
    except TypeError:
        return True
    return False
