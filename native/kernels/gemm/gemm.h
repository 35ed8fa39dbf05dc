// The vocabulary of the matrix product. gemm.cpp chooses a Method and cuts the work into Parts.
//
// A method's order of summation depends on the depth of its Part and on nothing else about it.
// That is why threads and batch sizes, which move the other edges, never change a result.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>

#include "core/context.h"
#include "core/dtype.h"
#include "core/view.h"
#include "kernels/loop.h"
#include "kernels/simd.h"

namespace kw::KW_ISA {

// Steps are in bytes.
struct Matrix {
  std::byte* data;
  int64_t rows, columns;
  int64_t row_step, column_step;

  std::byte* at(int64_t row, int64_t column) const {
    return data + row * row_step + column * column_step;
  }
  Matrix transposed() const { return {data, columns, rows, column_step, row_step}; }
  Matrix shifted(int64_t bytes) const {
    return {data + bytes, rows, columns, row_step, column_step};
  }
  // Up to `count` rows, or columns, from `first` on.
  Matrix row_range(int64_t first, int64_t count) const {
    return {at(first, 0), count < rows - first ? count : rows - first, columns, row_step,
            column_step};
  }
  Matrix column_range(int64_t first, int64_t count) const {
    return transposed().row_range(first, count).transposed();
  }
};

// The last two dimensions. A dimension of one counts as contiguous, whatever its stride.
inline Matrix matrix_of(const View& view) {
  const int row = view.rank - 2, column = view.rank - 1;
  const auto step = [&](int d) {
    return (view.shape[d] == 1 ? 1 : view.strides[d]) * view.item_size();
  };
  return {view.data, view.shape[row], view.shape[column], step(row), step(column)};
}

// The type in which products of T are summed. Integers wrap, so their sign doesn't matter.
template <class T>
using SumOf =
    std::conditional_t<Half<T>, float,
                       std::conditional_t<std::is_integral_v<T> && sizeof(T) < 4, uint32_t, T>>;

// Calls `visitor.operator()<T>()` with the float type, or the unsigned integer of the same size.
template <class Visitor>
decltype(auto) visit_factor(DType dtype, Visitor&& visitor) {
  if (dtype == DType::kFloat16) return visitor.template operator()<Float16>();
  if (dtype == DType::kBFloat16) return visitor.template operator()<BFloat16>();
  if (dtype == DType::kFloat32) return visitor.template operator()<float>();
  if (dtype == DType::kFloat64) return visitor.template operator()<double>();
  return visit_bits(size_of(dtype), visitor);
}

// A register tile spans a strip of `a` and a panel of `b`. Its sums take three quarters of the
// registers, which leaves room for the factors.
inline constexpr int kMostStripRows = 6;
inline constexpr int kMostPanelVectors = kVectorRegisters / 8;
inline constexpr int64_t kPanelRowBytes = kMostPanelVectors * kVectorBytes;

// How a dtype's elements move, in any layout, to and from scratch matrices of its sum type.
struct Packing {
  int64_t item_size, sum_size;
  // The scratch matrix has whole vectors in each row. `pack` fills the last one with zeros.
  void (*pack)(const Matrix& from, std::byte* scratch, int64_t row_step);
  void (*unpack)(std::byte* scratch, int64_t row_step, const Matrix& to);
  // Packs panel after panel of the columns that fill `vectors`, each without gaps.
  void (*pack_panels)(const Matrix& from, int64_t vectors, std::byte* scratch);
  const Packing* of_sums;

  // Whether a kernel can use the rows of this matrix as they are.
  bool has_rows_of_sums(const Matrix& matrix) const {
    return item_size == sum_size && matrix.column_step == item_size;
  }
};

const Packing& packing_of(DType dtype);

// Reads an operand of any dtype as if it had first been cast to that of the product.
class Factor {
 public:
  Factor(DType stored, DType as);

  DType stored() const { return stored_; }
  int64_t item_size() const { return size_of(stored_); }
  // What the kernels see. They widen a 16-bit float themselves, so that is no cast.
  DType dtype() const { return dtype_; }
  bool casts() const { return cast_.has_value(); }

  // Casts each row into `memory`, without gaps.
  Matrix cast(const Matrix& from, std::byte* memory) const;

  // As in Packing.
  bool has_rows_of_sums(const Matrix& matrix) const {
    return !cast_ && packing_->has_rows_of_sums(matrix);
  }
  void pack(const Matrix& from, std::byte* scratch, int64_t row_step) const {
    cast_ ? cast_and_pack(from, scratch, row_step) : packing_->pack(from, scratch, row_step);
  }
  void pack_panels(const Matrix& from, int64_t vectors, std::byte* scratch) const;

 private:
  void cast_and_pack(const Matrix& from, std::byte* scratch, int64_t row_step) const;

  DType stored_, dtype_;
  const Packing* packing_;
  std::optional<Loop> cast_;
};

// The dtypes of a product.
struct Types {
  Types(DType a, DType b, DType c) : a(a, c), b(b, c), c(c), sum_size(packing_of(c).sum_size) {}

  Factor a, b;
  DType c;
  int64_t sum_size;
};

// `c = a @ b`.
struct Product {
  Matrix a, b, c;

  int64_t rows() const { return c.rows; }
  int64_t columns() const { return c.columns; }
  int64_t depth() const { return a.columns; }
  Product transposed() const { return {b.transposed(), a.transposed(), c.transposed()}; }
};

// One task's work: `count` products of one shape, evenly spaced in memory.
struct Part {
  Product first;
  int64_t count;
  int64_t a_step, b_step, c_step;
  const Types* types;
  const Packing* output;                // The sum type's, if the task has only some of the depth.
  const std::byte* packed_b = nullptr;  // What `Method::pack_b` made, if tasks share that.

  Product operator[](int64_t i) const {
    return {first.a.shifted(i * a_step), first.b.shifted(i * b_step), first.c.shifted(i * c_step)};
  }
};

// One way to multiply, sized for one shape.
struct Method {
  void (*multiply)(const Context&, const Part&, std::byte* scratch);
  int64_t scratch_bytes;
  int64_t max_rows, max_columns;    // Of one Part.
  int64_t row_grain, column_grain;  // Parts are cut at multiples of these.
  int64_t batch_grain = 1;
  // If it packs `b`, this does so ahead of `multiply`, for one of `shares` shares of a Part's.
  void (*pack_b)(const Part&, int share, int shares, std::byte* packed) = nullptr;
};

// Enough for a packed row of `b`, whose last panel takes as much room as the others.
constexpr int64_t packed_row_bytes(int64_t columns, int64_t sum_size) {
  return round_up(columns * sum_size + kPanelRowBytes, kCacheLine);
}

// For any product.
Method blocked_method(const Types& types, const Product& product);

// For at most kFewRows rows, where `b` has contiguous rows or contiguous columns.
inline constexpr int kFewRows = 4;
Method scaled_rows_method(const Types& types, const Product& product);
Method dot_method(const Types& types, const Product& product);

// For matrices of a few hundred elements at most.
Method tiny_method(const Types& types, const Product& product);
// For many short rows and a tiny `b`.
Method tall_method(const Types& types, const Product& product);

// The size of each piece when `size` is cut evenly, at multiples of `grain`, into pieces of at most
// `most`, which is such a multiple.
constexpr int64_t even_piece(int64_t size, int64_t most, int64_t grain) {
  return round_up(ceil_div(size, ceil_div(size, most)), grain);
}

}  // namespace kw::KW_ISA
