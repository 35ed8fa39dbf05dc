// Each instruction set's way to add four products of bytes to a 32-bit lane, exactly.
//
// `begin`, `add` and `end` sum one group. `add` takes a weight's unsigned codes, with a lane for
// each of its rows, and four codes of the other operand. A tile of kRows by kVectors fits the
// registers.
#pragma once

#include "kernels/simd.h"

#if defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace kw::KW_ISA {

template <class Ints>
KW_INLINE Ints in_every_lane(const void* word) {
  return splat<Ints>(load<int32_t>(word));
}

// In 16 bits: the weight's even bytes, and then its odd ones. AVX2's instruction for bytes would
// saturate.
struct WideDot {
  using Code = int16_t;
#if defined(__AVX2__)
  using Ints = Vec<int32_t, 8>;
  static constexpr int kRows = 4, kVectors = 2;
#else
  using Ints = Vec<int32_t, 4>;
  static constexpr int kRows = 2, kVectors = 4;
#endif
  using Shorts = Vec<uint16_t, 2 * kLanesOf<Ints>>;

  KW_INLINE static Ints begin(int32_t correction) { return splat<Ints>(correction); }
  KW_INLINE static Ints add(Ints sums, Ints weight, const Code* four) {
    sums = add_pairs(sums, Shorts(weight) & 0xff, in_every_lane<Ints>(four));
    return add_pairs(sums, Shorts(weight) >> 8, in_every_lane<Ints>(four + 2));
  }
  KW_INLINE static Ints end(Ints sums, int32_t) { return sums; }

  KW_INLINE static Ints add_pairs(Ints sums, Shorts a, Ints b) {
#if defined(__AVX2__)
    sums += Ints(_mm256_madd_epi16(__m256i(a), __m256i(b)));
    asm("" : "+x"(sums));  // Or GCC puts the additions off, and runs out of registers.
    return sums;
#elif defined(__x86_64__)
    return sums + Ints(_mm_madd_epi16(__m128i(a), __m128i(b)));
#else
    return vpadalq_s16(sums, int16x8_t(a) * int16x8_t(b));  // 255 × 127 fits.
#endif
  }
};

#if defined(__AVX2__)
// An int4's whole group sums in 16 bits: 16 × 15 × 127 fits.
struct NibbleDot {
  using Code = int8_t;
  using Ints = Vec<int32_t, 8>;
  static constexpr int kRows = 4, kVectors = 2;

  KW_INLINE static Ints begin(int32_t) { return Ints{}; }
  KW_INLINE static Ints add(Ints sums, Ints weight, const Code* four) {
    const __m256i pairs = _mm256_maddubs_epi16(__m256i(weight), __m256i(in_every_lane<Ints>(four)));
    sums = Ints(_mm256_add_epi16(__m256i(sums), pairs));
    asm("" : "+x"(sums));  // As above.
    return sums;
  }
  KW_INLINE static Ints end(Ints sums, int32_t correction) {
    return Ints(_mm256_madd_epi16(__m256i(sums), _mm256_set1_epi16(1))) + correction;
  }
};

template <int kBits>
using BasicDot = std::conditional_t<kBits == 4, NibbleDot, WideDot>;
#else
template <int>
using BasicDot = WideDot;
#endif

// Neither x86-64-v4 nor Armv8.0 promises an instruction for this, so it is written in assembly.
#if defined(__AVX512F__)
inline bool has_dot_instruction() { return __builtin_cpu_supports("avx512vnni"); }

template <int kBits>
struct InstructionDot {
  using Code = int8_t;
  using Ints = Vec<int32_t, 16>;
  static constexpr int kRows = 6, kVectors = 2;

  KW_INLINE static Ints begin(int32_t correction) { return splat<Ints>(correction); }
  KW_INLINE static Ints add(Ints sums, Ints weight, const Code* four) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(weight), "v"(in_every_lane<Ints>(four)));
    return sums;
  }
  KW_INLINE static Ints end(Ints sums, int32_t) { return sums; }
};

#elif defined(__aarch64__)
inline bool has_dot_instruction() { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }

// It takes signed bytes, which an int4's codes fit.
template <int kBits>
struct InstructionDot {
  using Code = int8_t;
  using Ints = Vec<int32_t, 4>;
  static constexpr int kRows = 3, kVectors = 4;

  KW_INLINE static Ints begin(int32_t correction) {
    return splat<Ints>(kBits == 4 ? correction : 0);
  }
  KW_INLINE static Ints add(Ints sums, Ints weight, const Code* four) {
    if constexpr (kBits == 8) weight ^= int32_t(0x80808080);
    asm(".arch armv8.2-a+dotprod\n sdot %0.4s, %1.16b, %2.16b"
        : "+w"(sums)
        : "w"(weight), "w"(in_every_lane<Ints>(four)));
    return sums;
  }
  KW_INLINE static Ints end(Ints sums, int32_t) { return sums; }
};

#else
inline bool has_dot_instruction() { return false; }

template <int kBits>
using InstructionDot = BasicDot<kBits>;
#endif

}  // namespace kw::KW_ISA
