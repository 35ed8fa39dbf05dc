// The general product. A block of `b` is packed into panels and stays in the L2 cache, while strips
// of a few rows of `a` pass it one by one, each staying in L1. A tile of sums lives in registers.
//
// Threads share no packed block, so they never wait for each other. Whatever already lies as the
// tile wants it is used in place.
#include <algorithm>
#include <cstdlib>

#include "kernels/gemm.h"
#include "kernels/gemm_pairs.h"
#include "kernels/gemm_tile.h"

namespace kw::KW_ISA {
namespace {

// Rows are packed and unpacked a band at a time: whole strips, and whole cache lines if transposed.
constexpr int64_t kBandRows = 48;
constexpr int64_t kBlockDepth = 384;
constexpr int64_t kPackedBytes = 288 << 10;  // A little over half of a small L2 cache.
// Enough rows to make packing `b` cheap, few enough that tasks stay short.
constexpr int64_t kMaxRows = 11 * kBandRows;
// A block that spans no more than this is as good as packed.
constexpr int64_t kInPlaceBytes = 16 << 10;

// Where a task keeps what it packs. An odd number of lines in a row spreads rows over cache sets.
struct Layout {
  Layout(int64_t rows, int64_t depth, int64_t columns, int64_t sum_size, bool stages_c) {
    const int64_t block_depth = std::min(depth, kBlockDepth), band = std::min(rows, kBandRows);
    a_step = round_up(block_depth * sum_size, kCacheLine) | kCacheLine;
    c_step = round_up(columns * sum_size, kCacheLine) | kCacheLine;
    // The last panel takes as much room as the others.
    a = block_depth * round_up(columns * sum_size + kMostPanelVectors * kVectorBytes, kCacheLine);
    c = a + band * a_step;
    bytes = c + (!stages_c ? 0 : depth > kBlockDepth ? rows : band) * c_step;
  }

  int64_t a, c;  // Offsets. The panels of `b` come first.
  int64_t a_step, c_step, bytes;
};

template <class Sum, bool kPairs = false>
void multiply_blocked(const Context& context, const Part& part, std::byte* scratch) {
  const Factor &left = part.types->a, &right = part.types->b;
  const Product& shape = part.first;
  const int64_t rows = shape.rows(), depth = shape.depth(), columns = shape.columns();
  const int64_t block_depth = even_piece(depth, kBlockDepth, kCacheLine / sizeof(Sum));
  const bool packs_a = kPairs ? !has_rows_of_pairs(left, shape.a) : !left.has_rows_of_sums(shape.a);
  const bool packs_b = !right.has_rows_of_sums(shape.b) || columns % kLanes<Sum> != 0 ||
                       std::min(depth, block_depth) * std::abs(shape.b.row_step) > kInPlaceBytes;
  const bool stages_c = !part.output->has_rows_of_sums(shape.c);
  const Layout layout(rows, depth, columns, sizeof(Sum), stages_c);
  const Panels<Sum> panels(stages_c ? round_up(columns, kLanes<Sum>) : columns);

  for (int64_t i = 0; i < part.count; ++i) {
    const Product product = part[i];
    for (int64_t done = 0; done < depth; done += block_depth) {
      if (done > 0) context.throw_if_stopped();
      const Matrix b = product.b.row_range(done, block_depth);
      if (packs_b) right.pack_panels(b, panels.vectors(), scratch);
      if (kPairs) pair_panels(scratch, b.rows, columns, panels.row_bytes());
      for (int64_t row = 0; row < rows; row += kBandRows) {
        const Matrix a = product.a.row_range(row, kBandRows).column_range(done, block_depth);
        const Matrix c = product.c.row_range(row, kBandRows);
        // Sums that later blocks add to must all be kept. Otherwise one band's room will do.
        std::byte* staged = scratch + layout.c + (depth > kBlockDepth ? row * layout.c_step : 0);
        if (packs_a) left.pack(a, scratch + layout.a, layout.a_step);
        if (packs_a && kPairs) pair_rows(scratch + layout.a, a.rows, a.columns, layout.a_step);
        const Band band = {.a = packs_a ? scratch + layout.a : a.data,
                           .b = packs_b ? scratch : b.data,
                           .c = stages_c ? staged : c.data,
                           .a_step = packs_a ? layout.a_step : a.row_step,
                           .b_step = packs_b ? panels.row_bytes() : b.row_step,
                           .c_step = stages_c ? layout.c_step : c.row_step,
                           .panel_step = panels.row_bytes() * (packs_b ? b.rows : 1),
                           .rows = a.rows,
                           .depth = kPairs ? ceil_div(b.rows, 2) : b.rows,
                           .adds = done > 0};
        kPairs ? panels.multiply_pairs(band) : panels.multiply(band);
        if (stages_c && done + b.rows == depth) part.output->unpack(staged, layout.c_step, c);
      }
    }
  }
}

}  // namespace

Method blocked_method(const Types& types, const Product& product) {
  const Packing& packing = packing_of(types.c);
  const int64_t panel_columns = kPanelRowBytes / packing.sum_size;
  // A shallow block may be wider, up to a point: a band of `c` must fit in the cache as well.
  const int64_t depth = std::clamp<int64_t>(product.depth(), 64, kBlockDepth);
  const int64_t max_columns = kPackedBytes / (depth * kPanelRowBytes) * panel_columns;
  const Layout layout(std::min(product.rows(), kMaxRows), product.depth(),
                      std::min(product.columns(), max_columns), packing.sum_size,
                      !packing.has_rows_of_sums(product.c));
  const auto singly = visit_factor(types.c, []<class T>() { return &multiply_blocked<SumOf<T>>; });
  return {.multiply = multiplies_pairs(types) ? &multiply_blocked<float, true> : singly,
          .scratch_bytes = layout.bytes,
          .max_rows = kMaxRows,
          .max_columns = max_columns,
          .row_grain = kBandRows / 2,
          .column_grain = panel_columns};
}

}  // namespace kw::KW_ISA
