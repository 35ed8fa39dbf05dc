#include "kernels/gemm/tile.h"

#include <algorithm>

#include "kernels/gemm/pairs.h"
#include "kernels/gemm/vectors.h"
#include "kernels/memory.h"

namespace kw::KW_ISA {
namespace {

// Stores only `last_lanes` of the last vector in each row, unless that is 0.
template <class Sum, bool kPairs, int kRows, int kVectors>
KW_INLINE void multiply_tile(const Band& band, const std::byte* a, const std::byte* b, std::byte* c,
                             int64_t last_lanes, const std::byte* fetched, int fetched_rows) {
  using V = Vec<Sum>;
  const int64_t a_step = band.a_step, b_step = band.b_step, c_step = band.c_step;
  if (band.adds) {
    std::byte* row = c;
    for (int i = 0; i < kRows; ++i) prefetch(take(row, c_step), sizeof(V), kVectors * sizeof(V));
  }

  V sums[kRows][kVectors] = {};
  const auto step = [&]() __attribute__((always_inline)) {
    V factors[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) factors[v] = load<V>(b + v * sizeof(V));
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      const V scale = splat<V>(load<Sum>(a + i * a_step));
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        if constexpr (kPairs) {
          sums[i][v] = add_pair_products(scale, factors[v], sums[i][v]);
        } else {
          sums[i][v] = fma(scale, factors[v], sums[i][v]);
        }
      }
    }
    a += sizeof(Sum);
    b += b_step;
  };

  constexpr int kStepsPerLine = kCacheLine / sizeof(Sum);
  int64_t left = band.depth;
  for (; fetched_rows > 0 && left >= kStepsPerLine; left -= kStepsPerLine) {
    const std::byte* row = take(fetched, kCacheLine);
    for (int i = 0; i < fetched_rows; ++i) prefetch<2>(take(row, a_step), 0, 1);
#pragma GCC unroll 2
    for (int p = 0; p < kStepsPerLine; ++p) step();
  }
#pragma GCC unroll 4
  for (; left > 0; --left) step();

  const auto write = [&](bool adds, int64_t lanes) __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      std::byte* target = take(c, c_step);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v, target += sizeof(V)) {
        if (v + 1 < kVectors || lanes == 0) {
          store(target, adds ? load<V>(target) + sums[i][v] : sums[i][v]);
        } else {
          store_few(target, adds ? load_few<V>(target, lanes) + sums[i][v] : sums[i][v], lanes);
        }
      }
    }
  };
  if (last_lanes != 0) return write(band.adds, last_lanes);
  if (band.adds) return write(true, 0);
  write(false, 0);
}

// Covers the rows from `row` on, with strips of nearly equal height: a low strip has too few sums
// to keep the multipliers busy.
template <class Sum, bool kPairs, int kVectors, int kRows = kMostStripRows>
[[gnu::noinline]] void multiply_strips(const Band& band, const PanelRun& run, int64_t row) {
  // Each strip left needs kRows - 1 rows, so the rows beyond those say how many can be higher.
  const int64_t left = band.rows - row;
  const int each_fetches = ceil_div(kMostStripRows, run.count);
  for (int64_t high = left - ceil_div(left, kRows) * (kRows - 1); high > 0; --high, row += kRows) {
    const std::byte *a = band.a + row * band.a_step, *b = band.b + run.first * band.panel_step;
    std::byte* c = band.c + row * band.c_step + run.c_offset;
    // The panels share the fetching of the next strip, so that memory has all their time for it.
    const std::byte* next = row + kRows < band.rows ? a + kRows * band.a_step : band.next_a;
    int unfetched = next && run.first == 0 ? kMostStripRows : 0;
    for (int64_t panels = run.count; panels > 0; --panels) {
      const int fetching = std::min(unfetched, each_fetches);
      multiply_tile<Sum, kPairs, kRows, kVectors>(band, a, b, c, panels == 1 ? run.last_lanes : 0,
                                                  take(next, fetching * band.a_step), fetching);
      unfetched -= fetching;
      b += band.panel_step;
      c += kVectors * kVectorBytes;
    }
  }
  if constexpr (kRows > 1) {
    if (row < band.rows) multiply_strips<Sum, kPairs, kVectors, kRows - 1>(band, run, row);
  }
}

// Does nothing with no vectors.
template <class Sum, bool kPairs, int kVectors = kMostPanelVectors>
KW_INLINE void multiply_run(const Band& band, const PanelRun& run, int64_t vectors) {
  if (vectors == kVectors) return multiply_strips<Sum, kPairs, kVectors>(band, run, 0);
  if constexpr (kVectors > 1) multiply_run<Sum, kPairs, kVectors - 1>(band, run, vectors);
}

}  // namespace

template <class Sum>
void Panels<Sum>::multiply(const Band& band) const {
  multiply_run<Sum, false>(band, whole_, vectors_);
  multiply_run<Sum, false>(band, last_, last_vectors_);
}

template <class Sum>
void Panels<Sum>::multiply_pairs([[maybe_unused]] const Band& band) const {
  if constexpr (kMayHavePairs && std::is_same_v<Sum, float>) {
    multiply_run<Sum, true>(band, whole_, vectors_);
    multiply_run<Sum, true>(band, last_, last_vectors_);
  }
}

template class Panels<float>;
template class Panels<double>;
template class Panels<uint32_t>;
template class Panels<uint64_t>;

}  // namespace kw::KW_ISA
