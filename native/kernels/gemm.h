// The vocabulary of the matrix product. gemm.cpp chooses a Method and cuts the work into Parts.
//
// A method's order of summation depends on the depth of its Part and on nothing else about it.
// That is why threads and batch sizes, which move the other edges, never change a result.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/context.h"
#include "core/dtype.h"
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
  const Packing* input;
  const Packing* output;  // The sum type's, if the task has only some of the depth.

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
};

// For any product.
Method blocked_method(DType dtype, const Product& product);

// For at most kFewRows rows, where `b` has contiguous rows or contiguous columns.
inline constexpr int kFewRows = 4;
Method scaled_rows_method(DType dtype, const Product& product);
Method dot_method(DType dtype, const Product& product);

// For matrices of a few hundred elements at most.
Method tiny_method(DType dtype, const Product& product);
// For many short rows and a tiny `b`.
Method tall_method(DType dtype, const Product& product);

// The size of each piece when `size` is cut evenly, at multiples of `grain`, into pieces of at most
// `most`, which is such a multiple.
constexpr int64_t even_piece(int64_t size, int64_t most, int64_t grain) {
  return round_up(ceil_div(size, ceil_div(size, most)), grain);
}

}  // namespace kw::KW_ISA
