// The steps that softmax and attention share.
#pragma once

#include <limits>

#include "kernels/elementwise/exp.h"
#include "kernels/simd.h"

namespace kw::KW_ISA {

// Skips a NaN in `a`.
template <class V>
KW_INLINE V larger(V a, V b) {
  return a > b ? a : b;
}

// Combines all lanes, and leaves the result in each.
template <class V, int kStep = kLanesOf<V> / 2, class Combine>
KW_INLINE V fold(V lanes, Combine combine) {
  if constexpr (kStep == 0) {
    return lanes;
  } else {
    return fold<V, kStep / 2>(combine(lanes, exchange_lanes<kStep>(lanes)), combine);
  }
}

// Attention multiplies by its weights, which is very slow on some processors if they are subnormal.
enum class Subnormals { kKeep, kFlush };

template <int kCount, Subnormals kSubnormals = Subnormals::kKeep, class V, class F = LaneOf<V>>
KW_INLINE V exponentiate_together(F* first, int64_t step, V peak) {
  using Limits = std::numeric_limits<F>;
  constexpr F kLeastNormal = Limits::min_exponent * std::numbers::ln2_v<F>;
  V values[kCount], sum{};
  for (int i = 0; i < kCount; ++i) {
    values[i] = load<V>(first + i * step) - peak;
    if (kSubnormals == Subnormals::kFlush) {
      values[i] = values[i] < kLeastNormal ? splat<V>(-Limits::infinity()) : values[i];
    }
  }
  exp_nonpositive(values);
  for (int i = 0; i < kCount; ++i) {
    store(first + i * step, values[i]);
    sum = i == 0 ? values[i] : sum + values[i];
  }
  return sum;
}

// Replaces `count` vectors, `step` elements apart, by exp(vector - peak), and returns their sum.
template <Subnormals kSubnormals = Subnormals::kKeep, class V>
KW_INLINE V exponentiate_vectors(LaneOf<V>* first, int64_t count, int64_t step, V peak) {
  V sum{};
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    sum += exponentiate_together<4, kSubnormals>(first + i * step, step, peak);
  }
  for (; i < count; ++i) sum += exponentiate_together<1, kSubnormals>(first + i * step, step, peak);
  return sum;
}

}  // namespace kw::KW_ISA
