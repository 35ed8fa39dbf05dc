// Rows of floats times the transpose of a quantized weight.
//
// A group's dot product is exact, and each output adds its groups in order. So a result depends
// neither on the other rows nor on the threads.
#include "kernels/gemm/finish.h"
#include "kernels/half.h"
#include "kernels/kernels.h"
#include "kernels/memory.h"
#include "kernels/quantized/dots.h"
#include "kernels/quantized/rounding.h"
#include "kernels/split.h"

namespace kw::KW_ISA {
namespace {

constexpr int64_t kPanel = QuantizedWeight::kPanel, kGroup = QuantizedWeight::kGroup;
constexpr int64_t kStepBytes = 4 * kPanel, kScaleBytes = 2 * kPanel;
// A task's rounded rows stay in the second-level cache, and so do its outputs until the epilogue.
constexpr int64_t kTaskRowBytes = 192 << 10, kTaskOutputBytes = 128 << 10;
// With fewer rows a task waits for the weight to arrive. The upper limits keep it short.
constexpr int64_t kFewestTaskRows = 48, kMostTaskRows = 256, kMostTaskWeights = 1 << 20;
constexpr int64_t kTasksPerWorker = 4;
// Of one element, in the unit of `workers_for`.
constexpr double kProductCost = 1.0 / 16, kRoundingCost = 16;

// Cache lines that later tiles will read. A tile fetches so many with each group.
struct Ahead {
  int64_t offset;  // From the weight's first code.
  int64_t lines;
};

// The columns of `out` start at this row of the weight. It has no more than the tile's.
template <class Dot, int kBits, int kRows>
void multiply_tile(const std::byte* strip, const QuantizedWeight& weight, int64_t column,
                   const Matrix& out, const Finish& finish, Ahead ahead) {
  const auto* rounded = reinterpret_cast<const RoundedGroup<typename Dot::Code>*>(strip);
  using Ints = typename Dot::Ints;
  constexpr int kWidth = kLanesOf<Ints>, kVectors = Dot::kVectors;
  constexpr int64_t kGroupBytes = kBits * kStepBytes;
  using Floats = Vec<float, kWidth>;

  const std::byte *codes[kVectors], *scales[kVectors];
  for (int v = 0; v < kVectors; ++v) {
    const int64_t first = column + (v * kWidth < out.columns ? v * kWidth : 0);
    const int64_t groups_before = first / kPanel * weight.groups;
    codes[v] = weight.codes + groups_before * kGroupBytes + first % kPanel * 4;
    scales[v] = weight.scales + groups_before * kScaleBytes + first % kPanel * 2;
  }
  const int64_t tile_scale_bytes = kVectors * kWidth / kPanel * weight.groups * kScaleBytes;

  Floats sums[kRows][kVectors] = {};
  for (int64_t g = 0; g < weight.groups; ++g, rounded += Dot::kRows) {
    prefetch<2>(weight.codes, ahead.offset + g * ahead.lines * kCacheLine,
                ahead.lines * kCacheLine);
    Ints dots[kRows][kVectors];
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kVectors; ++i) {
      dots[i / kVectors][i % kVectors] = Dot::begin(rounded[i / kVectors].correction);
    }
#pragma GCC unroll 8
    for (int step = 0; step < kGroup / 4; ++step) {
      Ints lanes[kVectors];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        lanes[v] = load<Ints>(codes[v] + step * kBits / 8 * kStepBytes);
        if constexpr (kBits == 4) lanes[v] = lanes[v] >> (step % 2 * 4) & 0x0f0f0f0f;
      }
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
        const auto* four = rounded[r].codes + 4 * step;
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) dots[r][v] = Dot::add(dots[r][v], lanes[v], four);
      }
    }
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      if (v * kWidth % kPanel == 0) prefetch<2>(scales[v], tile_scale_bytes, 1);
      const Floats scale = load_as<Floats, BFloat16>(scales[v]);
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
        const Floats dot = convert<float>(Dot::end(dots[r][v], rounded[r].correction));
        sums[r][v] = fma(dot * scale, splat<Floats>(rounded[r].scale), sums[r][v]);
      }
      codes[v] += kGroupBytes, scales[v] += kScaleBytes;
    }
  }

  if (out.columns == kVectors * kWidth) {
    return finish.from_column(column).store(sums, out.data, out.row_step, kWidth);
  }
#pragma GCC unroll 32
  for (int i = 0; i < kRows * kVectors; ++i) {
    const int r = i / kVectors, first = i % kVectors * kWidth;
    if (first >= out.columns) continue;
    finish.from_column(column + first)
        .store(sums[r][i % kVectors], out.at(r, first),
               std::min<int64_t>(kWidth, out.columns - first));
  }
}

struct Tiles {
  int64_t rows, columns, rounded_group_bytes;
  decltype(&round_row<int8_t>) round;
  // By their number of rows, less one.
  void (*multiply[8])(const std::byte*, const QuantizedWeight&, int64_t, const Matrix&,
                      const Finish&, Ahead);
};

template <class Dot, int kBits>
constexpr Tiles kTiles = []<int... kRow>(std::integer_sequence<int, kRow...>) {
  using Code = typename Dot::Code;
  return Tiles{Dot::kRows,
               Dot::kVectors * kLanesOf<typename Dot::Ints>,
               sizeof(RoundedGroup<Code>),
               round_row<Code>,
               {multiply_tile<Dot, kBits, kRow + 1>...}};
}(std::make_integer_sequence<int, Dot::kRows>());

template <int kBits>
const Tiles& tiles_for() {
  return has_dot_instruction() ? kTiles<InstructionDot<kBits>, kBits>
                               : kTiles<BasicDot<kBits>, kBits>;
}

// The tiles in one column share its part of the weight, and each fetches some of the next part.
void multiply_block(const Tiles& tiles, const std::byte* strips, const QuantizedWeight& weight,
                    int64_t left, const Matrix& block, const Finish& finish) {
  const int64_t row_bytes = weight.groups * tiles.rounded_group_bytes;
  const int64_t lines = tiles.columns / kPanel * weight.bits;  // In one group of a tile.
  const int64_t share = ceil_div(lines, ceil_div(block.rows, tiles.rows));
  for (int64_t j = 0; j < block.columns; j += tiles.columns) {
    const int64_t lines_before = ((left + j) / tiles.columns + 1) * lines;
    for (int64_t i = 0, fetched = 0; i < block.rows; i += tiles.rows) {
      const Ahead ahead = {(lines_before + fetched) * weight.groups * kCacheLine,
                           std::min(share, lines - fetched)};
      const Matrix tile = block.row_range(i, tiles.rows).column_range(j, tiles.columns);
      tiles.multiply[tile.rows - 1](strips + i * row_bytes, weight, left + j, tile, finish, ahead);
      fetched += ahead.lines;
    }
  }
}

// In strips of a tile's rows. A strip has their first groups, then their second ones, and so on.
void round_rows(const Context& context, const Tiles& tiles, const View& a,
                const QuantizedWeight& weight, std::byte* strips) {
  const int64_t depth = a.shape[a.rank - 1], rows = a.size(0, a.rank - 1);
  const int64_t row_bytes = weight.groups * tiles.rounded_group_bytes;
  Split(context, rows, kRoundingCost * depth, tiles.rows).run([&](int64_t begin, int64_t end, int) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t place = row % tiles.rows;
      std::byte* first = strips + (row - place) * row_bytes + place * tiles.rounded_group_bytes;
      tiles.round(a.at(row, a.rank - 1), depth, 1 << (weight.bits - 1), first, tiles.rows);
    }
  });
}

}  // namespace

void quantized_gemm(const Context& context, const View& a, const QuantizedWeight& weight,
                    const View& dst, const Expression* then) {
  const Tiles& tiles = weight.bits == 8 ? tiles_for<8>() : tiles_for<4>();
  const int64_t depth = a.shape[a.rank - 1], n = dst.shape[dst.rank - 1], m = dst.size() / n;
  const Finisher finisher(then, dst);
  const Matrix& c = finisher.result();

  const int64_t row_bytes = weight.groups * tiles.rounded_group_bytes;
  const Buffer strips = context.scratch(round_up(m, tiles.rows) * row_bytes);
  round_rows(context, tiles, a, weight, strips.data());

  const int workers = workers_for(context, double(n) * depth * (1 + m * kProductCost));
  // With enough rows each thread keeps to its own, as it does in the steps before and after.
  const int64_t most_rows = std::max(
      std::min({kTaskRowBytes / row_bytes, ceil_div(m, workers), kMostTaskRows}), kFewestTaskRows);
  const int64_t rows = even_piece(m, round_up(most_rows, tiles.rows), tiles.rows);
  const int64_t down = ceil_div(m, rows);
  const int64_t most_columns =
      std::min({kTaskOutputBytes / (rows * c.column_step),
                ceil_div(n * down, workers == 1 ? 1 : kTasksPerWorker * workers),
                ceil_div(kMostTaskWeights, depth)});
  const int64_t columns = even_piece(n, round_up(most_columns, tiles.columns), tiles.columns);
  const int64_t across = ceil_div(n, columns);

  context.parallel_for(down * across, workers, [&](int64_t task, int) {
    const int64_t top = task / across * rows, left = task % across * columns;
    const Matrix block = c.row_range(top, rows).column_range(left, columns);
    multiply_block(tiles, strips.data() + top * row_bytes, weight, left, block,
                   finisher.in_registers());
    finisher.complete(block);
  });
}

}  // namespace kw::KW_ISA
