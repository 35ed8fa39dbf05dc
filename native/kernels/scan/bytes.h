// Running sums and totals of a block of bytes, in int64.
#pragma once

#include <algorithm>

#include "kernels/scan/block.h"

namespace kw::KW_ISA {

// One column of bytes summed into int64, as when counting a mask. A piece's own sums fit in 16
// bits, so they are widened only afterwards, and a quarter as many vectors are scanned.
template <class Byte>
class ByteScan {
 public:
  static void scan_slices(ScanBlock block, int64_t slices) {
    for (; slices > 0; --slices) {
      scan_line(block, 0);
      block.in += block.rows;
      block.upcoming += block.rows;
      block.out += block.rows * sizeof(int64_t);
    }
  }

  static void scan(const ScanBlock& block, std::byte* state) {
    store(state, splat<Sums>(scan_line(block, load<int64_t>(state))));
  }

  static void total(const std::byte* in, int64_t rows, int64_t, std::byte* state) {
    int32_t sum = 0;
    for (int64_t i = 0; i < rows; ++i) sum += term(in + i);
    store(state, load<Sums>(state) + sum);
  }

 private:
  using Sums = Vec<int64_t>;
  using Terms = Vec<int16_t>;
  static constexpr int kCount = kLanes<int16_t>;
  static constexpr int64_t kPiece = 128;

  KW_INLINE static int16_t term(const std::byte* in) {
    if constexpr (std::is_same_v<Byte, Bool>) {
      return load<uint8_t>(in) != 0;
    } else {
      return load<Byte>(in);
    }
  }

  KW_INLINE static Terms terms(const std::byte* in) {
    if constexpr (std::is_same_v<Byte, Bool>) {
      return load_as<Terms, uint8_t>(in) == 0 ? Terms{} : splat<Terms>(1);
    } else {
      return load_as<Terms, Byte>(in);
    }
  }

  KW_INLINE static int64_t scan_line(const ScanBlock& block, int64_t sum) {
    const auto [in, out, count, width, upcoming] = block;
    int64_t i = 0;
    while (i + kCount <= count) {
      const int64_t length = std::min(kPiece, (count - i) / kCount * kCount);
      prefetch(upcoming, i, kPiece);
      alignas(kCacheLine) int16_t sums[kPiece];
      Terms carry = {};
      for (int64_t j = 0; j < length; j += kCount) {
        const auto part = prefix<[](Terms a, Terms b) { return a + b; }>(terms(in + i + j));
        store(sums + j, carry + part.sums);
        carry += part.total;
      }
      for (int64_t j = 0; j < length; j += kCount) {
        for (int k = 0; k < kCount; k += kLanes<int64_t>) {
          store(out + (i + j + k) * sizeof sum, load_as<Sums, int16_t>(sums + j + k) + sum);
        }
      }
      sum += carry[0];
      i += length;
    }
    for (; i < count; ++i) store(out + i * sizeof sum, sum += term(in + i));
    return sum;
  }
};

}  // namespace kw::KW_ISA
