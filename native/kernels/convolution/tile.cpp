#include "kernels/convolution/tile.h"

#include <array>

#include "kernels/memory.h"

namespace kw::KW_ISA {
namespace {

using V = Vec<float>;
constexpr int kWidth = kLanes<float>;
// A tile of narrower vectors lies inside one panel.
constexpr bool kSpansPanels = kWidth == Convolution::kPanel;

// What a strip fetches of the next block, from each panel.
struct Ahead {
  const std::byte* first;
  int64_t step, panel_bytes;
};

template <int kRows, int kVectors>
struct Tile {
  KW_INLINE Tile(const Block& block, int64_t row)
      : block(block),
        inputs(block.inputs + row),
        out(block.out.at(row, 0)),
        vector_step(kSpansPanels ? block.panel_bytes : sizeof(V)),
        last_lanes(block.out.columns - (kVectors - 1) * kWidth) {
    for (int i = 0; i < kRows; ++i) {
      const std::byte* results = out + i * block.out.row_step;
      prefetch(results, 0, kVectors * sizeof(V));
      if (block.finish.to_addend)
        prefetch(block.finish.addend_of(results), 0, kVectors * sizeof(V));
    }
  }

  KW_INLINE void load_factors(const std::byte* weight, V (&factors)[kVectors]) const {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) factors[v] = load<V>(weight + v * vector_step);
  }

  template <bool kFetches>
  KW_INLINE void add_products(Ahead ahead) {
    const std::byte* weight = block.weight;
    const int64_t first = block.first_channel * sizeof(float);
    const int64_t end = first + block.channels * sizeof(float);
    for (int64_t tap = 0; tap < block.taps; ++tap, inputs += block.tap_step) {
      const std::byte* pixels[kRows];
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) pixels[i] = inputs[i];
      for (int64_t at = first; at < end; at += sizeof(float), weight += kPanelStep) {
        V factors[kVectors];
        load_factors(weight, factors);
        if constexpr (kFetches) {
          const std::byte* wanted = take(ahead.first, ahead.step);
#pragma GCC unroll 4
          for (int v = 0; v < (kSpansPanels ? kVectors : 1); ++v) {
            prefetch<2>(wanted, v * ahead.panel_bytes, 1);
          }
        }
#pragma GCC unroll 8
        for (int i = 0; i < kRows; ++i) {
          const V scale = splat<V>(load<float>(pixels[i] + at));
#pragma GCC unroll 4
          for (int v = 0; v < kVectors; ++v) sums[i][v] = fma(scale, factors[v], sums[i][v]);
        }
      }
    }
  }

  KW_INLINE void add_depthwise(int64_t lanes) {
    for (int64_t tap = 0; tap < block.taps; ++tap, inputs += block.tap_step) {
      V factors[kVectors];
      load_factors(block.weight + tap * kPanelStep, factors);
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) {
        const std::byte* pixel = inputs[i] + block.first_channel * sizeof(float);
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) {
          const V values =
              load_lanes<V, float>(pixel + v * sizeof(V), v + 1 < kVectors ? kWidth : lanes);
          sums[i][v] = fma(values, factors[v], sums[i][v]);
        }
      }
    }
  }

  KW_INLINE void write(int64_t lanes) {
    const Finish finish = block.finish;
    const int64_t row_step = block.out.row_step;
    const bool adds = block.adds;
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      std::byte* results = take(out, row_step);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v, results += sizeof(V)) {
        const int64_t count = v + 1 < kVectors ? kWidth : lanes;
        if (adds) sums[i][v] += load_lanes<V, float>(results, count);
        finish.store(results, sums[i][v], v * kWidth, count);
      }
    }
  }

  const Block& block;
  const std::byte* const* inputs;
  std::byte* out;
  const int64_t vector_step, last_lanes;
  V sums[kRows][kVectors] = {};
};

template <bool kDepthwise, int kRows, int kVectors>
void run_tile(const Block& block, int64_t row, const Ahead& ahead) {
  Tile<kRows, kVectors> tile(block, row);
  if constexpr (kDepthwise) {
    tile.last_lanes == kWidth ? tile.add_depthwise(kWidth) : tile.add_depthwise(tile.last_lanes);
  } else {
    ahead.first ? tile.template add_products<true>(ahead)
                : tile.template add_products<false>(ahead);
  }
  tile.write(tile.last_lanes);
}

using RunTile = void (*)(const Block&, int64_t, const Ahead&);

template <bool kDepthwise>
RunTile tile_of(int64_t rows, int64_t vectors) {
  static constexpr auto kAll = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array<RunTile, sizeof...(I)>{
        run_tile<kDepthwise, I % kMostStripRows + 1, I / kMostStripRows + 1>...};
  }(std::make_integer_sequence<int, kMostStripRows * kMostPanelVectors>());
  return kAll[(vectors - 1) * kMostStripRows + rows - 1];
}

// The strips are of nearly equal height: a low one has too few sums to keep the multipliers busy.
template <bool kDepthwise>
void run_strips(const Block& block) {
  const int64_t strips = ceil_div(block.out.rows, kMostStripRows);
  const int64_t low = block.out.rows / strips, high_strips = block.out.rows % strips;
  const int64_t vectors = ceil_div(block.out.columns, kWidth);
  const int64_t step = ceil_div(kPanelStep, strips), share = step * block.taps * block.channels;
  for (int64_t s = 0, row = 0; s < strips; ++s) {
    const int64_t rows = low + (s < high_strips);
    const bool fetches = block.next_weight && s * step < kPanelStep;
    const Ahead ahead = {fetches ? block.next_weight + s * share : nullptr, step,
                         block.next_panel_bytes};
    tile_of<kDepthwise>(rows, vectors)(block, row, ahead);
    row += rows;
  }
}

}  // namespace

void multiply(const Block& block) { run_strips<false>(block); }

void multiply_depthwise(const Block& block) { run_strips<true>(block); }

}  // namespace kw::KW_ISA
