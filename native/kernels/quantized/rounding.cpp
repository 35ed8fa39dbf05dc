#include "kernels/quantized/rounding.h"

#include <algorithm>
#include <limits>

#include "kernels/simd.h"

namespace kw::KW_ISA {
namespace {

using Floats = Vec<float>;
using Ints = Vec<int32_t>;

constexpr int kWidth = kLanes<float>, kGroup = QuantizedWeight::kGroup, kParts = kGroup / kWidth;
constexpr int32_t kInfinityBits = 0x7f800000;
// Below this, 127 over a group's largest value would overflow.
constexpr float kTiny = 0x1p-120f;
// A small number that is added to this lies, rounded, in the sum's low bits.
constexpr float kRounder = 0x1.8p23f;

// Lane `i` of the result folds the lanes of `vectors[i]`, at three instructions a vector.
template <int kDistance = kWidth / 2, class Fold>
KW_INLINE Ints fold_each(Ints* vectors, Fold fold) {
  for (int i = 0; i < kDistance; ++i) {
    const Ints a = vectors[i], b = vectors[i + kDistance];
    vectors[i] =
        fold(shuffle<[](int j) { return j & kDistance ? kWidth + j : j; }>(a, b),
             shuffle<[](int j) { return (j & kDistance ? kWidth : 0) + (j ^ kDistance); }>(a, b));
  }
  if constexpr (kDistance > 1) return fold_each<kDistance / 2>(vectors, fold);
  return vectors[0];
}

// As integers, the magnitudes keep their order, and a NaN is the largest.
KW_INLINE Ints larger(Ints a, Ints b) { return a > b ? a : b; }

// The values fit. GCC would make bytes lane by lane.
template <class Code, class V>
KW_INLINE auto narrowed(V values) {
#if defined(__AVX512F__)
  if constexpr (sizeof(Code) == 1 && sizeof(V) == 64) {
    return Vec<Code, kWidth>(_mm512_maskz_cvtepi32_epi8(0xffff, __m512i(values)));
  }
#endif
  const auto halves = convert<uint16_t>(Vec<uint32_t>(values));
#if defined(__AVX2__)
  if constexpr (sizeof(Code) == 1 && sizeof(V) == 32) {
    return Vec<Code, kWidth>(_mm_cvtsi128_si64(_mm_packs_epi16(__m128i(halves), __m128i(halves))));
  }
#endif
  return convert<Code>(halves);
}

// Up to a group for each lane.
template <class Code>
void round_groups(const std::byte* from, int count, int zero, RoundedGroup<Code>* to,
                  int64_t step) {
  const auto part = [&](int g, int p) { return from + (g * kGroup + p * kWidth) * sizeof(float); };
  Ints each[kWidth];
  for (int g = 0; g < kWidth; ++g) {
    Ints most = {};
    for (int p = 0; p < kParts && g < count; ++p) {
      most = larger(most, load<Ints>(part(g, p)) & INT32_MAX);
    }
    each[g] = most;
  }
  const Ints bits = larger(fold_each(each, larger), Ints(splat<Floats>(kTiny)));
  const Floats largest =
      bits < kInfinityBits ? Floats(bits) : splat<Floats>(std::numeric_limits<float>::quiet_NaN());
  float factors[kWidth], scales[kWidth];
  store(factors, 127 / largest);
  store(scales, largest / 127);
  for (int g = 0; g < kWidth; ++g) {
    Ints sum = {};
    for (int p = 0; p < kParts && g < count; ++p) {
      const Floats shifted =
          fma(load<Floats>(part(g, p)), splat<Floats>(factors[g]), splat<Floats>(kRounder));
      Ints codes = Ints(Vec<uint32_t>(shifted) << 24) >> 24;
      if constexpr (sizeof(Code) == 2) {
        codes = shuffle<[](int i) { return (i & ~3) + i % 2 * 2 + i / 2 % 2; }>(codes, codes);
      }
      store(to[g * step].codes + p * kWidth, narrowed<Code>(codes));
      sum += codes;
    }
    each[g] = sum;
  }
  int32_t corrections[kWidth];
  store(corrections, fold_each(each, [](Ints a, Ints b) { return a + b; }) * -zero);
  for (int g = 0; g < count; ++g) {
    to[g * step].scale = scales[g];
    to[g * step].correction = corrections[g];
  }
}

}  // namespace

template <class Code>
void round_row(const std::byte* row, int64_t size, int zero, std::byte* memory, int64_t step) {
  auto* to = reinterpret_cast<RoundedGroup<Code>*>(memory);
  const int64_t whole = size / kGroup;
  for (int64_t g = 0; g < whole; g += kWidth) {
    const int count = std::min<int64_t>(kWidth, whole - g);
    round_groups(row + g * kGroup * sizeof(float), count, zero, to + g * step, step);
  }
  if (const int64_t rest = size - whole * kGroup) {
    std::byte padded[kGroup * sizeof(float)] = {};
    std::memcpy(padded, row + whole * kGroup * sizeof(float), rest * sizeof(float));
    round_groups(padded, 1, zero, to + whole * step, step);
  }
}

template void round_row<int8_t>(const std::byte*, int64_t, int, std::byte*, int64_t);
template void round_row<int16_t>(const std::byte*, int64_t, int, std::byte*, int64_t);

}  // namespace kw::KW_ISA
