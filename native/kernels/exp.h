// The exponential of a vector of non-positive numbers, which is all that softmax needs.
#pragma once

#include <array>
#include <limits>
#include <numbers>

#include "kernels/simd.h"

namespace kw::KW_ISA {

template <class Float, int kDegree>
constexpr auto scaled_taylor_terms(double scale) {
  std::array<Float, kDegree + 1> terms{};
  double factorial = 1;
  for (int n = 0; n <= kDegree; factorial *= ++n) terms[n] = static_cast<Float>(scale / factorial);
  return terms;
}

// With x = n ln 2 + r, exp(x) is 2^n times a short Taylor series in r. It is good to about one unit
// in the last place, subnormal results included. NaN gives NaN, and -inf gives 0.
// Each step waits for the one before, so several vectors take their steps side by side.
template <class V, int kCount>
KW_INLINE void exp_nonpositive(V (&x)[kCount]) {
  using Float = LaneOf<V>;
  constexpr bool kSingle = sizeof(Float) == 4;
  using Bits = Vec<std::conditional_t<kSingle, uint32_t, uint64_t>, kLanesOf<V>>;
  constexpr int kFractionBits = std::numeric_limits<Float>::digits - 1;
  constexpr int kExponentBias = std::numeric_limits<Float>::max_exponent - 1;
  constexpr int kDegree = kSingle ? 7 : 13;
  constexpr Float kUnderflow = kSingle ? -104 : -746;
  // ln 2 in two parts. The first has so few bits that its product with n is exact.
  constexpr Float kLn2High = kSingle ? 0x1.63p-1 : 0x1.62e42feep-1;
  constexpr Float kLn2Low = kSingle ? -0x1.bd0105c610ca8p-13 : 0x1.a39ef35793c76p-33;
  // Adding this rounds to an integer, and leaves in the low bits the exponent field of 2^(n + 64).
  // The 64 keeps that power normal when the result is not.
  constexpr Float kRounder = Float{1.5} * (uint64_t{1} << kFractionBits) + (kExponentBias + 64);

  V rounded[kCount], r[kCount], series[kCount];
  for (int i = 0; i < kCount; ++i) {
    // Masked scores are common, and subnormal arithmetic is slow, so they go through as zeros.
    r[i] = x[i] < kUnderflow ? V{} : x[i];
    rounded[i] = fma(r[i], splat<V>(std::numbers::log2e_v<Float>), splat<V>(kRounder));
  }
  for (int i = 0; i < kCount; ++i) {
    const V n = rounded[i] - kRounder;
    r[i] = fma(n, splat<V>(-kLn2Low), fma(n, splat<V>(-kLn2High), r[i]));
  }
  static constexpr auto kTerms = scaled_taylor_terms<Float, kDegree>(0x1p-64);
  for (int i = 0; i < kCount; ++i) series[i] = splat<V>(kTerms[kDegree]);
#pragma GCC unroll 16
  for (int power = kDegree - 1; power >= 0; --power) {
    for (int i = 0; i < kCount; ++i) series[i] = fma(series[i], r[i], splat<V>(kTerms[power]));
  }
  for (int i = 0; i < kCount; ++i) {
    x[i] = x[i] < kUnderflow ? V{} : series[i] * V(Bits(rounded[i]) << kFractionBits);
  }
}

}  // namespace kw::KW_ISA
