#include "kernels/convolution/tile.h"

#include <array>

#include "kernels/memory.h"

namespace kw::KW_ISA {
namespace {

using V = Vec<float>;
constexpr int kWidth = kLanes<float>;
// A tile of narrower vectors lies inside one panel.
constexpr bool kSpansPanels = kWidth == Convolution::kPanel;

// What a strip fetches of the next block: `step` bytes with each step of the depth.
struct Ahead {
  const std::byte* next;
  int64_t step;
};

template <int kRows, int kVectors>
using Sums = V[kRows][kVectors];

template <int kVectors>
KW_INLINE void load_factors(const std::byte* weight, int64_t panel_bytes, V (&factors)[kVectors]) {
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) {
    factors[v] = load<V>(weight + v * (kSpansPanels ? panel_bytes : sizeof(V)));
  }
}

// It fetches from `kPanels` panels of the next block.
template <int kPanels, int kRows, int kVectors>
KW_INLINE void add_products(Sums<kRows, kVectors>& sums, const Block& block, int64_t row,
                            Ahead ahead) {
  const std::byte* weight = block.weight;
  const int64_t panel_bytes = block.panel_bytes, next_panel_bytes = block.next_panel_bytes;
  for (int64_t tap = 0; tap < block.taps; ++tap) {
    const int64_t end = (block.first_channel + block.channels) * sizeof(float);
    const std::byte* ends[kRows];
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      ends[i] = block.inputs[tap * block.tap_step + row + i] + end;
      asm("" : "+r"(ends[i]));  // Or GCC steps each pointer, where one index will do.
    }
    for (int64_t at = -block.channels * sizeof(float); at != 0; at += sizeof(float)) {
      V factors[kVectors];
      load_factors(weight, panel_bytes, factors);
      weight += kPanelStep;
#pragma GCC unroll 4
      for (int p = 0; p < kPanels; ++p) prefetch<2>(ahead.next, p * next_panel_bytes, 1);
      if constexpr (kPanels > 0) ahead.next += ahead.step;
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) {
        const V scale = splat<V>(load<float>(ends[i] + at));
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) sums[i][v] = fma(scale, factors[v], sums[i][v]);
      }
    }
  }
}

// A run of strips of one height.
struct Strips {
  int64_t first, count, row;
  int64_t all;  // In the block.
};

template <int kRows, int kVectors>
void run_strips(const Block& block, const Strips& strips) {
  constexpr int kPanels = kSpansPanels ? kVectors : 1;
  const int64_t row_step = block.out.row_step, lanes = block.out.columns - (kVectors - 1) * kWidth;
  const Finish finish = block.finish;
  // With enough strips each fetches its share of one panel, and otherwise of them all.
  const int64_t shares = strips.all >= kPanels ? strips.all / kPanels : strips.all;
  const int64_t step = block.next_weight ? ceil_div(kPanelStep, int(shares)) : 0;
  const int64_t share = step * block.taps * block.channels;

  for (int64_t s = strips.first, row = strips.row; s < strips.first + strips.count;
       ++s, row += kRows) {
    std::byte* const out = block.out.at(row, 0);
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) prefetch(out, i * row_step, kVectors * sizeof(V));
    if (finish.to_addend) {
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i)
        prefetch(finish.addend_of(out), i * row_step, kVectors * sizeof(V));
    }
    Sums<kRows, kVectors> sums = {};
    if (!block.next_weight) {
      add_products<0>(sums, block, row, {});
    } else if (strips.all < kPanels) {
      add_products<kPanels>(sums, block, row, {block.next_weight + s * share, step});
    } else {
      const int64_t offset = s % kPanels * block.next_panel_bytes + s / kPanels * share;
      add_products<1>(sums, block, row,
                      {block.next_weight + offset, s / kPanels < shares ? step : 0});
    }
    const auto write = [&](int64_t lanes) __attribute__((always_inline)) {
      if (block.adds) add_rows(sums, out, row_step, lanes);
      finish.store(sums, out, row_step, lanes);
    };
    lanes == kWidth ? write(kWidth) : write(lanes);
  }
}

}  // namespace

// The strips are of nearly equal height: a low one has too few sums to keep the multipliers busy.
void multiply(const Block& block) {
  static constexpr auto kAll = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{run_strips<I % kMostStripRows + 1, I / kMostStripRows + 1>...};
  }(std::make_integer_sequence<int, kMostStripRows * kMostPanelVectors>());
  const auto* by_height = kAll.data() + (ceil_div(block.out.columns, kWidth) - 1) * kMostStripRows;
  const int rows = block.out.rows, all = ceil_div(rows, kMostStripRows);
  const int low = rows / all, high = rows % all;
  if (high > 0) by_height[low](block, {0, high, 0, all});
  by_height[low - 1](block, {high, all - high, high * (low + 1), all});
}

}  // namespace kw::KW_ISA
