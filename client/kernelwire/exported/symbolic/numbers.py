"""Python's arithmetic on the numbers that only a call knows: sizes, integers and `item()`."""

import copy
import enum
import functools
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any, Self

import torch

from kernelwire import polynomials
from kernelwire.exported.symbolic import fractions
from kernelwire.exported.symbolic.algebra import Algebra, value_of
from kernelwire.polynomials import Polynomial
from kernelwire.tracing.program import Program
from kernelwire.tracing.traced import Traced

SYMBOLIC = {torch.SymBool: bool, torch.SymInt: int, torch.SymFloat: float}
_DTYPES = {bool: "bool", int: "int64", float: "float64"}
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_ROUNDINGS = ("floor", "ceil", "trunc", "round")
_REAL_FUNCTIONS = ("sqrt", "exp", "log", "log2", "sin", "cos", "tanh")
_KEEP_SIZES = ("add", "sub", "mul", "floordiv", "mod", "neg", "abs", "max", "min")


class Unsupported(Exception):
    """Its text, if any, says which use of an operator it is."""


class Origin(enum.IntEnum):
    """The server knows the first two before it runs, and so can make sizes of them."""

    SHAPES = 0
    ARGUMENTS = 1
    VALUES = 2


class Number(Traced):
    """A Python bool, int or float, as a bool, int64 or float64 of rank 0."""

    def __init__(
        self, traced: Traced, kind: type, origin: Origin, op: str = "", *operands: Any
    ) -> None:
        super().__init__(traced._program, traced._block, traced._variable)
        self.kind, self.origin, self.op, self.operands = kind, origin, op, operands
        self.is_size: bool = (
            kind is int
            and origin < Origin.VALUES
            and op in ("", *_KEEP_SIZES)
            and all(each.is_size for each in operands if isinstance(each, Number))
        )
        self.polynomial: Polynomial | None = None
        """Of a size that `Arithmetic` has made from shapes alone."""


def kind_of(number: Any) -> type:
    return number.kind if isinstance(number, Number) else type(number)


def _is_of_shapes(number: Any) -> bool:
    if isinstance(number, Number):
        return number.is_size and number.origin is Origin.SHAPES
    return type(number) is int


class Arithmetic:
    """Where Python would raise, or an integer would outgrow an int64, the call is refused."""

    def __init__(self, p: Program) -> None:
        self._p = p
        self._done: dict[object, Any] = {}
        self._algebra = Algebra()

    def nested(self) -> Self:
        """For a body or a branch, whose steps those after it can't use."""
        inner = copy.copy(self)
        inner._done = self._done.copy()
        return inner

    def item(self, tensor: Traced, kind: type, origin: Origin) -> Number:
        return Number(tensor.to(_DTYPES[kind]), kind, origin)

    def apply(self, function: Callable[..., Any], *operands: Any) -> Any:
        """`function` is from `operator` or `math`, a builtin, or one like `torch.sym_max`."""
        op = function.__name__.strip("_").removeprefix("sym_")
        operands = tuple(each for each in operands if each is not None)  # As in `round(x, None)`.
        if op == "sum":
            return functools.reduce(functools.partial(self.apply, operator.add), operands[0], 0)
        if not any(isinstance(each, Number) for each in operands):
            return function(*operands)
        key = op, *(each._variable if isinstance(each, Number) else repr(each) for each in operands)
        return self._once(key, lambda: self._applied("trunc" if op == "int" else op, *operands))

    def require(self, condition: Any, message: str) -> None:
        if condition is not True:
            self._once(
                ("require", getattr(condition, "_variable", condition)),
                lambda: self._p._require(condition, message),
            )

    def size(self, number: Any) -> Any:
        """The same integer, in a form that the server can work out before it runs.

        That rules out floats. So fractions stand in for them, and the run checks the outcome.
        """
        if not isinstance(number, Number) or number.is_size:
            return number
        if number.origin is Origin.VALUES:
            raise Unsupported("with a size that depends on values")
        if number.kind is float:
            raise Unsupported("with a float that depends on sizes")
        size, _ = self._fraction(number)
        self.require(
            self.apply(operator.eq, size, number),
            "at these sizes, a size that the model computes in floats hangs on their rounding",
        )
        return size

    def _once(self, key: object, compute: Callable[[], Any]) -> Any:
        if key not in self._done:
            self._done[key] = compute()
        return self._done[key]

    def _applied(self, op: str, *operands: Any) -> Any:
        first, last, kinds = operands[0], operands[-1], set(map(kind_of, operands))
        if op in ("lshift", "rshift"):
            scale = operator.mul if op == "lshift" else operator.floordiv
            return self.apply(scale, first, self.apply(operator.pow, 2, last))
        if op == "pow" and kinds == {int} and type(last) is int and 0 < last < 64:
            return functools.reduce(functools.partial(self.apply, operator.mul), [first] * last)
        if op == "pos" or (op in _ROUNDINGS and kinds == {int} and len(operands) == 1):
            return first
        if op in ("and", "or") and kinds == {bool} and bool in (type(first), type(last)):
            known, other = (first, last) if type(first) is bool else (last, first)
            return known if known == (op == "or") else other
        if op in (*_KEEP_SIZES, *_COMPARISONS) and all(map(_is_of_shapes, operands)):
            return self._simplified(op, *operands)
        return self._recorded(op, *operands)

    def _simplified(self, op: str, *sizes: Any) -> Any:
        """It adds a step only for what is neither a constant nor equal to an earlier result."""
        forms = list(map(self._polynomial, sizes))
        if op in _COMPARISONS:
            difference = polynomials.subtract(*forms)
            if (value := value_of(difference)) is not None:
                return getattr(operator, op)(value, 0)
            return self._once((op, difference), lambda: self._recorded(op, *sizes))
        if op in ("floordiv", "mod"):  # The step that would fail may be simplified away.
            self.require(self.apply(operator.ne, sizes[1], 0), "a size is divided by zero")
        form = self._algebra.result(op, *forms)
        if (value := value_of(form)) is not None:
            return value
        size = self._once(form, lambda: self._recorded(op, *sizes))
        size.polynomial = form
        return size

    def _polynomial(self, size: Any) -> Polynomial:
        if not isinstance(size, Number):
            return polynomials.constant(size)
        form = size.polynomial or self._algebra.variable(size._variable)
        self._done.setdefault(form, size)
        return form

    def _recorded(self, op: str, *operands: Any) -> Number:
        origin = max(each.origin for each in operands if isinstance(each, Number))
        traced, kind = self._computed(op, *operands)
        return Number(traced, kind, origin, op, *operands)

    def _computed(self, op: str, *operands: Any) -> tuple[Traced, type]:
        p, kinds = self._p, set(map(kind_of, operands))
        if op in ("float", "not"):
            (x,) = operands
            return (x.double(), float) if op == "float" else (x.logical_not(), bool)
        if op in ("and", "or", "xor"):
            return getattr(p, f"bitwise_{op}")(*operands), int if int in kinds else bool
        if op == "ite":
            kind = kind_of(operands[1])
            return p.where(operands[0], *(p.to(x, _DTYPES[kind]) for x in operands[1:])), kind
        if op in _ROUNDINGS and len(operands) == 1:
            whole = getattr(operands[0].double(), op)()
            self.require(abs(whole) < 2.0**63, f"{op}() got NaN, or a number past an int64")
            return whole.long(), int

        is_root = op == "pow" and type(operands[1]) is int and operands[1] < 0
        kind = float if float in kinds or is_root or op in ("truediv", *_REAL_FUNCTIONS) else int
        values = [self._as(kind, each) for each in operands]
        if op in _COMPARISONS:
            return getattr(p, op)(*values), bool
        if op in ("max", "min"):
            a, b = values
            if kind is int:
                return (p.maximum if op == "max" else p.minimum)(a, b), int
            return p.where(b > a if op == "max" else b < a, b, a), float
        if op not in (*_KEEP_SIZES, "truediv", "pow", *_REAL_FUNCTIONS):
            raise Unsupported("of a Python number")
        function = getattr(operator, op, None) or getattr(p, op)
        result = function(*values) if op != "truediv" else p.div(*values)
        if kind is int:
            self._check_integer(op, values)
        elif op in ("truediv", "floordiv", "mod"):
            self.require(self.apply(operator.ne, operands[1], 0), "a number is divided by 0")
        elif op in ("pow", *_REAL_FUNCTIONS):
            wild = [~(abs(each) < math.inf) for each in values if isinstance(each, Number)]
            self.require(
                functools.reduce(operator.or_, wild, abs(result) < math.inf),
                f"{op}() of a number has no finite, real result",
            )
        return result, kind

    def _as(self, kind: type, number: Any) -> Any:
        if kind_of(number) is kind:
            return number
        if not isinstance(number, Number):
            return kind(number)
        return self.apply(float, number) if kind is float else self.item(number, int, Origin.VALUES)

    def _check_integer(self, op: str, values: list[Any]) -> None:
        """The server itself sees to it that arithmetic on shapes doesn't wrap."""
        of_shapes = all(map(_is_of_shapes, values))
        if op == "pow":
            self.require(self.apply(operator.ge, values[1], 0), "an integer's exponent is negative")
        if op == "pow" or (op in ("add", "sub", "mul") and not of_shapes):
            rough = getattr(operator, op)(*(self._as(float, each) for each in values))
            self.require(abs(rough) < 2.0**63, f"{op} of Python's integers overflows an int64")

    def _fraction(self, number: Any) -> fractions.Pair:
        if not isinstance(number, Number):
            return fractions.nearest(number).as_integer_ratio()
        if number.is_size:
            return number, 1

        def compute() -> fractions.Pair:
            pairs = list(map(self._fraction, number.operands))
            if number.op in _ROUNDINGS and (error := _error_of_factor(number.operands[0])):
                pairs[0] = fractions.as_rounded(self.apply, pairs[0], error)
            if pair := fractions.computed(self.apply, number.op, *pairs):
                return pair
            raise Unsupported(f"with a size that comes from {number.op}")

        pair: fractions.Pair = self._once(("fraction", number._variable), compute)
        return pair


def _error_of_factor(number: Number) -> Fraction:
    """If it is a number times or over a constant, how far that factor is from its fraction."""
    constants = [each for each in number.operands if type(each) is float and each]
    if number.op not in ("mul", "truediv") or not constants:
        return Fraction()
    ratio = Fraction(constants[0]) / (fractions.nearest(constants[0]) or 1)
    is_divisor = number.op == "truediv" and constants[0] is number.operands[1]
    return (1 / ratio if is_divisor else ratio) - 1
