// Gathers small, evenly spaced cells with byte shuffles: every second float, RGB out of RGBA, or a
// mask repeated over three channels.
#pragma once

#include "kernels/simd.h"

namespace kw::KW_ISA {

// A cell is `run` elements that lie `stride` bytes apart, and cells lie `step` bytes apart.
struct CellLayout {
  int64_t item_size;
  int64_t run;
  int64_t stride;
  int64_t step;
};

// Fills each 16 bytes of output with a group of cells, picked from a few 16-byte windows of input.
class Shuffle {
 public:
  static constexpr int kWidth = 16;
  static constexpr int kMostWindows = 4;

  Shuffle() = default;
  explicit Shuffle(const CellLayout& layout);

  // False if moving one element at a time is as fast, or if there is no byte shuffle.
  explicit operator bool() const { return group_ > 0; }

  // Gathers as many of the first `cells` as it can without reading at or past `limit`, or writing
  // past the last cell, and returns how many.
  int64_t gather(const std::byte* from, const std::byte* limit, int64_t cells, std::byte* to) const;

 private:
  int cover(const CellLayout& layout, int group);
  template <int kWindows>
  void gather_groups(const std::byte* from, int64_t groups, std::byte* to) const;

  int group_ = 0;
  int windows_;
  int64_t cell_bytes_;
  int64_t group_step_;
  int64_t starts_[kMostWindows];  // Ascending.
  uint8_t picks_[kMostWindows][kWidth];
};

}  // namespace kw::KW_ISA
