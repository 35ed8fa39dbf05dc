// The exponential of a vector of non-positive numbers, which is all that softmax needs.
#pragma once

#include <limits>
#include <numbers>

#include "kernels/simd.h"

namespace kw::KW_ISA {

template <class Float>
constexpr Float inverse_factorial(int n) {
  double factorial = 1;
  for (int i = 2; i <= n; ++i) factorial *= i;
  return static_cast<Float>(1 / factorial);
}

// With x = n ln 2 + r, exp(x) is 2^n times a short Taylor series in r. It is good to about one unit
// in the last place, subnormal results included. NaN gives NaN, and -inf gives 0.
template <class V>
KW_INLINE V exp_nonpositive(V x) {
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

  const auto vanishes = x < kUnderflow;
  x = vanishes ? V{} : x;  // Masked scores are common, and subnormal arithmetic is slow.
  const V rounded = fma(x, splat<V>(std::numbers::log2e_v<Float>), splat<V>(kRounder));
  const V n = rounded - kRounder;
  const V r = fma(n, splat<V>(-kLn2Low), fma(n, splat<V>(-kLn2High), x));
  const V series = [&]<int... I>(std::integer_sequence<int, I...>) {
    constexpr Float kTerms[] = {Float{0x1p-64} * inverse_factorial<Float>(kDegree - I)...};
    V sum = splat<V>(kTerms[0]);
    ((sum = I == 0 ? sum : fma(sum, r, splat<V>(kTerms[I]))), ...);
    return sum;
  }(std::make_integer_sequence<int, kDegree + 1>());
  return vanishes ? V{} : series * V(Bits(rounded) << kFractionBits);
}

}  // namespace kw::KW_ISA
