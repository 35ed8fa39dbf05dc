// The innermost loop of the general product: a tile of sums in registers, a few rows of `a` high
// and one panel of `b` wide.
#pragma once

#include <algorithm>

#include "kernels/gemm.h"
#include "kernels/gemm_vectors.h"
#include "kernels/memory.h"

namespace kw::KW_ISA {

// Some rows of `a` and `c`, and the panels of `b`, which are padded to whole vectors. All three
// hold the sum type.
struct Band {
  const std::byte* a;
  const std::byte* b;
  std::byte* c;
  int64_t a_step, b_step, c_step, panel_step;
  int64_t rows, depth;
  bool adds;  // To what an earlier block left in `c`.
};

// Stores only `last_lanes` of the last vector in each row, unless that is 0.
template <class Sum, int kRows, int kVectors>
KW_INLINE void multiply_tile(const Band& band, const std::byte* a, const std::byte* b, std::byte* c,
                             int64_t last_lanes, bool fetches_next_strip) {
  using V = Vec<Sum>;
  const int64_t a_step = band.a_step, b_step = band.b_step, c_step = band.c_step;
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) prefetch(c, i * c_step + sizeof(V), kVectors * sizeof(V));

  V sums[kRows][kVectors] = {};
  const auto step = [&]() __attribute__((always_inline)) {
    V factors[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) factors[v] = load<V>(b + v * sizeof(V));
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      const V scale = splat<V>(load<Sum>(a + i * a_step));
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[i][v] = fma(scale, factors[v], sums[i][v]);
    }
    a += sizeof(Sum);
    b += b_step;
  };

  constexpr int kStepsPerLine = kCacheLine / sizeof(Sum);
  int64_t left = band.depth;
  for (; fetches_next_strip && left >= kStepsPerLine; left -= kStepsPerLine) {
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) prefetch(a, (kRows + i) * a_step, 1);
#pragma GCC unroll 2
    for (int p = 0; p < kStepsPerLine; ++p) step();
  }
#pragma GCC unroll 4
  for (; left > 0; --left) step();

  const bool adds = band.adds;
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      std::byte* target = c + i * c_step + v * sizeof(V);
      if (v + 1 < kVectors || last_lanes == 0) {
        store(target, adds ? load<V>(target) + sums[i][v] : sums[i][v]);
      } else {
        store_few(target, adds ? load_few<V>(target, last_lanes) + sums[i][v] : sums[i][v],
                  last_lanes);
      }
    }
  }
}

// A run of panels of one width.
struct PanelRun {
  int64_t first, count;
  int64_t c_offset;
  int64_t last_lanes;
};

// Covers the rows from `row` on, with strips of nearly equal height: a low strip has too few sums
// to keep the multipliers busy.
template <class Sum, int kVectors, int kRows = kMostStripRows>
[[gnu::noinline]] void multiply_strips(const Band& band, const PanelRun& run, int64_t row) {
  // Each strip left needs kRows - 1 rows, so the rows beyond those say how many can be higher.
  const int64_t left = band.rows - row;
  for (int64_t high = left - ceil_div(left, kRows) * (kRows - 1); high > 0; --high, row += kRows) {
    for (int64_t i = 0; i < run.count; ++i) {
      const bool last = i + 1 == run.count;
      multiply_tile<Sum, kRows, kVectors>(
          band, band.a + row * band.a_step, band.b + (run.first + i) * band.panel_step,
          band.c + row * band.c_step + run.c_offset + i * kVectors * kVectorBytes,
          last ? run.last_lanes : 0, last && run.first == 0);
    }
  }
  if constexpr (kRows > 1) {
    if (row < band.rows) multiply_strips<Sum, kVectors, kRows - 1>(band, run, row);
  }
}

// Some columns, cut into panels of one width and perhaps a narrower last one.
template <class Sum>
class Panels {
 public:
  explicit Panels(int64_t columns) {
    const int64_t total = ceil_div(columns, kLanes<Sum>), last_lanes = columns % kLanes<Sum>;
    vectors_ = even_piece(total, kMostPanelVectors, 1);
    const int64_t whole = total / vectors_;
    last_vectors_ = total % vectors_;
    whole_ = {0, whole, 0, last_vectors_ == 0 ? last_lanes : 0};
    last_ = {whole, 1, whole * row_bytes(), last_lanes};
  }

  int64_t vectors() const { return vectors_; }
  int64_t row_bytes() const { return vectors_ * kVectorBytes; }

  void multiply(const Band& band) const {
    multiply(band, whole_, vectors_);
    if (last_vectors_ > 0) multiply(band, last_, last_vectors_);
  }

 private:
  template <int kVectors = kMostPanelVectors>
  static void multiply(const Band& band, const PanelRun& run, int64_t vectors) {
    if (vectors == kVectors) return multiply_strips<Sum, kVectors>(band, run, 0);
    if constexpr (kVectors > 1) multiply<kVectors - 1>(band, run, vectors);
  }

  int64_t vectors_, last_vectors_;
  PanelRun whole_, last_;
};

}  // namespace kw::KW_ISA
