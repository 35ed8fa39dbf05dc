"""Matrix products, and the layers of neural networks."""

from kernelwire.errors import InvalidArgument
from kernelwire.inputs.arguments import integers, optional_real, real
from kernelwire.quantized import Quantized
from kernelwire.tracing.operators.base import Family, Integers, One, TensorLike, Two, given


class Layers(Family[One, Two]):
    def matmul(self, input: TensorLike, other: TensorLike) -> One:
        """`input @ other`: vectors, matrices, and batches that broadcast."""
        if isinstance(other, Quantized) and other.is_transposed:
            return self.linear(input, other.T)
        return self._one("matmul", {"input": input, "other": other})

    def bmm(self, input: TensorLike, mat2: TensorLike) -> One:
        """`[b, m, k]` times `[b, k, n]`, in one dtype, with no broadcasting."""
        return self._one("bmm", {"input": input, "mat2": mat2})

    def linear(self, input: TensorLike, weight: TensorLike, bias: TensorLike = None) -> One:
        """`input @ weight.T + bias`."""
        return self._with_weight("linear", weight, input=input, **given(bias=bias))

    def layer_norm(
        self,
        input: TensorLike,
        normalized_shape: Integers,
        weight: TensorLike = None,
        bias: TensorLike = None,
        eps: float = 1e-5,
    ) -> One:
        return self._one(
            "layer_norm",
            {"input": input, **given(weight=weight, bias=bias)},
            normalized_shape=integers("normalized_shape", normalized_shape),
            eps=real("eps", eps),
        )

    def rms_norm(
        self,
        input: TensorLike,
        normalized_shape: Integers,
        weight: TensorLike = None,
        eps: float | None = None,
    ) -> One:
        return self._one(
            "rms_norm",
            {"input": input, **given(weight=weight)},
            normalized_shape=integers("normalized_shape", normalized_shape),
            eps=optional_real("eps", eps),
        )

    def scaled_dot_product_attention(
        self,
        query: TensorLike,
        key: TensorLike,
        value: TensorLike,
        attn_mask: TensorLike = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> One:
        """A bool `attn_mask` says where to attend, and a float one is added. `dropout_p` is 0."""
        operator = "scaled_dot_product_attention"
        if real("dropout_p", dropout_p):
            raise InvalidArgument(f"{operator}: dropout_p is {dropout_p}; it must be 0")
        return self._one(
            operator,
            {"query": query, "key": key, "value": value, **given(attn_mask=attn_mask)},
            is_causal=bool(is_causal),
            scale=optional_real("scale", scale),
            enable_gqa=bool(enable_gqa),
        )
