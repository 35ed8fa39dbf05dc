// bfloat16 products on AVX-512's BF16 dot product, which takes two steps of the depth at once.
//
// A pair is two neighbours along the depth, in the room of one float. Operands are packed as floats
// first, so pairs need no code for layouts or casts. An odd depth ends with a zero in both.
#pragma once

#include "kernels/gemm/gemm.h"
#include "kernels/half.h"

namespace kw::KW_ISA {

#if defined(KW_VECTOR_BYTES)  // The instruction is emulated.
inline constexpr bool kMayHavePairs = true;
inline bool has_pairs() { return true; }
#elif defined(__AVX512F__)
inline constexpr bool kMayHavePairs = true;
inline bool has_pairs() { return __builtin_cpu_supports("avx512bf16"); }
#else
inline constexpr bool kMayHavePairs = false;
inline bool has_pairs() { return false; }
#endif

// Adds the product of the second halves of each lane, and then that of the first. Subnormal factors
// and sums count as zero.
template <class V>
KW_INLINE V add_pair_products(V a, V b, V sums) {
#if defined(__AVX512F__) && !defined(KW_VECTOR_BYTES)
  // With the intrinsic, every function that this is inlined into would need a target attribute.
  asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#else
  using Words = Vec<uint32_t, kLanesOf<V>>;
  const auto flushed = [](Words x) { return V((x & 0x7f800000) == 0 ? x & 0x80000000 : x); };
  for (const int shift : {0, 16}) {
    const auto half_of = [&](V pairs) { return flushed(Words(pairs) << shift & 0xffff0000); };
    sums = flushed(Words(fma(half_of(a), half_of(b), sums)));
  }
#endif
  return sums;
}

inline bool multiplies_pairs(const Types& types) {
  return types.a.dtype() == DType::kBFloat16 && types.b.dtype() == DType::kBFloat16 && has_pairs();
}

// Whether a kernel can use the rows of this matrix as they are.
inline bool has_rows_of_pairs(const Factor& factor, const Matrix& matrix) {
  return !factor.casts() && matrix.column_step == sizeof(BFloat16) && matrix.columns % 2 == 0;
}

// Turns the packed rows of `a` into pairs, in place. Packing has filled their ends with zeros.
inline void pair_rows(std::byte* row, int64_t rows, int64_t depth, int64_t row_step) {
  for (; rows > 0; --rows, row += row_step) {
    for (int64_t p = 0; p < depth; p += kLanes<float>) {
      store_as<uint16_t>(row + p * sizeof(BFloat16),
                         load<Vec<uint32_t>>(row + p * sizeof(float)) >> 16);
    }
  }
}

// Turns each packed panel of `b` into pairs, which fill the first half of it.
inline void pair_panels(std::byte* panel, int64_t depth, int64_t columns, int64_t row_bytes) {
  using Words = Vec<uint32_t>;
  for (int64_t left = columns * sizeof(float); left > 0; left -= row_bytes) {
    for (int64_t p = 0; p < depth; p += 2) {
      for (int64_t at = 0; at < row_bytes; at += sizeof(Words)) {
        const Words first = load<Words>(panel + p * row_bytes + at);
        const Words second =
            p + 1 < depth ? load<Words>(panel + (p + 1) * row_bytes + at) : Words{};
        store(panel + p / 2 * row_bytes + at, first >> 16 | second);
      }
    }
    panel += depth * row_bytes;
  }
}

}  // namespace kw::KW_ISA
