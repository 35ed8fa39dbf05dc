// float16 and bfloat16 to and from float32, a vector at a time. Rounding is to nearest, ties to
// even.
#pragma once

#include "core/dtype.h"
#include "kernels/simd.h"

namespace kw::KW_ISA {

// `bits` is a vector of uint16_t.
template <Half H, class Bits, int N = kLanesOf<Bits>>
KW_INLINE Vec<float, N> half_to_float(Bits bits) {
  using Floats = Vec<float, N>;
  using Words = Vec<uint32_t, N>;
  if constexpr (std::is_same_v<H, BFloat16>) {
    return Floats(convert<uint32_t>(bits) << 16);
  } else {
#if defined(__AVX512F__)
    if constexpr (N == 16) return _mm512_maskz_cvtph_ps(0xffff, __m256i(bits));
#endif
#if defined(__F16C__)
    if constexpr (N == 8) return _mm256_cvtph_ps(__m128i(bits));
#elif defined(__aarch64__)
    if constexpr (N == 4) return vcvt_f32_f16(vreinterpret_f16_u16(bits));
#endif
    const Words words = convert<uint32_t>(bits);
    const Vec<int32_t, N> magnitude = Vec<int32_t, N>(words & 0x7fff);
    const Words rebiased = Words(magnitude << 13) + ((127 - 15) << 23);
    const Words normal = magnitude >= 0x7c00 ? rebiased | 0x7f800000 : rebiased;
    const Words subnormal = Words(convert<float>(magnitude) * 0x1p-24f);
    return Floats((magnitude < 0x400 ? subnormal : normal) | (words & 0x8000) << 16);
  }
}

template <Half H, class Floats, int N = kLanesOf<Floats>>
KW_INLINE Vec<uint16_t, N> float_to_half(Floats value) {
  using Words = Vec<uint32_t, N>;
  const Words words = Words(value);
  if constexpr (std::is_same_v<H, BFloat16>) {
    const Words rounded = (words + 0x7fff + (words >> 16 & 1)) >> 16;
    return convert<uint16_t>(value == value ? rounded : splat<Words>(0x7fc0));
  } else {
#if defined(__AVX512F__)
    if constexpr (N == 16) return Vec<uint16_t, N>(_mm512_maskz_cvtps_ph(0xffff, value, 0));
#endif
#if defined(__F16C__)
    if constexpr (N == 8) return Vec<uint16_t, N>(_mm256_cvtps_ph(value, 0));
#elif defined(__aarch64__)
    if constexpr (N == 4) return vreinterpret_u16_f16(vcvt_f16_f32(value));
#endif
    const Words magnitude = words & 0x7fffffff;
    const Floats absolute = Floats(magnitude);
    const Words normal = (magnitude - ((127 - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    // float32's spacing just above 0.5 is that of float16's subnormals, so the sum does the
    // rounding.
    const Words subnormal = Words(absolute + 0.5f) - std::bit_cast<uint32_t>(0.5f);
    const Words finite = absolute < 0x1p-14f ? subnormal : normal;
    const Words special = value == value ? splat<Words>(0x7c00) : splat<Words>(0x7e00);
    return convert<uint16_t>((absolute < 0x1p16f ? finite : special) | (words >> 16 & 0x8000));
  }
}

template <Half H>
KW_INLINE float to_float(H value) {
  return half_to_float<H>(splat<Vec<uint16_t, kLanes<float>>>(static_cast<uint16_t>(value)))[0];
}

template <Half H>
KW_INLINE H from_float(float value) {
  return H{float_to_half<H>(splat<Vec<float>>(value))[0]};
}

// A vector V from as many elements of type T, which may be narrower than its lanes.
template <class V, class T>
KW_INLINE V load_as(const void* from) {
  if constexpr (Half<T>) {
    return half_to_float<T>(load<Vec<uint16_t, kLanesOf<V>>>(from));
  } else if constexpr (std::is_same_v<T, int8_t> && std::is_same_v<LaneOf<V>, float>) {
    return convert<float>(
        load_as<Vec<int32_t, kLanesOf<V>>, T>(from));  // Or GCC goes lane by lane.
  } else {
    return convert<LaneOf<V>>(load<Vec<T, kLanesOf<V>>>(from));
  }
}

// The reverse, which rounds or wraps.
template <class T, class V>
KW_INLINE void store_as(void* to, V value) {
  if constexpr (Half<T>) {
    store(to, float_to_half<T>(value));
  } else {
    store(to, convert<T>(value));
  }
}

}  // namespace kw::KW_ISA
