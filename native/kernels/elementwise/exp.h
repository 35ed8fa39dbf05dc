// The exponential. With x = n ln 2 + r, it is 2^n times a polynomial in r.
#pragma once

#include <numbers>

#include "kernels/pack.h"

namespace kw::KW_ISA {

// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
template <class Float>
inline constexpr Float kLn2High = sizeof(Float) == 4 ? 0x1.63p-1 : 0x1.62e42feep-1;
template <class Float>
inline constexpr Float kLn2Low =
    sizeof(Float) == 4 ? -0x1.bd0105c610ca8p-13 : 0x1.a39ef35793c76p-33;

// Minimax fits of (exp(r) - 1 - r) / r² for |r| <= ln 2 / 2, weighted by the error of expm1.
inline constexpr double kExpShort[] = {0.5, 0.166665435, 0.0416672011, 0.0083665406, 0.00138824728};
inline constexpr double kExpLong[] = {
    0.5000000000000006,    0.1666666666666659,     0.041666666666575994,  0.00833333333338745,
    0.0013888888931769916, 0.00019841269724048757, 2.480150505421927e-05, 2.7557402733020744e-06,
    2.762611882825849e-07, 2.5055376978606773e-08};

// Vectors of this size are scaled by one instruction, which skips the lanes that come to 0.
#if defined(__AVX512F__)
inline constexpr size_t kScaledBytes = 64;
inline constexpr auto kScale = []<class V>(V value, V n) -> V {
  if constexpr (sizeof(LaneOf<V>) == 4) {
    return _mm512_maskz_scalef_ps(_mm512_cmpnlt_ps_mask(n, splat<V>(-150)), value, n);
  } else {
    return _mm512_maskz_scalef_pd(_mm512_cmpnlt_pd_mask(n, splat<V>(-1075)), value, n);
  }
};
#else
inline constexpr size_t kScaledBytes = 0;
#endif

// Splits a clamped x into n and r. It takes fewer steps if x is never positive.
template <class P, bool kNonpositive = false>
struct Exponential {
  using Float = typename P::Lane;
  // 2^n may be out of range, so it is made of two factors whose exponent fields sum to n + kOffset.
  static constexpr int kOffset = P::kBias + (kNonpositive ? 64 : P::kBias);
  // Here a factor is exactly 0. Masked scores are common, and underflow is slow.
  static constexpr Float kLowest = -kOffset * std::numbers::ln2;
  static constexpr Float kHighest = P::kSingle ? 89 : 710;

  P rounded, n, exact_part, r;

  KW_INLINE explicit Exponential(P x)
      : rounded(fma(x, std::numbers::log2e_v<Float>, P::kRounder + kOffset)),
        n(rounded - (P::kRounder + kOffset)),
        exact_part(fma(n, -kLn2High<Float>, x)),
        r(fma(n, -kLn2Low<Float>, exact_part)) {}

  KW_INLINE static P clamp(P x) {
    if constexpr (!kNonpositive) x = at_most(x, kHighest);
    return sizeof(x.at[0]) == kScaledBytes ? x : at_least(x, kLowest);
  }

  // (exp(r) - 1 - r) / r²
  KW_INLINE P curve(Float factor = 1) const {
    return polynomial_of<kExpShort, kExpLong>(r, factor);
  }

  // value * 2^n, rounded once, for a value near 1.
  KW_INLINE P scale(P value) const {
#if defined(__AVX512F__)
    if constexpr (sizeof(value.at[0]) == kScaledBytes) return P::apply(kScale, value, n);
#endif
    const auto half = rounded.bits() >> 1 << P::kFraction;
    return value * P(half) * P((rounded.bits() << P::kFraction) - half);
  }

  KW_INLINE P value() const {
    // Without positive powers, one factor can be a constant that the polynomial carries.
    constexpr bool kCarries = kNonpositive && sizeof(r.at[0]) != kScaledBytes;
    constexpr Float kOne = kCarries ? 0x1p-64 : 1;
    const P series = fma(fma(curve(kOne), r, kOne), r, kOne);
    return kCarries ? series * P(rounded.bits() << P::kFraction) : scale(series);
  }
};

template <bool kNonpositive = false, class P>
KW_INLINE P exponential(P x) {
  using Split = Exponential<P, kNonpositive>;
  return Split(Split::clamp(x)).value();
}

// In place. NaN gives NaN, and -inf gives 0.
template <class V, int kCount>
KW_INLINE void exp_nonpositive(V (&x)[kCount]) {
  exponential<true>(Pack<V, kCount>::load_from(x)).store_to(x);
}

}  // namespace kw::KW_ISA
