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

from kernelwire.tracing.program import Program
from kernelwire.tracing.traced import Traced

SYMBOLIC = {torch.SymBool: bool, torch.SymInt: int, torch.SymFloat: float}
_DTYPES = {bool: "bool", int: "int64", float: "float64"}
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_ROUNDINGS = ("floor", "ceil", "trunc", "round")
_REAL_FUNCTIONS = ("sqrt", "exp", "log", "log2", "sin", "cos", "tanh")
_KEEP_SIZES = ("add", "sub", "mul", "floordiv", "mod", "neg", "abs", "max", "min")
# Sizes times fractions that are no finer than this stay within an int64.
_FINEST = 1 << 20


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


def kind_of(number: Any) -> type:
    return number.kind if isinstance(number, Number) else type(number)


class Arithmetic:
    """Where Python would raise, or an integer would outgrow an int64, the call is refused."""

    def __init__(self, p: Program) -> None:
        self._p = p
        self._done: dict[object, Any] = {}

    def nested(self) -> Self:
        """For a `map` body, whose steps those after it can't use."""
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
        numbers = [each for each in values if isinstance(each, Number)]
        of_shapes = all(each.is_size and each.origin is Origin.SHAPES for each in numbers)
        if op == "pow":
            self.require(self.apply(operator.ge, values[1], 0), "an integer's exponent is negative")
        if op == "pow" or (op in ("add", "sub", "mul") and not of_shapes):
            rough = getattr(operator, op)(*(self._as(float, each) for each in values))
            self.require(abs(rough) < 2.0**63, f"{op} of Python's integers overflows an int64")

    def _fraction(self, number: Any) -> tuple[Any, Any]:
        """Two sizes, of which the second is positive."""
        if not isinstance(number, Number):
            return Fraction(number).limit_denominator(_FINEST).as_integer_ratio()
        if number.is_size:
            return number, 1
        pair: tuple[Any, Any] = self._once(
            ("fraction", number._variable),
            lambda: _in_fractions(self.apply, number.op, *map(self._fraction, number.operands)),
        )
        return pair


def _in_fractions(apply: Callable[..., Any], op: str, *pairs: Any) -> tuple[Any, Any]:
    def times(x: Any, y: Any) -> Any:
        return y if _is_one(x) else x if _is_one(y) else apply(operator.mul, x, y)

    def floor(x: Any, y: Any) -> Any:
        return x if _is_one(y) else apply(operator.floordiv, x, y)

    def sign(x: Any) -> Any:
        return apply(max, apply(min, x, 1), -1)

    add, sub, neg = (functools.partial(apply, getattr(operator, n)) for n in ("add", "sub", "neg"))
    (a, b), (c, d) = pairs[0], pairs[-1]
    match op:
        case "float":
            return a, b
        case "neg" | "abs":
            return apply(getattr(operator, op), a), b
        case "floor":
            return floor(a, b), 1
        case "ceil":
            return neg(floor(neg(a), b)), 1
        case "trunc":
            return times(sign(a), floor(apply(abs, a), b)), 1
        case "round":  # A tie goes up only from an odd number.
            odd = apply(operator.mod, floor(a, b), 2)
            return floor(add(add(times(a, 2), sub(b, 1)), odd), times(b, 2)), 1
        case "mul":
            return times(a, c), times(b, d)
        case "truediv":
            return times(times(a, d), sign(c)), times(b, apply(abs, c))
        case "floordiv":
            return floor(times(a, d), times(b, c)), 1
        case "add" | "sub" | "mod" | "max" | "min":
            function = {"max": max, "min": min}.get(op) or getattr(operator, op)
            return apply(function, times(a, d), times(c, b)), times(b, d)
    raise Unsupported(f"with a size that comes from {op}")


def _is_one(number: Any) -> bool:
    return type(number) is int and number == 1
