"""Notes what PyTorch's decompositions assume of the sizes.

An export takes it for granted that no size is 0 or 1, and has no guards for that. So its graph is
decomposed with new symbols, which may be 0 or 1, and each question about them is noted.
"""

import operator
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

import sympy
import torch
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental import recording
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._sympy.functions import Max
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges

from kernelwire.exported.symbolic.sizes import dimension_of

# What these functions of PyTorch's ask decides only strides, and the server has its own.
_ABOUT_LAYOUT = """
    check_contiguous_sizes_strides is_contiguous is_channels_last_contiguous_2d
    is_channels_last_contiguous_3d are_strides_like_channels_last_or_false
    _is_non_overlapping_and_dense_or_false compute_elementwise_output_logical_to_physical_perm
    should_swap ge should_expand _reshape_view_helper _reshape_view_helper_core_alg
    _collapse_view_helper _compute_stride _clone_meta conv convert
"""
_MESSENGERS = (torch.__name__, SymNode.__module__, ShapeEnv.__module__, recording.__name__)


class Assumptions(ShapeEnv):  # type: ignore[misc]
    """Answers as the example would. It learns nothing from that, so no question goes unseen."""

    def __init__(self, ranges: dict[Any, Any]) -> None:
        """`ranges` are the export's."""
        super().__init__()
        self.noted: dict[Any, None] = {}
        self.mode = FakeTensorMode(shape_env=self, allow_non_fake_inputs=True, export=True)
        self._ranges = ranges
        self._symbols: dict[Any, Any] = {}

    def renewed(self, example: Any) -> Any:
        """An input's example, in the new symbols."""
        if isinstance(example, torch.SymInt):
            return self._symbol(example, -int_oo, int_oo)
        if not isinstance(example, torch.Tensor):
            return example
        shape = []
        for size in example.shape:
            bounds = dimension_of(size, self._ranges)
            most = bounds.max if bounds.HasField("max") else int_oo
            shape.append(most if most == bounds.min else self._symbol(size, bounds.min, most))
        with self.mode, self.suppress_guards():
            return torch.empty_permuted(shape, dim_order(example), dtype=example.dtype)

    def evaluate_expr(
        self,
        orig_expr: Any,
        hint: Any = None,
        fx_node: Any = None,
        size_oblivious: bool = False,
        fallback_value: bool | None = None,
        **options: Any,
    ) -> Any:
        answer = sympy.sympify(orig_expr.xreplace(self.backed_var_to_val))
        if answer.free_symbols:  # It depends on values, and PyTorch puts assertions in the graph.
            return super().evaluate_expr(
                orig_expr, hint, fx_node, size_oblivious, fallback_value, **options
            )
        # With a fallback, the asker has a way that holds for any size.
        if self._suppress_guards_tls() or (fallback_value is not None and answer == fallback_value):
            return answer
        asker, is_rule = _asker()
        if asker.f_code.co_name in _ABOUT_LAYOUT.split():
            return answer
        fact = _fact(orig_expr, answer)
        if fact in self.noted or self._maybe_evaluate_static(fact) is not None:
            return answer
        if _clamps_a_slice(asker):
            return sympy.false
        if is_rule or not _only_rules_out_a_shortcut(fact):
            self.noted[fact] = None
        return answer

    def _symbol(self, size: Any, least: Any, most: Any) -> Any:
        if (term := size.node.expr).is_number:
            return int(term)
        if term not in self._symbols:
            source, value = ConstantSource(f"size{len(self._symbols)}"), _example_of(size)
            symbol = self.create_symbol(
                value, source, DimDynamic.DYNAMIC, positive=None, do_not_specialize_zero_one=True
            )
            self.var_to_range[symbol] = ValueRanges(least, most)
            self._symbols[term] = self.create_symintnode(symbol, hint=value)
        return self._symbols[term]


def rule_for_remainder(node: Any) -> Callable[..., Any] | None:
    """Spells `size % constant` with a quotient, which PyTorch can simplify.

    Otherwise the sizes that follow from one padded to a multiple grow to pages, and take minutes.
    """

    def remainder(a: Any, b: int) -> Any:
        return a - a // b * b if isinstance(a, torch.SymInt) and a.node.has_hint() else a % b

    divisor = node.args[1] if node.target is operator.mod else None
    return remainder if type(divisor) is int and divisor > 0 else None


def dim_order(example: Any) -> list[int]:
    """From the longest stride to the shortest. Unlike the tensor's own method, it adds no guard."""
    strides, sizes = (list(map(_example_of, each)) for each in (example.stride(), example.shape))
    moving = [axis for axis in range(example.ndim) if strides[axis] and sizes[axis] > 1]
    by_stride = iter(sorted(moving, key=lambda axis: -strides[axis]))
    return [next(by_stride) if axis in moving else axis for axis in range(example.ndim)]


def inverse(order: list[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def is_dense(example: Any) -> bool:
    """Whether its elements are the start of its memory, with no gaps and no repeats."""
    step = 1
    for axis in reversed(dim_order(example)):
        size = _example_of(example.shape[axis])
        if size > 1 and _example_of(example.stride(axis)) != step:
            return False
        step *= size
    return _example_of(example.storage_offset()) == 0


def _example_of(size: Any) -> int:
    """A size that was marked as unbacked has none, and any will do."""
    value = size.node.hint if isinstance(size, torch.SymInt) else size
    return 2 if value is None else int(value)


def _fact(question: Any, answer: Any) -> Any:
    if not answer.is_Boolean:
        return sympy.Eq(question, answer)
    return question if answer else sympy.Not(question)


def _asker() -> tuple[FrameType, bool]:
    """With whether it is a rule in Python, rather than C++ or the inference of a shape."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe(2))]
    modules = [frame.f_globals.get("__name__", "") for frame in frames]
    at = next(at for at, module in enumerate(modules) if module not in _MESSENGERS)
    from_cpp = modules[at - 1] == SymNode.__module__
    while frames[at].f_code.co_name.startswith(("<", "__", "eval_eager")):  # Mere helpers.
        at += 1
    return frames[at], not from_cpp and FakeTensorMode.__module__ not in modules


def _only_rules_out_a_shortcut(fact: Any) -> bool:
    """C++ and shape inference look for sizes that are equal, or 1. Their long way holds for all."""
    fact = fact.replace(Max, lambda *args: args[1] if args[:-1] == (1,) else Max(*args))
    if not fact.is_Relational:
        return fact is sympy.true
    fact = fact.reversed if fact.lhs.is_number else fact
    return fact.rel_op == "!=" or (fact.rel_op, fact.rhs) in ((">", 1), (">=", 2))


def _clamps_a_slice(asker: FrameType) -> bool:
    """If told nothing of a constant bound, it uses `min` or `max`, which hold for any size."""
    return asker.f_code.co_name == "_compute_slice_index" and type(asker.f_locals["index"]) is int
