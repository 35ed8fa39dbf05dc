// Batches of matrices too small to fill a register tile. Each lane of a vector works on a matrix of
// its own, so that no size wastes lanes or needs code of its own.
#include <algorithm>
#include <array>

#include "kernels/gemm/gemm.h"

namespace kw::KW_ISA {
namespace {

constexpr int64_t kGroupBytes = 16 << 10;  // A group's three operands stay in the L1 cache.
constexpr int kColumnsAtOnce = 4;

// Where one operand of a group lies in scratch. Each element is a run with a lane for each matrix.
struct Lanes {
  std::byte* data;
  int64_t row_step, column_step;
};

bool is_row_major(const Matrix& matrix) {
  return matrix.rows == 1 || matrix.row_step == matrix.columns * matrix.column_step;
}

// The first `elements` of `count` matrices, one matrix to a column.
Matrix side_by_side(const Matrix& matrix, int64_t elements, int64_t count, int64_t batch_step) {
  return {matrix.data, elements, count, matrix.column_step, batch_step};
}

Lanes pack_lanes(const Factor& factor, const Matrix& matrix, int64_t count, int64_t batch_step,
                 std::byte* scratch, int64_t run) {
  // Elements keep their order in memory, so that a dense matrix moves as one piece.
  const bool by_columns = matrix.rows > 1 && matrix.row_step == factor.item_size();
  const Matrix lines = by_columns ? matrix.transposed() : matrix;
  const int64_t line_step = lines.columns * run;
  if (is_row_major(lines)) {
    factor.pack(side_by_side(lines, lines.rows * lines.columns, count, batch_step), scratch, run);
  } else {
    for (int64_t i = 0; i < lines.rows; ++i) {
      factor.pack(side_by_side(lines.row_range(i, 1), lines.columns, count, batch_step),
                  scratch + i * line_step, run);
    }
  }
  return by_columns ? Lanes{scratch, run, line_step} : Lanes{scratch, line_step, run};
}

// The first kColumns columns of `c`, for the lanes in the first `bytes` of each run.
template <class Sum, int kColumns>
void multiply_lanes(const Lanes a, const Lanes b, const Lanes c, int64_t rows, int64_t depth,
                    int64_t bytes) {
  using V = Vec<Sum>;
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t lane = 0; lane < bytes; lane += sizeof(V)) {
      V sums[kColumns] = {};
      for (int64_t p = 0; p < depth; ++p) {
        const V scales = load<V>(a.data + i * a.row_step + p * a.column_step + lane);
#pragma GCC unroll 4
        for (int j = 0; j < kColumns; ++j) {
          const V factors = load<V>(b.data + p * b.row_step + j * b.column_step + lane);
          sums[j] = fma(scales, factors, sums[j]);
        }
      }
#pragma GCC unroll 4
      for (int j = 0; j < kColumns; ++j) {
        store(c.data + i * c.row_step + j * c.column_step + lane, sums[j]);
      }
    }
  }
}

int64_t elements_of(const Product& product) {
  return (product.rows() + product.columns()) * product.depth() +
         product.rows() * product.columns();
}

// The bytes of one element's run: an odd number of vectors, which spreads runs over the cache sets.
int64_t run_bytes(const Product& product) {
  const int64_t vectors = kGroupBytes / kVectorBytes / elements_of(product);
  return (std::min<int64_t>(vectors, 16) | 1) * kVectorBytes;
}

template <class Sum>
void multiply_tiny(const Context&, const Part& part, std::byte* scratch) {
  static constexpr std::array kByColumns = {multiply_lanes<Sum, 1>, multiply_lanes<Sum, 2>,
                                            multiply_lanes<Sum, 3>,
                                            multiply_lanes<Sum, kColumnsAtOnce>};
  const int64_t rows = part.first.rows(), depth = part.first.depth();
  const int64_t columns = part.first.columns();
  const int64_t run = run_bytes(part.first), group = run / sizeof(Sum);
  std::byte* b_scratch = scratch + rows * depth * run;
  std::byte* c_scratch = b_scratch + depth * columns * run;
  Lanes b;
  for (int64_t first = 0; first < part.count; first += group) {
    const Product product = part[first];
    const int64_t count = std::min(group, part.count - first);
    const Lanes a = pack_lanes(part.types->a, product.a, count, part.a_step, scratch, run);
    if (first == 0 || part.b_step != 0) {
      b = pack_lanes(part.types->b, product.b, count, part.b_step, b_scratch, run);
    }
    for (int64_t j = 0; j < columns; j += kColumnsAtOnce) {
      kByColumns[std::min<int64_t>(kColumnsAtOnce, columns - j) - 1](
          a, {b.data + j * b.column_step, b.row_step, b.column_step},
          {c_scratch + j * run, columns * run, run}, rows, depth, count * sizeof(Sum));
    }
    part.output->unpack(c_scratch, run,
                        side_by_side(product.c, rows * columns, count, part.c_step));
  }
}

Product first_row_of(const Product& product) {
  return {product.a.row_range(0, 1), product.b, product.c.row_range(0, 1)};
}

// The rows of one product are a batch of products that share their `b`.
template <class Sum>
void multiply_tall(const Context& context, const Part& part, std::byte* scratch) {
  for (int64_t i = 0; i < part.count; ++i) {
    const Product product = part[i];
    multiply_tiny<Sum>(context,
                       {.first = first_row_of(product),
                        .count = product.rows(),
                        .a_step = product.a.row_step,
                        .b_step = 0,
                        .c_step = product.c.row_step,
                        .types = part.types,
                        .output = part.output},
                       scratch);
  }
}

}  // namespace

Method tall_method(const Types& types, const Product& product) {
  const Method each_row = tiny_method(types, first_row_of(product));
  return {.multiply = visit_factor(types.c, []<class T>() { return multiply_tall<SumOf<T>>; }),
          .scratch_bytes = each_row.scratch_bytes,
          .max_rows = 256 * each_row.batch_grain,
          .max_columns = product.columns(),
          .row_grain = each_row.batch_grain,
          .column_grain = product.columns()};
}

Method tiny_method(const Types& types, const Product& product) {
  return {.multiply = visit_factor(types.c, []<class T>() { return multiply_tiny<SumOf<T>>; }),
          .scratch_bytes = elements_of(product) * run_bytes(product),
          .max_rows = product.rows(),
          .max_columns = product.columns(),
          .row_grain = product.rows(),
          .column_grain = product.columns(),
          .batch_grain = run_bytes(product) / types.sum_size};
}

}  // namespace kw::KW_ISA
