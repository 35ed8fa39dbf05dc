// Vectors of this instruction set's width, on the compiler's vector extensions.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define KW_INLINE [[gnu::always_inline]] inline

namespace kw::KW_ISA {

#if defined(KW_VECTOR_BYTES)  // Runs a wider set's logic on a processor that lacks it.
inline constexpr int kVectorBytes = KW_VECTOR_BYTES;
#elif defined(__AVX512F__)
inline constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
inline constexpr int kVectorBytes = 32;
#else
inline constexpr int kVectorBytes = 16;
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
inline constexpr int kVectorRegisters = 32;
#else
inline constexpr int kVectorRegisters = 16;
#endif

inline constexpr int64_t kCacheLine = 64;

template <class T>
inline constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T, int N>
struct VectorOf {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
};

template <class T, int N = kLanes<T>>
using Vec = typename VectorOf<T, N>::type;

template <class V>
using LaneOf = std::remove_cvref_t<decltype(std::declval<V>()[0])>;

template <class V>
inline constexpr int kLanesOf = sizeof(V) / sizeof(LaneOf<V>);

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// A scalar or a vector at any alignment.
template <class T>
KW_INLINE T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
KW_INLINE void store(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

// The first `count` lanes, and zeros after them.
template <class V>
KW_INLINE V load_first(const void* from, int64_t count) {
  V value{};
  std::memcpy(&value, from, count * sizeof(LaneOf<V>));
  return value;
}

template <class V>
KW_INLINE void store_first(void* to, V value, int64_t count) {
  std::memcpy(to, &value, count * sizeof(LaneOf<V>));
}

template <class V>
KW_INLINE V splat(LaneOf<V> value) {
  return value - V{};  // Adding zero would lose the sign of -0.0.
}

// `a * b + c`, rounded once where the processor can.
template <class V>
KW_INLINE V fma(V a, V b, V c) {
  [[maybe_unused]] constexpr bool kFloats = std::is_same_v<LaneOf<V>, float>;
  [[maybe_unused]] constexpr bool kDoubles = std::is_same_v<LaneOf<V>, double>;
#if defined(__AVX512F__)
  if constexpr (kFloats && sizeof(V) == 64) return _mm512_fmadd_ps(a, b, c);
  if constexpr (kDoubles && sizeof(V) == 64) return _mm512_fmadd_pd(a, b, c);
#endif
#if defined(__FMA__)
  if constexpr (kFloats && sizeof(V) == 32) return _mm256_fmadd_ps(a, b, c);
  if constexpr (kDoubles && sizeof(V) == 32) return _mm256_fmadd_pd(a, b, c);
  if constexpr (kFloats && sizeof(V) == 16) return _mm_fmadd_ps(a, b, c);
  if constexpr (kDoubles && sizeof(V) == 16) return _mm_fmadd_pd(a, b, c);
#elif defined(__aarch64__)
  if constexpr (kFloats && sizeof(V) == 16) return vfmaq_f32(c, a, b);
  if constexpr (kDoubles && sizeof(V) == 16) return vfmaq_f64(c, a, b);
#endif
#if defined(__FMA__) || defined(__aarch64__)
  if constexpr (kFloats || kDoubles) {  // Every width must round alike.
    for (int i = 0; i < kLanesOf<V>; ++i) {
      c[i] = kFloats ? __builtin_fmaf(a[i], b[i], c[i]) : __builtin_fma(a[i], b[i], c[i]);
    }
    return c;
  }
#endif
  return a * b + c;
}

// Lane `i` of the result is lane `pick(i)` of `a` followed by `b`.
template <auto pick, int N = 0, class V>
KW_INLINE auto shuffle(V a, V b) {
  return [&]<int... I>(std::integer_sequence<int, I...>) {
#if __has_builtin(__builtin_shufflevector)
    return __builtin_shufflevector(a, b, pick(I)...);
#else  // GCC 11's own shuffle can't change the number of lanes.
    constexpr int kCount = kLanesOf<V>;
    if constexpr (sizeof...(I) == kCount) {
      using Picks = decltype(a < b);
      return __builtin_shuffle(a, b, Picks{static_cast<LaneOf<Picks>>(pick(I))...});
    } else {
      return Vec<LaneOf<V>, sizeof...(I)>{(pick(I) < kCount ? a : b)[pick(I) % kCount]...};
    }
#endif
  }(std::make_integer_sequence<int, N ? N : kLanesOf<V>>());
}

// Lane `i` of the result is lane `i ^ kDistance`.
template <int kDistance, class V>
KW_INLINE V exchange_lanes(V value) {
#if defined(__AVX2__)  // GCC would pick a general permutation, which is slow on AMD.
  if constexpr (sizeof(V) == 32 && kDistance * sizeof(LaneOf<V>) == 16) {
    return V(_mm256_permute2f128_ps(__m256(value), __m256(value), 1));
  }
#endif
  return shuffle<[](int i) { return i ^ kDistance; }>(value, value);
}

// In each run of 2 × kDistance lanes, the first half moves to the second and leaves zeros.
template <int kDistance, class V>
KW_INLINE V raise_lanes(V value) {
#if defined(__AVX2__)
  if constexpr (sizeof(V) == 32 && kDistance * sizeof(LaneOf<V>) == 16) {
    return V(_mm256_permute2f128_ps(__m256(value), __m256(value), 8));
  }
#endif
  return shuffle<[](int i) { return i & kDistance ? i - kDistance : kLanesOf<V> + i; }>(value, V{});
}

// Bit `i` is set if lane `i` of a comparison's result is true.
template <class V>
KW_INLINE uint64_t lane_mask(V truths) {
  [[maybe_unused]] constexpr size_t kSize = sizeof(LaneOf<V>);
#if defined(__AVX512F__)
  if constexpr (sizeof(V) == 64 && kSize == 4) return _mm512_movepi32_mask(__m512i(truths));
  if constexpr (sizeof(V) == 64 && kSize == 8) return _mm512_movepi64_mask(__m512i(truths));
#endif
#if defined(__AVX2__)
  if constexpr (sizeof(V) == 32 && kSize == 4) return _mm256_movemask_ps(__m256(truths));
  if constexpr (sizeof(V) == 32 && kSize == 8) return _mm256_movemask_pd(__m256d(truths));
#elif defined(__x86_64__)
  if constexpr (sizeof(V) == 16 && kSize == 4) return _mm_movemask_ps(__m128(truths));
  if constexpr (sizeof(V) == 16 && kSize == 8) return _mm_movemask_pd(__m128d(truths));
#endif
  uint64_t mask = 0;
  for (int i = 0; i < kLanesOf<V>; ++i) mask |= truths[i] & (uint64_t{1} << i);
  return mask;
}

// Each lane converted as by static_cast.
template <class To, class V>
KW_INLINE Vec<To, kLanesOf<V>> convert(V value) {
  using Result = Vec<To, kLanesOf<V>>;
#if defined(__AVX2__)  // GCC would do these by halves, or lane by lane.
  using From = LaneOf<V>;
  [[maybe_unused]] constexpr auto is = []<class A, class B>(A, B) {
    return std::is_same_v<From, A> && std::is_same_v<To, B>;
  };
#if defined(__AVX512F__)
  if constexpr (sizeof(Result) == 64 && is(uint16_t{}, uint32_t{})) {
    return Result(_mm512_maskz_cvtepu16_epi32(0xffff, __m256i(value)));
  }
  if constexpr (sizeof(Result) == 64 && is(int8_t{}, int32_t{})) {
    return Result(_mm512_maskz_cvtepi8_epi32(0xffff, __m128i(value)));
  }
#endif
  if constexpr (sizeof(Result) == 32) {
    if constexpr (is(int8_t{}, int32_t{})) {
      return Result(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(int64_t(value))));
    }
    if constexpr (is(float{}, double{})) return _mm256_cvtps_pd(value);
    if constexpr (is(uint8_t{}, int16_t{})) return Result(_mm256_cvtepu8_epi16(__m128i(value)));
    if constexpr (is(int8_t{}, int16_t{})) return Result(_mm256_cvtepi8_epi16(__m128i(value)));
    if constexpr (is(uint16_t{}, uint32_t{})) return Result(_mm256_cvtepu16_epi32(__m128i(value)));
    if constexpr (is(int16_t{}, int64_t{})) {
      return Result(_mm256_cvtepi16_epi64(_mm_cvtsi64_si128(int64_t(value))));
    }
  }
  if constexpr (sizeof(V) == 32 && std::is_same_v<From, uint32_t> && std::is_same_v<To, uint16_t>) {
    const __m256i low = __m256i(value & 0xffff);
    return Result(_mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
  }
#endif
  return __builtin_convertvector(value, Result);
}

}  // namespace kw::KW_ISA
