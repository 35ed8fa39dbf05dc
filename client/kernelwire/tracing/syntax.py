"""Methods, Python's operators and indexing, for tensors whose elements are elsewhere."""

import abc
import builtins
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, Generic, NoReturn

import numpy as np

from kernelwire.errors import InvalidArgument, show_name
from kernelwire.inputs.arguments import unpacked
from kernelwire.tracing.array_like import call_numpy
from kernelwire.tracing.operators import Integers, One, Operators, TensorLike, Two
from kernelwire.tracing.operators.base import Rest, with_numpy_keywords


def _method(
    operator: Callable[Concatenate[Any, Any, Rest], Any],
) -> "Callable[Concatenate[TensorSyntax[One, Any], Rest], One]":
    """The operator, with the tensor as its first operand."""

    def method(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return operator(self._operators, self, *arguments, **keywords)

    method.__name__, method.__doc__ = operator.__name__, operator.__doc__
    return method


def _pair_method(
    operator: Callable[Concatenate[Any, Any, Rest], Any],
) -> "Callable[Concatenate[TensorSyntax[Any, Two], Rest], Two]":
    return _method(operator)


def _reflected(
    operator: Callable[[Any, Any, Any], Any],
) -> "Callable[[TensorSyntax[One, Any], TensorLike], One]":
    return lambda self, other: operator(self._operators, other, self)


def _cast(dtype: str) -> "Callable[[TensorSyntax[One, Any]], One]":
    return lambda self: self._operators.to(self, dtype)


def _augmented(symbol: str) -> "Callable[[TensorSyntax[One, Any], TensorLike], One]":
    def method(self: Any, other: TensorLike) -> Any:
        check_rebinding(self, symbol)
        return NotImplemented  # Python then binds the variable to a new result.

    return method


def check_rebinding(tensor: object, symbol: str) -> None:
    """Refuse `t += x` and its kin on a named tensor, or on a parameter that was given one."""
    if isinstance(tensor, TensorSyntax):
        if tensor._stored_as is not None:
            raise tensor._unchanging(f"t {symbol}= x", f"t {symbol} x")
        if tensor._tell_caller:
            tensor._tell_caller(symbol)


def refuse_assignment(self: object, name: str, value: TensorLike) -> NoReturn:
    """The `__setitem__` of sessions and programs."""
    raise InvalidArgument("store a tensor with put(value, name), or with p.put in a program")


class TensorSyntax(abc.ABC, Generic[One, Two]):
    # NumPy then leaves `array + tensor` to the reflected methods here.
    __array_ufunc__ = None
    _stored_as: str | None = None
    """Its name in the session, if it is a named tensor."""
    _tell_caller: Callable[[str], object] | None = None
    """If it is a function's parameter. It takes the `+` of a `+=`."""
    _put = "s.put"

    @property
    @abc.abstractmethod
    def _operators(self) -> Operators[One, Two]: ...

    abs = _method(Operators.abs)
    neg = _method(Operators.neg)
    sign = _method(Operators.sign)
    reciprocal = _method(Operators.reciprocal)
    square = _method(Operators.square)
    sqrt = _method(Operators.sqrt)
    rsqrt = _method(Operators.rsqrt)
    exp = _method(Operators.exp)
    expm1 = _method(Operators.expm1)
    log = _method(Operators.log)
    log1p = _method(Operators.log1p)
    log2 = _method(Operators.log2)
    sin = _method(Operators.sin)
    cos = _method(Operators.cos)
    tanh = _method(Operators.tanh)
    erf = _method(Operators.erf)
    floor = _method(Operators.floor)
    ceil = _method(Operators.ceil)
    round = _method(Operators.round)
    trunc = _method(Operators.trunc)
    sigmoid = _method(Operators.sigmoid)
    relu = _method(Operators.relu)
    isnan = _method(Operators.isnan)
    isinf = _method(Operators.isinf)
    logical_not = _method(Operators.logical_not)
    bitwise_not = _method(Operators.bitwise_not)
    to = _method(Operators.to)
    half, bfloat16 = _cast("float16"), _cast("bfloat16")
    float, double = _cast("float32"), _cast("float64")
    bool, int, long = _cast("bool"), _cast("int32"), _cast("int64")

    add = _method(Operators.add)
    sub = _method(Operators.sub)
    mul = _method(Operators.mul)
    div = _method(Operators.div)
    floor_divide = _method(Operators.floor_divide)
    remainder = _method(Operators.remainder)
    pow = _method(Operators.pow)
    maximum = _method(Operators.maximum)
    minimum = _method(Operators.minimum)
    eq = _method(Operators.eq)
    ne = _method(Operators.ne)
    lt = _method(Operators.lt)
    le = _method(Operators.le)
    gt = _method(Operators.gt)
    ge = _method(Operators.ge)
    logical_and = _method(Operators.logical_and)
    logical_or = _method(Operators.logical_or)
    bitwise_and = _method(Operators.bitwise_and)
    bitwise_or = _method(Operators.bitwise_or)
    bitwise_xor = _method(Operators.bitwise_xor)
    clamp = _method(Operators.clamp)
    masked_fill = _method(Operators.masked_fill)

    sum = _method(Operators.sum)
    mean = _method(Operators.mean)
    prod = _method(Operators.prod)
    amax = _method(Operators.amax)
    amin = _method(Operators.amin)
    logsumexp = _method(Operators.logsumexp)
    any = _method(Operators.any)
    all = _method(Operators.all)
    argmax = _method(Operators.argmax)
    argmin = _method(Operators.argmin)
    var = _method(Operators.var)
    std = _method(Operators.std)
    cumsum = _method(Operators.cumsum)
    cumprod = _method(Operators.cumprod)
    softmax = _method(Operators.softmax)
    log_softmax = _method(Operators.log_softmax)

    narrow_copy = _method(Operators.narrow_copy)
    slice_scatter = _method(Operators.slice_scatter)
    index_select = _method(Operators.index_select)
    gather = _method(Operators.gather)
    scatter = _method(Operators.scatter)
    scatter_add = _method(Operators.scatter_add)
    index_add = _method(Operators.index_add)
    argsort = _method(Operators.argsort)
    nonzero = _method(Operators.nonzero)

    transpose = _method(Operators.transpose)
    flatten = _method(Operators.flatten)
    unsqueeze = _method(Operators.unsqueeze)
    tril = _method(Operators.tril)
    triu = _method(Operators.triu)
    multinomial = _method(Operators.multinomial)
    matmul = _method(Operators.matmul)
    bmm = _method(Operators.bmm)

    topk = _pair_method(Operators.topk)
    sort = _pair_method(Operators.sort)
    # How many results these two give depends on their arguments.
    max: Callable[..., Any] = _method(Operators.max)
    min: Callable[..., Any] = _method(Operators.min)

    __getitem__ = _method(Operators.index)
    __abs__, __neg__, __invert__ = abs, neg, bitwise_not
    __add__, __radd__ = add, _reflected(Operators.add)
    __sub__, __rsub__ = sub, _reflected(Operators.sub)
    __floordiv__, __rfloordiv__ = floor_divide, _reflected(Operators.floor_divide)
    __mod__, __rmod__ = remainder, _reflected(Operators.remainder)
    __pow__, __rpow__ = pow, _reflected(Operators.pow)
    __and__, __rand__ = bitwise_and, _reflected(Operators.bitwise_and)
    __or__, __ror__ = bitwise_or, _reflected(Operators.bitwise_or)
    __xor__, __rxor__ = bitwise_xor, _reflected(Operators.bitwise_xor)
    __matmul__, __rmatmul__ = matmul, _reflected(Operators.matmul)
    __mul__, __truediv__ = mul, div
    __lt__, __le__, __gt__, __ge__ = lt, le, gt, ge
    __eq__, __ne__ = eq, ne  # type: ignore[assignment]
    __iadd__, __isub__, __imul__, __itruediv__ = map(_augmented, "+-*/")
    __imod__, __imatmul__, __iand__, __ior__, __ixor__ = map(_augmented, "%@&|^")
    __ifloordiv__, __ipow__, __ilshift__, __irshift__ = map(_augmented, ("//", "**", "<<", ">>"))

    @property
    def T(self) -> One:
        return self._operators.transpose(self)

    @property
    def mT(self) -> One:
        return self._operators.transpose(self, -2, -1)

    def where(self, condition: TensorLike, other: TensorLike) -> One:
        return self._operators.where(condition, self, other)

    def reshape(self, *sizes: Integers, shape: Integers | None = None) -> One:
        return self._operators.reshape(self, unpacked("shape", sizes, shape))

    def expand(self, *sizes: Integers, size: Integers | None = None) -> One:
        return self._operators.expand(self, unpacked("size", sizes, size))

    def permute(self, *order: Integers, dims: Integers | None = None) -> One:
        return self._operators.permute(self, unpacked("dims", order, dims))

    def flip(self, *axes: Integers, dims: Integers | None = None) -> One:
        return self._operators.flip(self, unpacked("dims", axes, dims))

    @with_numpy_keywords
    def squeeze(self, *dims: Integers, dim: Integers | None = None) -> One:
        return self._operators.squeeze(self, unpacked("dim", dims, dim) if dims else dim)

    def __rmul__(self, other: TensorLike) -> One:
        # The order matters: only a number on the right escapes rounding to a 16-bit dtype.
        return self._operators.mul(*((self, other) if np.isscalar(other) else (other, self)))

    def __rtruediv__(self, other: TensorLike) -> One:
        if not np.isscalar(other):
            return self._operators.div(other, self)
        # As PyTorch does it, and so with its rounding.
        one = type(other)(1) if isinstance(other, np.number) else 1
        return self._operators._composed(lambda p: p.mul(p.div(one, self), other))

    def __array_function__(
        self, function: Any, types: object, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        return call_numpy(function, arguments, keywords)

    def __setitem__(self, key: object, value: TensorLike) -> NoReturn:
        raise self._unchanging("t[key] = x", "t.slice_scatter(x, ...)", rows=True)

    if not TYPE_CHECKING:  # A type checker would allow any attribute.

        def __getattr__(self, name: str) -> Any:
            """PyTorch's methods that work in place, such as `add_`."""
            if name.startswith("_") or not name.endswith("_"):
                return object.__getattribute__(self, name)

            def refuse(*arguments: Any, **keywords: Any) -> NoReturn:
                exists = hasattr(type(self), name[:-1])
                raise self._unchanging(f"t.{name}(...)", f"t.{name[:-1]}(...)" if exists else "x")

            return refuse

    def _unchanging(self, written: str, result: str, rows: builtins.bool = False) -> Exception:
        if self._stored_as is None:
            return InvalidArgument(f"`{written}` can't change a result; write `t = {result}`")
        name = show_name(self._stored_as)
        update = f", or `update({name}, indices, rows)` for whole rows" if rows else ""
        return InvalidArgument(
            f"`{written}` can't change the named tensor {name} in place. To store a new value, "
            f"write `{self._put}({result}, {name})`{update}; to leave it as it is and go on with "
            f"a new result, write `t = {result}`"
        )

    def __hash__(self) -> builtins.int:
        return id(self)

    def __bool__(self) -> NoReturn:
        raise InvalidArgument(
            "this tensor's values aren't here to test; use &, |, ~ and where, or numpy()"
        )

    def __iter__(self) -> NoReturn:
        raise InvalidArgument("this tensor's rows aren't here to loop over; use map, or numpy()")
