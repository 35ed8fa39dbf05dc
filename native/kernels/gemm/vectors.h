// Vector operations for the edges and the corners of matrices.
#pragma once

#include "kernels/half.h"
#include "kernels/simd.h"

namespace kw::KW_ISA {

// Returns the pointer and moves it on. If the compiler saw through this, it would keep each of a
// tile's addresses in a register of its own, and spill them.
template <class Byte>
KW_INLINE Byte* take(Byte*& pointer, int64_t step) {
  Byte* taken = pointer;
  asm("" : "+r"(taken));
  pointer = reinterpret_cast<Byte*>(reinterpret_cast<uintptr_t>(taken) + step);
  return taken;
}

// The first `count` lanes, fewer than all, and zeros after them. Going by halves costs a few
// well-predicted branches, where `load_first` costs a call and a stall.
template <class V>
KW_INLINE V load_few(const std::byte* from, int64_t count) {
#if defined(__AVX512F__)
  if constexpr (sizeof(V) == 64 && sizeof(LaneOf<V>) == 4) {
    return V(_mm512_maskz_loadu_epi32((1 << count) - 1, from));
  }
#endif
  constexpr int kHalf = kLanesOf<V> / 2;
  if constexpr (kHalf == 1) {
    return count & 1 ? V{load<LaneOf<V>>(from)} : V{};
  } else {
    using H = Vec<LaneOf<V>, kHalf>;
    constexpr auto kJoin = [](int i) { return i; };
    const H rest = load_few<H>(from + (count & kHalf) * sizeof(LaneOf<V>), count);
    return count & kHalf ? shuffle<kJoin, 2 * kHalf>(load<H>(from), rest)
                         : shuffle<kJoin, 2 * kHalf>(rest, H{});
  }
}

template <class V>
KW_INLINE auto low_half(V value) {
  return shuffle<[](int i) { return i; }, kLanesOf<V> / 2>(value, value);
}

template <class V>
KW_INLINE auto high_half(V value) {
  return shuffle<[](int i) { return i + kLanesOf<V> / 2; }, kLanesOf<V> / 2>(value, value);
}

template <class V>
KW_INLINE void store_few(std::byte* to, V value, int64_t count) {
#if defined(__AVX512F__)
  if constexpr (sizeof(V) == 64 && sizeof(LaneOf<V>) == 4) {
    return _mm512_mask_storeu_epi32(to, (1 << count) - 1, __m512i(value));
  }
#endif
  if constexpr (kLanesOf<V> == 2) {
    if (count & 1) store(to, value[0]);
  } else {
    auto rest = low_half(value);
    if (count & kLanesOf<V> / 2) {
      store(to, rest);
      to += sizeof rest;
      rest = high_half(value);
    }
    store_few(to, rest, count);
  }
}

template <class T, class V>
using BitsOf = Vec<std::conditional_t<Half<T>, uint16_t, T>, kLanesOf<V>>;

// Like `load_as` and `store_as`, for the first `lanes` only.
template <class V, class T>
KW_INLINE V load_lanes(const std::byte* from, int64_t lanes) {
  if (lanes == kLanesOf<V>) return load_as<V, T>(from);
  const auto bits = load_few<BitsOf<T, V>>(from, lanes);
  return load_as<V, T>(&bits);
}

template <class T, class V>
KW_INLINE void store_lanes(std::byte* to, V value, int64_t lanes) {
  if (lanes == kLanesOf<V>) return store_as<T>(to, value);
  BitsOf<T, V> bits;
  store_as<T>(&bits, value);
  store_few(to, bits, lanes);
}

template <class V>
KW_INLINE LaneOf<V> sum_of_lanes(V value) {
  if constexpr (kLanesOf<V> == 2) {
    return value[0] + value[1];
  } else {
    return sum_of_lanes(low_half(value) + high_half(value));
  }
}

// In each group of kSpan lanes, interleaves the runs of kRun lanes from one half of `a` and `b`.
template <int kRun, int kSpan, int kWhichHalf, class V>
KW_INLINE V interleave(V a, V b) {
  return shuffle<[](int i) {
    const int run = i % kSpan / kRun;
    return run % 2 * kLanesOf<V> + i / kSpan * kSpan + kWhichHalf * kSpan / 2 + run / 2 * kRun +
           i % kRun;
  }>(a, b);
}

// Transposes each square of kSpan × kSpan lanes, moving runs of kRun lanes as one.
template <int kRun, int kSpan, class V>
KW_INLINE void transpose_runs(V (&rows)[kLanesOf<V>]) {
  constexpr int kCount = kLanesOf<V>;
  constexpr int kPasses = std::countr_zero(unsigned{kSpan / kRun});
  if constexpr (kPasses > 0) {
#pragma GCC unroll 4
    for (int pass = 0; pass < kPasses; ++pass) {
      V mixed[kCount];
#pragma GCC unroll 16
      for (int i = 0; i < kCount; ++i) {
        const int run = i % kSpan / kRun;
        const int source = i / kSpan * kSpan + run / 2 * kRun + i % kRun;
        const V a = rows[source], b = rows[source + kSpan / 2];
        mixed[i] = run % 2 ? interleave<kRun, kSpan, 1>(a, b) : interleave<kRun, kSpan, 0>(a, b);
      }
#pragma GCC unroll 16
      for (int i = 0; i < kCount; ++i) rows[i] = mixed[i];
    }
  }
}

// Shuffles are cheapest within 16 bytes, so that is where most of the work is done.
template <class V>
KW_INLINE void transpose(V (&rows)[kLanesOf<V>]) {
  constexpr int kNear = 16 / sizeof(LaneOf<V>);
  transpose_runs<1, kNear>(rows);
  transpose_runs<kNear, kLanesOf<V>>(rows);
}

}  // namespace kw::KW_ISA
