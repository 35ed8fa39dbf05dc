// Transcendental functions of packs. docs/kernels.md bounds their errors.
#pragma once

#include <array>

#include "kernels/elementwise/exact.h"
#include "kernels/elementwise/exp.h"

namespace kw::KW_ISA::math {

template <class P>
KW_INLINE P expm1(P x) {
  using Float = typename P::Lane;
  const Exponential<P> split(at_least(at_most(x, Exponential<P>::kHighest), -40));
  const P small = fma(split.curve() * split.r, split.r, split.r);
  const P half_power = split.scale(0.5);  // The whole may overflow where the result doesn't.
  return select(abs(x) < Float{0x1p-60}, x, fma(half_power, small, half_power - 0.5) * 2);
}

template <class P>
KW_INLINE P tanh(P x) {
  const P grown = expm1(at_most(abs(x) * 2, 40));
  return flip(grown / (grown + 2), x.bits());
}

template <class P>
KW_INLINE P sigmoid_times(P factor, P x) {
  const P small = exponential<true>(P(x.bits() | P::kSign));
  return select(x < 0, factor * small, factor) / (small + 1);
}

template <class P>
KW_INLINE P sigmoid(P x) {
  return sigmoid_times(P(1), x);
}

template <class P>
KW_INLINE P silu(P x) {
  return sigmoid_times(x, x);
}

// (1 + tanh(y)) / 2 is the sigmoid of 2y, which cancels nothing.
template <class P>
KW_INLINE P gelu_tanh(P x) {
  using Float = typename P::Lane;
  constexpr double kSlope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return sigmoid_times(x, x * fma(x * x, Float(kSlope * 0.044715), Float(kSlope)));
}

// Minimax fits of Φ(-a) exp(a² / 2) by a ratio, with a relative error that may grow as 1 + a² / 2.
inline constexpr double kTailAboveShort[] = {0.5, 0.341886222, 0.10807927, 0.0143609368};
inline constexpr double kTailBelowShort[] = {1, 1.48165445, 0.89837919, 0.270526329, 0.0360090854};
inline constexpr double kTailAboveLong[] = {0.5,
                                            0.6991561210357814,
                                            0.4837011622042022,
                                            0.21013806148261968,
                                            0.061993405681469015,
                                            0.01266541265303562,
                                            0.001751756384262081,
                                            0.00015086276866130532,
                                            6.275168571826114e-06};
inline constexpr double kTailBelowLong[] = {1,
                                            2.196196802874451,
                                            2.2197138459056562,
                                            1.3592146488560644,
                                            0.5577301119674628,
                                            0.15975391935517663,
                                            0.032125640063041645,
                                            0.00440673155614715,
                                            0.000378156882122106,
                                            1.5729514966327188e-05};

// Φ(-|x|), where Φ is the normal distribution function.
template <class P>
KW_INLINE P normal_tail(P x) {
  using Split = Exponential<P, true>;
  constexpr typename P::Lane kFarthest = P::kSingle ? 16.27 : 38.82;  // It leads to kLowest.
  const P a = at_most(abs(x), kFarthest);
  const P ratio = polynomial_of<kTailAboveShort, kTailAboveLong>(a) /
                  polynomial_of<kTailBelowShort, kTailBelowLong>(a);
  const P exponent = a * -0.5 * a;
  Split split(exponent);
  // The square has been rounded, so one step of reduction is as good as two.
  if constexpr (kHasFma) split.r = fma(split.n, -std::numbers::ln2_v<typename P::Lane>, exponent);
  return split.value() * ratio;
}

template <class P>
KW_INLINE P gelu(P x) {
  const P tail = normal_tail(x);
  return x * select(x < 0, tail, 1 - tail);
}

// Minimax fits of erf(x) / x - 1 in x², up to 1.
inline constexpr double kErfShort[] = {0.128379166,   -0.376126271,    0.112836002,   -0.0268544436,
                                       0.00518953334, -0.000802082348, 7.88906005e-05};
inline constexpr double kErfLong[] = {
    0.12837916709551256,     -0.3761263890318355,     0.11283791670945229,
    -0.02686617064327247,    0.005223977607394182,    -0.0008548325988357432,
    0.00012055295282224647,  -1.4924743959781273e-05, 1.6447509356142875e-06,
    -1.6209114710571863e-07, 1.3722721615384169e-08,  -7.800730860666012e-10};

template <class P>
KW_INLINE P erf(P x) {
  const P a = abs(x), near = fma(a, polynomial_of<kErfShort, kErfLong>(a * a), a);
  const P far = fma(normal_tail(at_most(a, 6) * std::numbers::sqrt2_v<typename P::Lane>), -2, 1);
  return flip(select(a < 1, near, far), x.bits());
}

// log((1 + s) / (1 - s)) is twice the sum of s^k / k over odd k. These are its terms from k on.
template <int kFirst, int kCount>
inline constexpr auto kLogTerms = [] {
  std::array<double, kCount> terms{};
  for (int i = 0; i < kCount; ++i) terms[i] = 2.0 / (kFirst + 2 * i);
  return terms;
}();

// A positive, finite x is (1 + f) 2^exponent, and 1 + f is (1 + s) / (1 - s), with |s| < 0.172.
template <class P>
struct Logarithm : Normalised<P> {
  using Float = typename P::Lane;
  P f = this->fraction - 1, s = f / (f + 2);

  KW_INLINE explicit Logarithm(P x) : Normalised<P>(x, std::numbers::sqrt2 / 2) {}

  // log(1 + f) + extra. The term 2s is f - sf, whose larger part is exact.
  KW_INLINE P of_fraction(P extra) const {
    const P square = s * s, series = polynomial_of<kLogTerms<3, 4>, kLogTerms<3, 10>>(square);
    return f + fma(s, fma(square, series, -f), extra);
  }

  KW_INLINE P plus(P extra) const {
    const P exponent = this->exponent;
    return fma(exponent, kLn2High<Float>, of_fraction(fma(exponent, kLn2Low<Float>, extra)));
  }
};

// A logarithm of x, given what it is if x is positive and finite.
template <class P>
KW_INLINE P or_special(P logarithm, P x) {
  const P unless_positive = select(x == 0, P(-P::kInfinity), P::kNan);
  return select(x > 0, select(x < P::kInfinity, logarithm, x), unless_positive);
}

template <class P>
KW_INLINE P log(P x) {
  return or_special(Logarithm<P>(x).plus(0), x);
}

template <class P>
KW_INLINE P log2(P x) {
  const Logarithm<P> split(x);
  constexpr auto kLog2E = std::numbers::log2e_v<typename P::Lane>;
  return or_special(fma(split.of_fraction(0), kLog2E, split.exponent), x);
}

template <class P>
KW_INLINE P log1p(P x) {
  const P sum = x + 1, lost = x - (sum - 1);
  return select(sum == 1, x, or_special(Logarithm<P>(sum).plus(lost / sum), sum));
}

// exp(y log |x|). The product's error becomes the result's, so it has twice the usual digits.
template <class P>
KW_INLINE P power_of_size(P size, P y) {
  using Float = typename P::Lane;
  constexpr Float kTwoThirds = 2.0 / 3, kTwoThirdsLow = P::kSingle ? -0x1p-24 / 3 : 0x1p-53 / 3;
  const Logarithm<P> split(size);
  const P f = split.f, s = split.s, sf = s * f;
  const P s_low = (f - (s + s) - sf - product_error(s, f, sf)) * fma(s, -0.5, 0.5);
  const P square = s * s, cube = square * s, third = cube * kTwoThirds;
  const P cube_low = fma(product_error(s, s, square), s, product_error(square, s, cube));
  const P series = polynomial_of<kLogTerms<5, 5>, kLogTerms<5, 11>>(square);

  // Each sum's first term is the larger, or is 0, so what it loses is easily found.
  P high = split.exponent * kLn2High<Float>;
  P low = fma(cube_low, kTwoThirds, product_error(cube, P(kTwoThirds), third));
  low = fma(s_low + s_low, fma(square, square + 1, 1), fma(cube, kTwoThirdsLow, low));
  const auto add = [&](P term) __attribute__((always_inline)) {
    const P sum = high + term;
    low = low + (high - sum + term);
    high = sum;
  };
  add(s + s);
  add(third);
  add(fma(split.exponent, kLn2Low<Float>, cube * square * series));

  const P product = y * or_special(high, size), clamped = Exponential<P>::clamp(product);
  const P product_low = fma(y, low, product_error(y, high, product));
  const Exponential<P> power(clamped);
  const P rest = fma(power.n, -kLn2Low<Float>, select(product == clamped, product_low, 0));
  // The sum is rounded only at its end, so a result that a float can hold comes out exactly.
  const P r = power.exact_part + rest, leading = r + 1;
  const P curve = r * r * polynomial_of<kExpShort, kExpLong>(r);
  return power.scale(leading + (1 - leading + power.exact_part + rest + curve));
}

template <class P>
KW_INLINE P pow(P x, P exponent) {
  using Float = typename P::Lane;
  // An infinite exponent acts as any huge, even one does.
  const P y = at_least(at_most(exponent, Float{0x1p70}), Float{-0x1p70});
  const P size = power_of_size(abs(x), y), half = y * 0.5;
  const P with_sign = select(round(half) == half, size, flip(size, x.bits()));
  const P of_fraction = select((x < 0) & (x > -P::kInfinity), P::kNan, size);
  return select((y == 0) | (x == 1), 1, select(round(y) == y, with_sign, of_fraction));
}

// The terms ±1 / k! of the sine or the cosine, from k on.
template <int kFirst, int kCount>
inline constexpr auto kWaveTerms = [] {
  std::array<double, kCount> terms{};
  double factorial = 1;
  for (int k = 1; k < kFirst + 2 * kCount; factorial *= ++k) {
    if (k >= kFirst && k % 2 == kFirst % 2) terms[(k - kFirst) / 2] = (k & 2 ? -1 : 1) / factorial;
  }
  return terms;
}();

// π / 2 in parts. Without a fused product, all but the last must be short enough for an exact one.
inline constexpr double kQuarterTurn[2][2][4] = {
    {{0x1.921fb544p0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69, 0x1.b839a252049c1p-104},
     {0x1.922p0, -0x1.2aep-18, -0x1.deap-31, 0x1.184698p-44}},
    {{0x1.921fb54442d18p0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110},
     {0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50}}};

template <class Float>
[[gnu::noinline]] void redo_far_waves(const Float* x, Float* results, size_t count, Float limit,
                                      bool is_cosine) {
  for (size_t i = 0; i < count; ++i) {
    if (x[i] > limit || x[i] < -limit) {
      results[i] = is_cosine ? __builtin_cos(x[i]) : __builtin_sin(x[i]);
    }
  }
}

// The sine or the cosine, from the distance r to the nearest quarter turn.
template <bool kIsCosine, class P>
KW_INLINE P wave(P x) {
  using Float = typename P::Lane;
  constexpr Float kLimit = P::kSingle && !kHasFma ? 0x1p12 : 0x1p20;
  constexpr auto& kParts = kQuarterTurn[kHasFma][P::kSingle];
  const P a = abs(x), rounded = fma(a, 2 * std::numbers::inv_pi_v<Float>, P::kRounder + kIsCosine);
  const P back = (P::kRounder + kIsCosine) - rounded;
  P r = fma(back, Float(kParts[2]), fma(back, Float(kParts[1]), fma(back, Float(kParts[0]), a)));
  if constexpr (!kHasFma) r = fma(back, Float(kParts[3]), r);
  const P square = r * r;
  const P sine = fma(r * square, polynomial_of<kWaveTerms<3, 4>, kWaveTerms<3, 8>>(square), r);
  const P cosine = fma(square, polynomial_of<kWaveTerms<2, 5>, kWaveTerms<2, 8>>(square), 1);
  const auto quarters = rounded.bits(), signs = quarters << (P::kWidth - 2);
  const P result =
      flip(select((quarters & 1) == 0, sine, cosine), kIsCosine ? signs : signs ^ x.bits());
  if (!any(a > kLimit)) [[likely]]
    return result;

  Float angles[sizeof x / sizeof(Float)], results[sizeof x / sizeof(Float)];
  x.store_to(angles);
  result.store_to(results);
  redo_far_waves(angles, results, sizeof x / sizeof(Float), kLimit, kIsCosine);
  return P::load_from(results);
}

}  // namespace kw::KW_ISA::math
