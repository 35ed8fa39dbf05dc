// The general product. A block of `b` is packed into panels and stays in the L2 cache, while strips
// of a few rows of `a` pass it one by one, each staying in L1. A tile of sums lives in registers.
//
// Threads share no packed block, so they never wait for each other. Whatever already lies as the
// tile wants it is used in place.
#include <algorithm>
#include <array>

#include "kernels/gemm.h"
#include "kernels/gemm_vectors.h"

namespace kw::KW_ISA {
namespace {

// Six rows of a panel take three quarters of the registers, and leave room for the factors.
constexpr int kStripRows = 6;
// Rows are packed and unpacked a band at a time: whole strips, and whole cache lines if transposed.
constexpr int64_t kBandRows = 48;
constexpr int64_t kBlockDepth = 256;
constexpr int64_t kBlockBytes = 256 << 10;  // Half of a small L2 cache.
// Enough rows to make packing `b` cheap, few enough that tasks stay short.
constexpr int64_t kMaxRows = 11 * kBandRows;
// A block that spans no more than this is as good as packed.
constexpr int64_t kInPlaceBytes = 16 << 10;

// The rows of `a` and `c` hold sums. `b` is cut into panels, and is padded to whole vectors.
struct Block {
  const std::byte* a;
  const std::byte* b;
  std::byte* c;
  int64_t a_step, b_step, c_step, panel_step;
  int64_t depth, columns;
  bool adds;  // To what an earlier block left in `c`.
};

// Asks for the bytes of `a` that lie `ahead` of those it reads.
template <class Sum, int kRows, int kVectors>
KW_INLINE void multiply_tile(const Block& block, const std::byte* a, const std::byte* b,
                             std::byte* c, int64_t last_lanes, int64_t ahead) {
  using V = Vec<Sum>;
  const int64_t a_step = block.a_step, b_step = block.b_step, c_step = block.c_step;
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
  int64_t left = block.depth;
  for (; left >= kStepsPerLine; left -= kStepsPerLine) {
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) prefetch_at(a, i * a_step + ahead);
#pragma GCC unroll 2
    for (int p = 0; p < kStepsPerLine; ++p) step();
  }
#pragma GCC unroll 1
  for (; left > 0; --left) step();

  const bool adds = block.adds;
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

// The last panel of a strip, with as few vectors as cover its columns.
template <class Sum, int kRows, int kVectors = kPanelVectors>
KW_INLINE void multiply_last_tile(const Block& block, const std::byte* a, const std::byte* b,
                                  std::byte* c, int64_t columns, int64_t ahead) {
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * kLanes<Sum>) {
      return multiply_last_tile<Sum, kRows, kVectors - 1>(block, a, b, c, columns, ahead);
    }
  }
  multiply_tile<Sum, kRows, kVectors>(block, a, b, c, columns % kLanes<Sum>, ahead);
}

template <class Sum, int kRows>
[[gnu::noinline]] void multiply_strips(const Block& block, int64_t first_row, int64_t last_row) {
  constexpr int64_t kPanelColumns = kPanelBytes / sizeof(Sum);
  for (int64_t row = first_row; row < last_row; row += kRows) {
    const std::byte* a = block.a + row * block.a_step;
    std::byte* c = block.c + row * block.c_step;
    for (int64_t panel = 0; panel * kPanelColumns < block.columns; ++panel) {
      const int64_t left = block.columns - panel * kPanelColumns;
      const int64_t ahead = left > kPanelColumns ? 0 : kRows * block.a_step;
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) prefetch_at(c, i * block.c_step + (panel + 1) * kPanelBytes);
      multiply_last_tile<Sum, kRows>(block, a, block.b + panel * block.panel_step,
                                     c + panel * kPanelBytes, std::min(left, kPanelColumns), ahead);
    }
  }
}

template <class Sum>
void multiply_rows(const Block& block, int64_t rows) {
  static constexpr std::array kByHeight = {
      multiply_strips<Sum, 1>, multiply_strips<Sum, 2>, multiply_strips<Sum, 3>,
      multiply_strips<Sum, 4>, multiply_strips<Sum, 5>, multiply_strips<Sum, kStripRows>};
  // Strips of nearly equal height: a low one has too few sums to keep the multipliers busy.
  const int64_t strips = ceil_div(rows, kStripRows);
  const int64_t height = uint32_t(rows + strips - 1) / uint32_t(strips);
  const int64_t high_rows = height * (rows - strips * (height - 1));
  kByHeight[height - 1](block, 0, high_rows);
  if (high_rows < rows) kByHeight[height - 2](block, high_rows, rows);
}

// Where a task keeps what it packs. The extra line in a row keeps rows out of one cache set.
struct Scratch {
  Scratch(int64_t rows, int64_t depth, int64_t columns, int64_t sum_size, bool stages_c) {
    const int64_t block_depth = std::min(depth, kBlockDepth), band = std::min(rows, kBandRows);
    const int64_t row_bytes = round_up(columns * sum_size, std::max(kPanelBytes, kCacheLine));
    a_step = round_up(block_depth * sum_size, kCacheLine) | kCacheLine;
    c_step = row_bytes | kCacheLine;
    a = block_depth * row_bytes;
    c = a + band * a_step;
    bytes = c + (!stages_c ? 0 : depth > kBlockDepth ? rows : band) * c_step;
  }

  int64_t a, c;  // Offsets. The panels of `b` come first.
  int64_t a_step, c_step, bytes;
};

template <class Sum>
void multiply_blocked(const Context& context, const Part& part, std::byte* scratch) {
  const Product& shape = part.first;
  const int64_t rows = shape.rows(), depth = shape.depth(), columns = shape.columns();
  const int64_t block_depth = even_piece(depth, kBlockDepth, kCacheLine / sizeof(Sum));
  const bool packs_a = !part.input->has_rows_of_sums(shape.a);
  const bool packs_b = !part.input->has_rows_of_sums(shape.b) || columns % kLanes<Sum> != 0 ||
                       std::min(depth, block_depth) * std::abs(shape.b.row_step) > kInPlaceBytes;
  const bool stages_c = !part.output->has_rows_of_sums(shape.c);
  const Scratch place(rows, depth, columns, sizeof(Sum), stages_c);
  const int64_t band_rows = packs_a || stages_c ? kBandRows : rows;

  for (int64_t i = 0; i < part.count; ++i) {
    const Product product = part[i];
    for (int64_t done = 0; done < depth; done += block_depth) {
      if (done > 0) context.throw_if_stopped();
      const Matrix b = product.b.row_range(done, block_depth);
      if (packs_b) part.input->pack_panels(b, scratch);
      for (int64_t row = 0; row < rows; row += band_rows) {
        const Matrix a = product.a.row_range(row, band_rows).column_range(done, block_depth);
        const Matrix c = product.c.row_range(row, band_rows);
        // Sums that later blocks add to must all be kept. Otherwise one band's room will do.
        std::byte* staged = scratch + place.c + (depth > kBlockDepth ? row * place.c_step : 0);
        if (packs_a) part.input->pack(a, scratch + place.a, place.a_step);
        multiply_rows<Sum>({.a = packs_a ? scratch + place.a : a.data,
                            .b = packs_b ? scratch : b.data,
                            .c = stages_c ? staged : c.data,
                            .a_step = packs_a ? place.a_step : a.row_step,
                            .b_step = packs_b ? kPanelBytes : b.row_step,
                            .c_step = stages_c ? place.c_step : c.row_step,
                            .panel_step = packs_b ? b.rows * kPanelBytes : kPanelBytes,
                            .depth = b.rows,
                            .columns = stages_c ? round_up(columns, kLanes<Sum>) : columns,
                            .adds = done > 0},
                           a.rows);
        if (stages_c && done + b.rows == depth) part.output->unpack(staged, place.c_step, c);
      }
    }
  }
}

}  // namespace

Method blocked_method(DType dtype, const Product& product) {
  const Packing& packing = packing_of(dtype);
  const int64_t panel_columns = kPanelBytes / packing.sum_size;
  // A shallow block may be wider, up to a point: a band of `c` must fit in the cache as well.
  const int64_t depth = std::clamp(product.depth(), kBlockDepth / 4, kBlockDepth);
  const int64_t max_columns = kBlockBytes / (depth * kPanelBytes) * panel_columns;
  const Scratch place(std::min(product.rows(), kMaxRows), product.depth(),
                      std::min(product.columns(), max_columns), packing.sum_size,
                      !packing.has_rows_of_sums(product.c));
  return {.multiply = visit_factor(dtype, []<class T>() { return multiply_blocked<SumOf<T>>; }),
          .scratch_bytes = place.bytes,
          .max_rows = kMaxRows,
          .max_columns = max_columns,
          .row_grain = kBandRows / 2,
          .column_grain = panel_columns};
}

}  // namespace kw::KW_ISA
