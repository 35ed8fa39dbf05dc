// Several vectors that act as one. A long formula waits on each of its steps, so it runs faster if
// the vectors take every step side by side.
#pragma once

#include <limits>

#include "kernels/simd.h"

namespace kw::KW_ISA {

template <class T>
struct Format {
  using Word = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  static constexpr bool kSingle = sizeof(T) == 4;
  static constexpr int kWidth = 8 * sizeof(T);
  static constexpr int kFraction = kSingle ? 23 : 52;
  static constexpr int kBias = kSingle ? 127 : 1023;
  static constexpr Word kSign = Word{1} << (kWidth - 1);
  static constexpr Word kFractionMask = (Word{1} << kFraction) - 1;
  static constexpr T kInfinity = std::numeric_limits<T>::infinity();
  static constexpr T kNan = std::numeric_limits<T>::quiet_NaN();
  // Floats from here on are whole numbers.
  static constexpr T kWhole = Word{1} << kFraction;
  // Adding this rounds a smaller number to a whole one, which the low bits then hold.
  static constexpr T kRounder = kWhole + kWhole / 2;
};

#if defined(__FMA__) || defined(__aarch64__)
inline constexpr bool kHasFma = true;
#else
inline constexpr bool kHasFma = false;
#endif

template <bool kAbove, class V>
KW_INLINE V bounded(V a, V limit) {
#if defined(__AVX2__) && !defined(KW_VECTOR_BYTES)  // GCC would compare and blend.
  constexpr bool kSingle = sizeof(LaneOf<V>) == 4;
  V result;
  if constexpr (kAbove && kSingle) asm("vminps %2, %1, %0" : "=v"(result) : "v"(limit), "v"(a));
  if constexpr (kAbove && !kSingle) asm("vminpd %2, %1, %0" : "=v"(result) : "v"(limit), "v"(a));
  if constexpr (!kAbove && kSingle) asm("vmaxps %2, %1, %0" : "=v"(result) : "v"(limit), "v"(a));
  if constexpr (!kAbove && !kSingle) asm("vmaxpd %2, %1, %0" : "=v"(result) : "v"(limit), "v"(a));
  return result;
#else
  return (kAbove ? limit < a : a < limit) ? limit : a;
#endif
}

template <class V, int... I>
struct PackOf : Format<LaneOf<V>> {
  using Lane = LaneOf<V>;
  using Bits = PackOf<Vec<typename Format<Lane>::Word, kLanesOf<V>>, I...>;
  using Mask = PackOf<decltype(V{} < V{}), I...>;
  using P = PackOf;

  V at[sizeof...(I)];

  KW_INLINE PackOf(Lane value) : at{(void(I), splat<V>(value))...} {}
  KW_INLINE explicit PackOf(std::in_place_t, auto... vectors) : at{V(vectors)...} {}
  // The same bits.
  template <class Other>
  KW_INLINE explicit PackOf(PackOf<Other, I...> other) : at{V(other.at[I])...} {}

  KW_INLINE static P of(auto... vectors) { return P(std::in_place, vectors...); }
  KW_INLINE static P load_from(const void* from) {
    return of(load<V>(static_cast<const std::byte*>(from) + I * sizeof(V))...);
  }
  KW_INLINE void store_to(void* to) const {
    (store(static_cast<std::byte*>(to) + I * sizeof(V), at[I]), ...);
  }
  KW_INLINE Bits bits() const { return Bits(*this); }
  KW_INLINE static P apply(auto function, auto... packs) {
    const auto one = [&](int i) __attribute__((always_inline)) { return function(packs.at[i]...); };
    return of(one(I)...);
  }

  KW_INLINE friend P operator-(P a) { return of(-a.at[I]...); }
  KW_INLINE friend P operator+(P a, P b) { return of(a.at[I] + b.at[I]...); }
  KW_INLINE friend P operator-(P a, P b) { return of(a.at[I] - b.at[I]...); }
  KW_INLINE friend P operator*(P a, P b) { return of(a.at[I] * b.at[I]...); }
  KW_INLINE friend P operator/(P a, P b) { return of(a.at[I] / b.at[I]...); }
  KW_INLINE friend P operator&(P a, P b) { return of(a.at[I] & b.at[I]...); }
  KW_INLINE friend P operator|(P a, P b) { return of(a.at[I] | b.at[I]...); }
  KW_INLINE friend P operator^(P a, P b) { return of(a.at[I] ^ b.at[I]...); }
  KW_INLINE friend P operator<<(P a, int by) { return of(a.at[I] << by...); }
  KW_INLINE friend P operator>>(P a, int by) { return of(a.at[I] >> by...); }
  KW_INLINE friend Mask operator==(P a, P b) { return Mask::of(a.at[I] == b.at[I]...); }
  KW_INLINE friend Mask operator!=(P a, P b) { return Mask::of(a.at[I] != b.at[I]...); }
  KW_INLINE friend Mask operator<(P a, P b) { return Mask::of(a.at[I] < b.at[I]...); }
  KW_INLINE friend Mask operator>(P a, P b) { return b < a; }
  KW_INLINE friend Mask operator>=(P a, P b) { return Mask::of(a.at[I] >= b.at[I]...); }

  KW_INLINE friend P select(Mask mask, P a, P b) { return of((mask.at[I] ? a.at[I] : b.at[I])...); }
  KW_INLINE friend bool any(P mask) { return lane_mask((mask.at[I] | ...)) != 0; }
  KW_INLINE friend P fma(P a, P b, P c) { return of(fma(a.at[I], b.at[I], c.at[I])...); }
  KW_INLINE friend P abs(P a) { return P(a.bits() & ~P::kSign); }
  // `a`, negated where the top bit of `signs` is set.
  KW_INLINE friend P flip(P a, Bits signs) { return P(a.bits() ^ (signs & P::kSign)); }
  // These two pass a NaN on.
  KW_INLINE friend P at_most(P a, P limit) { return of(bounded<true>(a.at[I], limit.at[I])...); }
  KW_INLINE friend P at_least(P a, P limit) { return of(bounded<false>(a.at[I], limit.at[I])...); }
};

template <class V, int... I>
PackOf<V, I...> pack_of(std::integer_sequence<int, I...>);

template <class V, int kCount>
using Pack = decltype(pack_of<V>(std::make_integer_sequence<int, kCount>()));

// The terms go from the constant upwards.
template <const auto& kTerms, size_t kFirst = 0, class P>
KW_INLINE P polynomial(P x, double factor) {
  const P term = static_cast<typename P::Lane>(kTerms[kFirst] * factor);
  if constexpr (kFirst + 1 == sizeof kTerms / sizeof kTerms[0]) {
    return term;
  } else {
    return fma(polynomial<kTerms, kFirst + 1>(x, factor), x, term);
  }
}

// The first polynomial for float32, and the second for float64. A constant factor is free.
template <const auto& kShort, const auto& kLong, class P>
KW_INLINE P polynomial_of(P x, double factor = 1) {
  if constexpr (P::kSingle) {
    return polynomial<kShort>(x, factor);
  } else {
    return polynomial<kLong>(x, factor);
  }
}

}  // namespace kw::KW_ISA
