"""Operators that work element by element, on operands that broadcast."""

from kernelwire.dtypes import as_dtype
from kernelwire.inputs.arguments import integer, text
from kernelwire.tracing.operators.base import DTypeLike, Family, One, TensorLike, Two, given


class Elementwise(Family[One, Two]):
    def abs(self, input: TensorLike) -> One:
        return self._one("abs", {"input": input})

    def neg(self, input: TensorLike) -> One:
        return self._one("neg", {"input": input})

    def sign(self, input: TensorLike) -> One:
        return self._one("sign", {"input": input})

    def reciprocal(self, input: TensorLike) -> One:
        return self._one("reciprocal", {"input": input})

    def square(self, input: TensorLike) -> One:
        return self._one("square", {"input": input})

    def sqrt(self, input: TensorLike) -> One:
        return self._one("sqrt", {"input": input})

    def rsqrt(self, input: TensorLike) -> One:
        return self._one("rsqrt", {"input": input})

    def exp(self, input: TensorLike) -> One:
        return self._one("exp", {"input": input})

    def expm1(self, input: TensorLike) -> One:
        return self._one("expm1", {"input": input})

    def log(self, input: TensorLike) -> One:
        return self._one("log", {"input": input})

    def log1p(self, input: TensorLike) -> One:
        return self._one("log1p", {"input": input})

    def log2(self, input: TensorLike) -> One:
        return self._one("log2", {"input": input})

    def sin(self, input: TensorLike) -> One:
        return self._one("sin", {"input": input})

    def cos(self, input: TensorLike) -> One:
        return self._one("cos", {"input": input})

    def tanh(self, input: TensorLike) -> One:
        return self._one("tanh", {"input": input})

    def erf(self, input: TensorLike) -> One:
        return self._one("erf", {"input": input})

    def floor(self, input: TensorLike) -> One:
        return self._one("floor", {"input": input})

    def ceil(self, input: TensorLike) -> One:
        return self._one("ceil", {"input": input})

    def trunc(self, input: TensorLike) -> One:
        return self._one("trunc", {"input": input})

    def sigmoid(self, input: TensorLike) -> One:
        return self._one("sigmoid", {"input": input})

    def relu(self, input: TensorLike) -> One:
        return self._one("relu", {"input": input})

    def silu(self, input: TensorLike) -> One:
        return self._one("silu", {"input": input})

    def isnan(self, input: TensorLike) -> One:
        return self._one("isnan", {"input": input})

    def isinf(self, input: TensorLike) -> One:
        return self._one("isinf", {"input": input})

    def logical_not(self, input: TensorLike) -> One:
        return self._one("logical_not", {"input": input})

    def bitwise_not(self, input: TensorLike) -> One:
        return self._one("bitwise_not", {"input": input})

    def round(self, input: TensorLike, *, decimals: int = 0) -> One:
        """Ties go to the even neighbour."""
        return self._one("round", {"input": input}, decimals=integer("decimals", decimals))

    def gelu(self, input: TensorLike, approximate: str = "none") -> One:
        """`approximate` is "none" or "tanh"."""
        return self._one("gelu", {"input": input}, approximate=text("approximate", approximate))

    def to(self, input: TensorLike, dtype: DTypeLike) -> One:
        """A cast."""
        return self._one("to", {"input": input}, dtype=as_dtype(dtype))

    def add(self, input: TensorLike, other: TensorLike) -> One:
        return self._one("add", {"input": input, "other": other})

    def sub(self, input: TensorLike, other: TensorLike) -> One:
        return self._one("sub", {"input": input, "other": other})

    def mul(self, input: TensorLike, other: TensorLike) -> One:
        return self._one("mul", {"input": input, "other": other})

    def div(self, input: TensorLike, other: TensorLike) -> One:
        """True division: integers give float32."""
        return self._one("div", {"input": input, "other": other})

    def floor_divide(self, input: TensorLike, other: TensorLike) -> One:
        return self._one("floor_divide", {"input": input, "other": other})

    def remainder(self, input: TensorLike, other: TensorLike) -> One:
        """`input % other`, with the sign of `other`."""
        return self._one("remainder", {"input": input, "other": other})

    def maximum(self, input: TensorLike, other: TensorLike) -> One:
        """NaN wins."""
        return self._one("maximum", {"input": input, "other": other})

    def minimum(self, input: TensorLike, other: TensorLike) -> One:
        """NaN wins."""
        return self._one("minimum", {"input": input, "other": other})

    def eq(self, input: TensorLike, other: TensorLike) -> One:
        return self._one("eq", {"input": input, "other": other})

    def ne(self, input: TensorLike, other: TensorLike) -> One:
        return self._one("ne", {"input": input, "other": other})

    def lt(self, input: TensorLike, other: TensorLike) -> One:
        return self._one("lt", {"input": input, "other": other})

    def le(self, input: TensorLike, other: TensorLike) -> One:
        return self._one("le", {"input": input, "other": other})

    def gt(self, input: TensorLike, other: TensorLike) -> One:
        return self._one("gt", {"input": input, "other": other})

    def ge(self, input: TensorLike, other: TensorLike) -> One:
        return self._one("ge", {"input": input, "other": other})

    def logical_and(self, input: TensorLike, other: TensorLike) -> One:
        return self._one("logical_and", {"input": input, "other": other})

    def logical_or(self, input: TensorLike, other: TensorLike) -> One:
        return self._one("logical_or", {"input": input, "other": other})

    def bitwise_and(self, input: TensorLike, other: TensorLike) -> One:
        return self._one("bitwise_and", {"input": input, "other": other})

    def bitwise_or(self, input: TensorLike, other: TensorLike) -> One:
        return self._one("bitwise_or", {"input": input, "other": other})

    def bitwise_xor(self, input: TensorLike, other: TensorLike) -> One:
        return self._one("bitwise_xor", {"input": input, "other": other})

    def pow(self, input: TensorLike, exponent: TensorLike) -> One:
        return self._one("pow", {"input": input, "exponent": exponent})

    def clamp(self, input: TensorLike, min: TensorLike = None, max: TensorLike = None) -> One:
        """One of the bounds may be left out."""
        return self._one("clamp", {"input": input, **given(min=min, max=max)})

    def where(self, condition: TensorLike, input: TensorLike, other: TensorLike) -> One:
        """`input` where `condition` is true, else `other`. Values pass bit for bit."""
        return self._one("where", {"condition": condition, "input": input, "other": other})

    def masked_fill(self, input: TensorLike, mask: TensorLike, value: TensorLike) -> One:
        """`input`, with the number `value` where `mask` is true."""
        return self._one("masked_fill", {"input": input, "mask": mask, "value": value})
