// Products with a few rows, such as a query against a table. Reading `b` is all the work, so it is
// read once, in place and in the order in which it lies: as rows to scale and add up, or as columns
// to take dot products with.
#include <algorithm>
#include <array>

#include "kernels/gemm/gemm.h"
#include "kernels/gemm/vectors.h"
#include "kernels/memory.h"

namespace kw::KW_ISA {
namespace {

// Of each row of `a`, this much is in scratch at a time.
constexpr int64_t kRowBytes = 8 << 10;
constexpr int64_t kRowStep = kRowBytes + kCacheLine;
// The rows of `c` share this much. The longer they are, the longer the runs in which `b` is read.
constexpr int64_t kSumsBytes = 32 << 10;
constexpr int64_t kScratchBytes = kFewRows * (kRowStep + kCacheLine) + kSumsBytes;
// A `b` that must be cast passes through scratch in whole groups of this many rows or columns.
constexpr int64_t kCastLines = 8;
constexpr int64_t kCastBytes = kCastLines * kRowBytes;
// How far ahead of its use `b` is asked for: enough to cover the latency of main memory.
constexpr int64_t kPrefetchBytes = 4 << 10;

constexpr int64_t sums_row_bytes(int64_t rows) {
  return kSumsBytes / std::bit_ceil(uint64_t(rows));
}
constexpr int64_t sums_step(int64_t rows) { return sums_row_bytes(rows) + kCacheLine; }

// Adds `a @ b` to `sums`, which are in scratch. `a` has contiguous rows of the sum type.
using AddProduct = void (*)(Matrix a, Matrix b, std::byte* sums);

template <class T, class Sum, int kRows, int kDepth>
KW_INLINE void add_scaled_group(const Matrix& a, const Matrix& b, int64_t first, int64_t ahead,
                                std::byte* sums) {
  using V = Vec<Sum>;
  V scales[kRows][kDepth];
  for (int i = 0; i < kRows; ++i) {
    for (int p = 0; p < kDepth; ++p) {
      scales[i][p] = splat<V>(load<Sum>(a.at(i, first + p)));
    }
  }
  const auto add_at = [&](int64_t j, int64_t lanes, bool fetches) __attribute__((always_inline)) {
    V totals[kRows] = {};
#pragma GCC unroll 8
    for (int p = 0; p < kDepth; ++p) {
      const std::byte* source = b.at(first + p, 0) + j * sizeof(T);
      if (fetches) prefetch(source, ahead, 1);
      const V factors = load_lanes<V, T>(source, lanes);
#pragma GCC unroll 4
      for (int i = 0; i < kRows; ++i) totals[i] = fma(scales[i][p], factors, totals[i]);
    }
#pragma GCC unroll 4
    for (int i = 0; i < kRows; ++i) {
      std::byte* target = sums + i * sums_step(kRows) + j * sizeof(Sum);
      store(target, load<V>(target) + totals[i]);
    }
  };
  const int64_t rest = b.columns % kLanes<Sum>, whole = b.columns - rest;
  if (ahead != 0) {
    for (int64_t j = 0; j < whole; j += kLanes<Sum>) add_at(j, kLanes<Sum>, true);
  } else {
#pragma GCC unroll 2
    for (int64_t j = 0; j < whole; j += kLanes<Sum>) add_at(j, kLanes<Sum>, false);
  }
  if (rest) add_at(whole, rest, ahead != 0);
}

template <class T, class Sum, int kRows>
void add_scaled_rows(const Matrix a, const Matrix b, std::byte* sums) {
  constexpr int kDepth = kRows == 1 ? 8 : 4;  // The scales of a group stay in registers.
  // The processor follows long rows better by itself.
  const int64_t row_bytes = b.columns * sizeof(T);
  const int64_t ahead = row_bytes >= kPrefetchBytes / 2
                            ? 0
                            : round_up(kPrefetchBytes / row_bytes, kDepth) * b.row_step;
  int64_t p = 0;
  for (; p + kDepth <= b.rows; p += kDepth) {
    add_scaled_group<T, Sum, kRows, kDepth>(a, b, p, ahead, sums);
  }
  for (; kDepth > 4 && p + 4 <= b.rows; p += 4)
    add_scaled_group<T, Sum, kRows, 4>(a, b, p, ahead, sums);
  for (; p < b.rows; ++p) {
    add_scaled_group<T, Sum, kRows, 1>(a, b, p, ahead, sums);
  }
}

template <class T, class Sum, int kRows>
void add_dot_products(const Matrix a, const Matrix b, std::byte* sums) {
  using V = Vec<Sum>;
  constexpr int kColumns = kRows <= 2 ? 4 : 2;  // With their sums, they must fit in registers.
  // A long column is its own next stop.
  const int64_t columns_ahead = kPrefetchBytes / (b.rows * sizeof(T));
  const int64_t ahead = columns_ahead == 0 ? kPrefetchBytes / kColumns
                                           : round_up(columns_ahead, kColumns) * b.column_step;
  const int64_t rest = b.rows % kLanes<Sum>, whole = b.rows - rest;
  for (int64_t first = 0; first < b.columns; first += kColumns) {
    // Past the end the last column is repeated, into the padding of `sums`.
    const std::byte* columns[kColumns];
    for (int j = 0; j < kColumns; ++j) columns[j] = b.at(0, std::min(first + j, b.columns - 1));
    V totals[kRows][kColumns] = {};
    const auto add_at = [&](int64_t p, int64_t lanes) __attribute__((always_inline)) {
      V scales[kRows];
#pragma GCC unroll 4
      for (int i = 0; i < kRows; ++i)
        scales[i] = load_lanes<V, Sum>(a.at(i, 0) + p * sizeof(Sum), lanes);
#pragma GCC unroll 4
      for (int j = 0; j < kColumns; ++j) {
        prefetch(columns[j], p * sizeof(T) + ahead, 1);
        const V factors = load_lanes<V, T>(columns[j] + p * sizeof(T), lanes);
#pragma GCC unroll 4
        for (int i = 0; i < kRows; ++i) totals[i][j] = fma(scales[i], factors, totals[i][j]);
      }
    };
    for (int64_t p = 0; p < whole; p += kLanes<Sum>) add_at(p, kLanes<Sum>);
    if (rest) add_at(whole, rest);
#pragma GCC unroll 4
    for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < kColumns; ++j) {
        std::byte* target = sums + i * sums_step(kRows) + (first + j) * sizeof(Sum);
        store(target, load<Sum>(target) + sum_of_lanes(totals[i][j]));
      }
    }
  }
}

// The kernels for one type of `b`, by the number of rows.
struct RowKernels {
  std::array<AddProduct, kFewRows> scaled_rows, dots;
};

template <class T, class Sum = SumOf<T>>
constexpr RowKernels kRowKernels = {
    {add_scaled_rows<T, Sum, 1>, add_scaled_rows<T, Sum, 2>, add_scaled_rows<T, Sum, 3>,
     add_scaled_rows<T, Sum, kFewRows>},
    {add_dot_products<T, Sum, 1>, add_dot_products<T, Sum, 2>, add_dot_products<T, Sum, 3>,
     add_dot_products<T, Sum, kFewRows>}};

// A quantised table is common enough to have kernels of its own.
bool reads_int8_as_float(const Types& types) {
  return types.b.stored() == DType::kInt8 && types.c == DType::kFloat32;
}

bool casts_b(const Types& types) { return types.b.casts() && !reads_int8_as_float(types); }

const RowKernels& kernels_for(const Types& types) {
  if (reads_int8_as_float(types)) return kRowKernels<int8_t, float>;
  return *visit_factor(types.b.dtype(), []<class T>() { return &kRowKernels<T>; });
}

// Casts `b` a piece at a time, cut so that the order of each sum stays as it is.
void cast_and_add(AddProduct add_product, bool dots, const Types& types, const Matrix& a,
                  const Matrix& b, std::byte* sums, std::byte* scratch) {
  const Matrix lines = dots ? b.transposed() : b;
  const int64_t length = std::min(lines.columns, kRowBytes / types.sum_size);
  const int64_t count = kRowBytes / (length * types.sum_size);
  for (int64_t i = 0, step = round_up(count, kCastLines); i < lines.rows; i += step) {
    for (int64_t j = 0; j < lines.columns; j += length) {
      const Matrix piece = types.b.cast(lines.row_range(i, step).column_range(j, length), scratch);
      if (dots) {
        add_product(a, piece.transposed(), sums + i * types.sum_size);
      } else {
        add_product(a.column_range(i, step), piece, sums + j * types.sum_size);
      }
    }
  }
}

template <bool kDots>
void multiply_few_rows(const Context& context, const Part& part, std::byte* scratch) {
  const Types& types = *part.types;
  const RowKernels& kernels = kernels_for(types);
  const AddProduct add_product =
      (kDots ? kernels.dots : kernels.scaled_rows)[part.first.rows() - 1];
  const int64_t depth = part.first.depth(), chunk = kRowBytes / types.sum_size;
  const int64_t sums_bytes = round_up(part.first.columns() * types.sum_size, kCacheLine);
  std::byte* sums = scratch + kFewRows * kRowStep;
  for (int64_t i = 0; i < part.count; ++i) {
    const auto [a, b, c] = part[i];
    for (int64_t row = 0; row < c.rows; ++row)
      std::memset(sums + row * sums_step(c.rows), 0, sums_bytes);
    for (int64_t done = 0; done < depth; done += chunk) {
      if (done > 0) context.throw_if_stopped();
      Matrix scales = a.column_range(done, chunk);
      if (!types.a.has_rows_of_sums(scales)) {
        types.a.pack(scales, scratch, kRowStep);
        scales = {scratch, scales.rows, scales.columns, kRowStep, types.sum_size};
      }
      const Matrix block = b.row_range(done, chunk);
      if (casts_b(types)) {
        cast_and_add(add_product, kDots, types, scales, block, sums, scratch + kScratchBytes);
      } else {
        add_product(scales, block, sums);
      }
    }
    part.output->unpack(sums, sums_step(c.rows), c);
  }
}

int64_t scratch_bytes(const Types& types) {
  return kScratchBytes + (casts_b(types) ? kCastBytes : 0);
}

}  // namespace

Method scaled_rows_method(const Types& types, const Product& product) {
  return {.multiply = multiply_few_rows<false>,
          .scratch_bytes = scratch_bytes(types),
          .max_rows = kFewRows,
          .max_columns = sums_row_bytes(product.rows()) / types.sum_size,
          .row_grain = kFewRows,
          .column_grain = 8 * kCacheLine / types.sum_size};
}

Method dot_method(const Types& types, const Product&) {
  return {.multiply = multiply_few_rows<true>,
          .scratch_bytes = scratch_bytes(types),
          .max_rows = kFewRows,
          .max_columns = kRowBytes / types.sum_size,
          .row_grain = kFewRows,
          .column_grain = kCacheLine / types.sum_size};
}

}  // namespace kw::KW_ISA
