// Moves blocks of any layout and dtype to and from the scratch matrices that the methods work on.
#include <algorithm>
#include <cstdlib>

#include "kernels/gemm/gemm.h"
#include "kernels/gemm/vectors.h"
#include "kernels/memory.h"

namespace kw::KW_ISA {
namespace {

// Squares of a vector's width that are transposed in registers, between the contiguous columns of
// an operand and the rows of scratch.
struct Squares {
  std::byte* operand;
  std::byte* scratch;
  int64_t column_step, row_step;
  int64_t height, width;  // Less than a vector's at the edges.
  int64_t count = 1;
  int64_t operand_advance = 0, scratch_advance = 0;  // From one square to the next.
  int64_t ahead = 0;                                 // From a column to the bytes to prefetch.
};

template <class T>
struct Packer {
  using V = Vec<SumOf<T>>;
  static constexpr int64_t kItem = sizeof(T), kSum = sizeof(SumOf<T>), kWidth = kLanesOf<V>;

  static void pack_rows(const Matrix from, std::byte* scratch, int64_t row_step) {
    const int64_t rest = from.columns % kWidth, whole = from.columns - rest;
    for (int64_t i = 0; i < from.rows; ++i) {
      const std::byte* source = from.at(i, 0);
      std::byte* target = scratch + i * row_step;
      for (int64_t j = 0; j < whole; j += kWidth) {
        store(target + j * kSum, load_as<V, T>(source + j * kItem));
      }
      if (rest) store(target + whole * kSum, load_lanes<V, T>(source + whole * kItem, rest));
    }
  }

  static void unpack_rows(const std::byte* scratch, int64_t row_step, const Matrix to) {
    const int64_t rest = to.columns % kWidth, whole = to.columns - rest;
    for (int64_t i = 0; i < to.rows; ++i) {
      const std::byte* source = scratch + i * row_step;
      std::byte* target = to.at(i, 0);
      for (int64_t j = 0; j < whole; j += kWidth) {
        store_as<T>(target + j * kItem, load<V>(source + j * kSum));
      }
      if (rest) store_lanes<T>(target + whole * kItem, load<V>(source + whole * kSum), rest);
    }
  }

  // Without kEdge, moves a whole vector for each of a vector's width of columns.
  template <bool kPacks, bool kEdge>
  [[gnu::noinline]] static void move_squares(const Squares& squares) {
    const auto [operand, scratch, column_step, row_step, height, width, count, operand_advance,
                scratch_advance, ahead] = squares;
    for (int64_t n = 0; n < count; ++n) {
      V vectors[kWidth] = {};
      if (!kPacks) move_rows<false>(vectors, scratch + n * scratch_advance, row_step, height);
      if (!kPacks) transpose(vectors);
      std::byte* column = operand + n * operand_advance;
#pragma GCC unroll 16
      for (int j = 0; j < kWidth; ++j) {
        if (kEdge && j == width) break;
        std::byte* lanes = take(column, column_step);
        prefetch(lanes, ahead, 1);
        if (kPacks) vectors[j] = load_lanes<V, T>(lanes, kEdge ? height : kWidth);
        if (!kPacks) store_lanes<T>(lanes, vectors[j], kEdge ? height : kWidth);
      }
      if (kPacks) transpose(vectors);
      if (kPacks) move_rows<true>(vectors, scratch + n * scratch_advance, row_step, height);
    }
  }

  template <bool kStores>
  KW_INLINE static void move_rows(V (&vectors)[kWidth], std::byte* row, int64_t step,
                                  int64_t rows) {
#pragma GCC unroll 16
    for (int i = 0; i < kWidth; ++i) {
      if (i == rows) break;
      if (kStores) store(take(row, step), vectors[i]);
      if (!kStores) vectors[i] = load<V>(take(row, step));
    }
  }

  using MoveSquares = void (*)(const Squares&);

  static void move_columns(const Matrix& matrix, std::byte* scratch, int64_t row_step,
                           MoveSquares move_whole, MoveSquares move_edge) {
    const int64_t rows = matrix.rows, columns = matrix.columns, column_step = matrix.column_step;
    const int64_t height = std::min(kWidth, rows);
    // The last square down overlaps its neighbour, because a whole one is the cheaper.
    const auto squares_at = [&](int64_t i, int64_t j) {
      i = std::min(i, rows - height);
      return Squares{matrix.at(i, j), scratch + i * row_step + j * kSum, column_step, row_step,
                     height,          std::min(kWidth, columns - j)};
    };
    int64_t done = 0;
    if (column_step == rows * kItem && column_step <= 8 * kCacheLine) {
      // Short columns without gaps are crossed. A vector may run on into the columns that follow.
      done = std::max<int64_t>(0, columns - (kWidth - 1) / int(rows)) / kWidth * kWidth;
      for (int64_t i = 0; done > 0 && i < rows; i += kWidth) {
        Squares across = squares_at(i, 0);
        across.count = done / kWidth;
        across.operand_advance = kWidth * column_step;
        across.scratch_advance = sizeof(V);
        across.ahead = columns * column_step;
        move_whole(across);
      }
    }
    for (int64_t j = done; j < columns; j += kWidth) {
      Squares down = squares_at(0, j);
      down.count = std::max<int64_t>(1, rows / kWidth);
      down.operand_advance = kWidth * kItem;
      down.scratch_advance = kWidth * row_step;
      down.ahead = kWidth * column_step;
      const MoveSquares move = height == kWidth && down.width == kWidth ? move_whole : move_edge;
      move(down);
      if (down.count * height < rows) move(squares_at(rows, j));
    }
  }

  // Gathers each row's elements at the start of its scratch, then widens them from the back.
  static void pack_scattered(const Matrix from, std::byte* scratch, int64_t row_step) {
    const int64_t padded = round_up(from.columns, kWidth);
    for (int64_t i = 0; i < from.rows; ++i) {
      std::byte* target = scratch + i * row_step;
      store(target + (padded - kWidth) * kItem, V{});
      for (int64_t j = 0; j < from.columns; ++j) store(target + j * kItem, load<T>(from.at(i, j)));
      if constexpr (kItem < kSum) {
        for (int64_t j = padded - kWidth; j >= 0; j -= kWidth) {
          store(target + j * kSum, load_as<V, T>(target + j * kItem));
        }
      }
    }
  }

  static void pack(const Matrix& from, std::byte* scratch, int64_t row_step) {
    if (from.column_step == kItem) return pack_rows(from, scratch, row_step);
    if (from.row_step == kItem) {
      return move_columns(from, scratch, row_step, move_squares<true, false>,
                          move_squares<true, true>);
    }
    pack_scattered(from, scratch, row_step);
  }

  // A result is contiguous, so one of its steps is an item.
  static void unpack(std::byte* scratch, int64_t row_step, const Matrix& to) {
    if (to.column_step == kItem) return unpack_rows(scratch, row_step, to);
    move_columns(to, scratch, row_step, move_squares<false, false>, move_squares<false, true>);
  }

  static void pack_panels(const Matrix& matrix, int64_t vectors, std::byte* scratch) {
    const Matrix from = matrix;
    const int64_t columns = vectors * kWidth, row_step = vectors * sizeof(V);
    // Contiguous rows are read from end to end, a few at a time, as the prefetchers like it.
    constexpr int64_t kRowsAtOnce = 8;
    const int64_t whole = from.column_step == kItem ? from.columns - from.columns % columns : 0;
    for (int64_t first = 0; whole > 0 && first < from.rows; first += kRowsAtOnce) {
      const int64_t last = std::min(first + kRowsAtOnce, from.rows);
      for (int64_t j = 0; j < whole; j += columns) {
        for (int64_t i = first; i < last; ++i) {
          const std::byte* source = from.at(i, j);
          std::byte* target = scratch + j * kSum * from.rows + i * row_step;
          for (int v = 0; v < std::min<int64_t>(vectors, kMostPanelVectors); ++v) {
            if (v % 2 == 0) prefetch(source, kRowsAtOnce * from.row_step + v * kWidth * kItem, 1);
            store(target + v * sizeof(V), load_as<V, T>(source + v * kWidth * kItem));
          }
        }
      }
    }
    for (int64_t j = whole; j < from.columns; j += columns) {
      pack(from.column_range(j, columns), scratch + j * kSum * from.rows, row_step);
    }
  }

  static constexpr Packing kPacking = {kItem,  kSum,        pack,
                                       unpack, pack_panels, &Packer<SumOf<T>>::kPacking};
};

}  // namespace

const Packing& packing_of(DType dtype) {
  return *visit_factor(dtype, []<class T>() { return &Packer<T>::kPacking; });
}

}  // namespace kw::KW_ISA
