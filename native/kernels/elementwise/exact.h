// Functions of packs whose results involve no approximation: roundings, roots and divisions.
#pragma once

#include "kernels/pack.h"

namespace kw::KW_ISA::math {

// Ties go to the even number.
template <class P>
KW_INLINE P round(P x) {
  const P size = abs(x);
  return flip(select(size < P::kWhole, size + P::kWhole - P::kWhole, size), x.bits());
}

template <class P>
KW_INLINE P floor(P x) {
  const P nearest = round(x);
  return select(nearest > x, nearest - 1, nearest);
}

template <class P>
KW_INLINE P ceil(P x) {
  return -floor(-x);
}

template <class P>
KW_INLINE P trunc(P x) {
  return flip(floor(abs(x)), x.bits());
}

template <class V>
KW_INLINE V root_of_vector(V x) {
  constexpr bool kSingle = sizeof(LaneOf<V>) == 4;
#if defined(__AVX512F__)
  if constexpr (kSingle && sizeof(V) == 64) return _mm512_maskz_sqrt_ps(0xffff, x);
  if constexpr (!kSingle && sizeof(V) == 64) return _mm512_maskz_sqrt_pd(0xff, x);
#elif defined(__AVX2__)
  if constexpr (kSingle && sizeof(V) == 32) return _mm256_sqrt_ps(x);
  if constexpr (!kSingle && sizeof(V) == 32) return _mm256_sqrt_pd(x);
#elif defined(__x86_64__)
  if constexpr (kSingle && sizeof(V) == 16) return _mm_sqrt_ps(x);
  if constexpr (!kSingle && sizeof(V) == 16) return _mm_sqrt_pd(x);
#elif defined(__aarch64__)
  if constexpr (kSingle && sizeof(V) == 16) return vsqrtq_f32(x);
  if constexpr (!kSingle && sizeof(V) == 16) return vsqrtq_f64(x);
#endif
  for (int i = 0; i < kLanesOf<V>; ++i) x[i] = __builtin_sqrt(x[i]);
  return x;
}

template <class P>
KW_INLINE P sqrt(P x) {
  return P::apply([](auto vector) { return root_of_vector(vector); }, x);
}

// The leading half of the digits, so that the product of two is exact.
template <class P>
KW_INLINE P upper_half(P x) {
  return P(x.bits() & ~(P::kFractionMask >> (P::kFraction - 1) / 2));
}

// What rounding took from `product`, which is a * b.
template <class P>
KW_INLINE P product_error(P a, P b, P product) {
  if constexpr (kHasFma) return fma(a, b, -product);
  const P a1 = upper_half(a), a2 = a - a1, b1 = upper_half(b), b2 = b - b1;
  return a1 * b1 - product + a1 * b2 + a2 * b1 + a2 * b2;
}

// A positive, finite x as fraction * 2^exponent, with a fraction from `least` to twice that.
template <class P>
struct Normalised {
  P fraction = 0, exponent = 0;

  KW_INLINE Normalised(P x, typename P::Lane least) {
    using Float = typename P::Lane;
    const auto is_subnormal = x < std::numeric_limits<Float>::min();
    const P normal = select(is_subnormal, x * Float{0x1p64}, x);
    const auto moved = normal.bits() + (P(1).bits() - P(least).bits());
    fraction = P((moved & P::kFractionMask) + P(least).bits());
    exponent = P(moved >> P::kFraction | P(P::kWhole).bits()) -
               select(is_subnormal, P(P::kWhole + P::kBias + 64), P::kWhole + P::kBias);
  }
};

// C's fmod, by long division. Each digit is so short that its products are exact.
template <class P>
KW_INLINE P fmod(P a, P b) {
  using Float = typename P::Lane;
  constexpr Float kPerDigit = P::kSingle ? 0x1p-10 : 0x1p-24;
  const P divisor = abs(b), fraction = Normalised<P>(divisor, 1).fraction;
  P rest = select((abs(a) < P::kInfinity) & (divisor > 0), abs(a), P::kNan);
  do {
    const P leading_bit = P(rest.bits() & ~P::kFractionMask);
    const P step = at_least(divisor, leading_bit * kPerDigit * fraction), upper = upper_half(step);
    const P digit = floor(rest / step);  // One too many, if the quotient was rounded up.
    const P over = rest - digit * upper - digit * (step - upper);
    rest = select(rest >= step, select(over < 0, over + step, over), rest);
  } while (any(rest >= divisor));
  return flip(rest, a.bits());
}

// Whether the quotient that goes with this result of fmod is one above the floor.
template <class P>
KW_INLINE auto is_rounded_up(P rest, P divisor) {
  return flip(rest, divisor.bits()) < 0;
}

template <class P>
KW_INLINE P remainder(P a, P b) {
  const P rest = fmod(a, b);
  return select(is_rounded_up(rest, b), rest + b, rest);
}

// Python's: a / b may round up to a whole number that the true quotient falls short of.
template <class P>
KW_INLINE P floor_divide(P a, P b) {
  const P rest = fmod(a, b), plain = a / b, truncated = (a - rest) / b;
  const P quotient = select(is_rounded_up(rest, b), truncated - 1, truncated);
  const P below = floor(quotient), whole = select(quotient - below > 0.5, below + 1, below);
  return select(b == 0, plain, flip(abs(whole), plain.bits()));
}

}  // namespace kw::KW_ISA::math
