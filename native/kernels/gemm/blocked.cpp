// The general product. A block of `b` is packed into panels and stays in the L2 cache, while strips
// of a few rows of `a` pass it one by one, each staying in L1. A tile of sums lives in registers.
//
// Whatever already lies as the tile wants it is used in place. So a layer's weights, as `a`, are
// read once and never packed.
#include <algorithm>
#include <cstdlib>

#include "kernels/gemm/gemm.h"
#include "kernels/gemm/pairs.h"
#include "kernels/gemm/tile.h"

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
    a = block_depth * packed_row_bytes(columns, sum_size);
    c = a + band * a_step;
    bytes = c + (!stages_c ? 0 : depth > kBlockDepth ? rows : band) * c_step;
  }

  int64_t a, c;  // Offsets. The panels of `b` come first.
  int64_t a_step, c_step, bytes;
};

// Where the band after this one starts. After the last comes, most likely, the next task's first.
const std::byte* next_rows(const Matrix& a, int64_t row, int64_t done, int64_t block_depth) {
  if (row + kBandRows < a.rows) return a.at(row + kBandRows, done);
  return done + block_depth < a.columns ? a.at(0, done + block_depth) : a.at(a.rows, 0);
}

template <class Sum>
int64_t block_depth_of(const Part& part) {
  return even_piece(part.first.depth(), kBlockDepth, kCacheLine / sizeof(Sum));
}

template <class Sum>
Panels<Sum> panels_of(const Part& part) {
  const bool stages_c = !part.output->has_rows_of_sums(part.first.c);
  return Panels<Sum>(round_up(part.first.columns(), stages_c ? kLanes<Sum> : 1));
}

template <class Sum, bool kPairs>
void pack_block(const Factor& factor, const Matrix& b, const Panels<Sum>& panels, std::byte* to) {
  factor.pack_panels(b, panels.vectors(), to);
  if (kPairs) pair_panels(to, b.rows, b.columns, panels.row_bytes());
}

// Block after block, each with its panels in a row. A share is a run of those panels.
template <class Sum, bool kPairs = false>
void pack_whole(const Part& part, int share, int shares, std::byte* packed) {
  const Matrix& whole = part.first.b;
  const Panels<Sum> panels = panels_of<Sum>(part);
  const int64_t depth = block_depth_of<Sum>(part), width = panels.row_bytes() / sizeof(Sum);
  const int64_t across = ceil_div(whole.columns, width), all = across * ceil_div(whole.rows, depth);
  for (int64_t at = all * share / shares, end = all * (share + 1) / shares; at < end;) {
    const int64_t done = at / across * depth, first = at % across;
    const int64_t count = std::min(across - first, end - at);
    const Matrix b = whole.row_range(done, depth).column_range(first * width, count * width);
    std::byte* block = packed + done * packed_row_bytes(whole.columns, sizeof(Sum));
    pack_block<Sum, kPairs>(part.types->b, b, panels, block + first * b.rows * panels.row_bytes());
    at += count;
  }
}

template <class Sum, bool kPairs = false>
void multiply_blocked(const Context& context, const Part& part, std::byte* scratch) {
  const Factor &left = part.types->a, &right = part.types->b;
  const Product& shape = part.first;
  const int64_t rows = shape.rows(), depth = shape.depth(), columns = shape.columns();
  const int64_t block_depth = block_depth_of<Sum>(part);
  const bool packs_a = kPairs ? !has_rows_of_pairs(left, shape.a) : !left.has_rows_of_sums(shape.a);
  const bool packs_b = part.packed_b || !right.has_rows_of_sums(shape.b) ||
                       columns % kLanes<Sum> != 0 ||
                       std::min(depth, block_depth) * std::abs(shape.b.row_step) > kInPlaceBytes;
  const bool stages_c = !part.output->has_rows_of_sums(shape.c);
  const Layout layout(rows, depth, columns, sizeof(Sum), stages_c);
  const Panels<Sum> panels = panels_of<Sum>(part);

  for (int64_t i = 0; i < part.count; ++i) {
    const Product product = part[i];
    for (int64_t done = 0; done < depth; done += block_depth) {
      if (done > 0) context.throw_if_stopped();
      const Matrix b = product.b.row_range(done, block_depth);
      const std::byte* packed = scratch;
      if (part.packed_b) {
        packed = part.packed_b + done * packed_row_bytes(columns, sizeof(Sum));
      } else if (packs_b) {
        pack_block<Sum, kPairs>(right, b, panels, scratch);
      }
      for (int64_t row = 0; row < rows; row += kBandRows) {
        const Matrix a = product.a.row_range(row, kBandRows).column_range(done, block_depth);
        const Matrix c = product.c.row_range(row, kBandRows);
        // Sums that later blocks add to must all be kept. Otherwise one band's room will do.
        std::byte* staged = scratch + layout.c + (depth > kBlockDepth ? row * layout.c_step : 0);
        if (packs_a) left.pack(a, scratch + layout.a, layout.a_step);
        if (packs_a && kPairs) pair_rows(scratch + layout.a, a.rows, a.columns, layout.a_step);
        const Band band = {
            .a = packs_a ? scratch + layout.a : a.data,
            .b = packs_b ? packed : b.data,
            .c = stages_c ? staged : c.data,
            .a_step = packs_a ? layout.a_step : a.row_step,
            .b_step = packs_b ? panels.row_bytes() : b.row_step,
            .c_step = stages_c ? layout.c_step : c.row_step,
            .panel_step = panels.row_bytes() * (packs_b ? b.rows : 1),
            .rows = a.rows,
            .depth = kPairs ? ceil_div(b.rows, 2) : b.rows,
            .adds = done > 0,
            .next_a = packs_a ? nullptr : next_rows(product.a, row, done, block_depth)};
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
  const auto pack = visit_factor(types.c, []<class T>() { return &pack_whole<SumOf<T>>; });
  return {.multiply = multiplies_pairs(types) ? &multiply_blocked<float, true> : singly,
          .scratch_bytes = layout.bytes,
          .max_rows = kMaxRows,
          .max_columns = max_columns,
          .row_grain = kBandRows / 2,
          .column_grain = panel_columns,
          .pack_b = multiplies_pairs(types) ? &pack_whole<float, true> : pack};
}

}  // namespace kw::KW_ISA
