// Moves blocks of any layout and dtype to and from the scratch matrices that the methods work on.
#include <algorithm>

#include "kernels/gemm.h"
#include "kernels/gemm_vectors.h"

namespace kw::KW_ISA {
namespace {

template <class T>
struct Packer {
  using V = Vec<SumOf<T>>;
  static constexpr int64_t kItem = sizeof(T), kSum = sizeof(SumOf<T>), kWidth = kLanesOf<V>;
  static constexpr int64_t kPanelColumns = kPanelBytes / kSum;

  static void pack_rows(const Matrix from, std::byte* scratch, int64_t row_step) {
    const int64_t rest = from.columns % kWidth, whole = from.columns - rest;
    for (int64_t i = 0; i < from.rows; ++i) {
      const std::byte* source = from.at(i, 0);
      std::byte* target = scratch + i * row_step;
      for (int64_t j = 0; j < whole; j += kWidth) {
        store(target + j * kSum, load_as<V, T>(source + j * kItem));
      }
      if (rest) store(target + whole * kSum, load_few_as<V, T>(source + whole * kItem, rest));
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
      if (rest) store_few_as<T>(target + whole * kItem, load<V>(source + whole * kSum), rest);
    }
  }

  // Transposes `height` rows of `width` columns, each at most a vector, through the registers.
  KW_INLINE static void pack_square(const std::byte* source, int64_t column_step, int64_t height,
                                    int64_t width, std::byte* target, int64_t row_step) {
    V square[kWidth];
#pragma GCC unroll 16
    for (int j = 0; j < kWidth; ++j) {
      square[j] = j >= width         ? V{}
                  : height == kWidth ? load_as<V, T>(source + j * column_step)
                                     : load_few_as<V, T>(source + j * column_step, height);
    }
    transpose(square);
#pragma GCC unroll 16
    for (int i = 0; i < kWidth; ++i) {
      if (i < height) store(target + i * row_step, square[i]);
    }
  }

  KW_INLINE static void unpack_square(const std::byte* source, int64_t row_step, int64_t height,
                                      int64_t width, std::byte* target, int64_t column_step) {
    V square[kWidth];
#pragma GCC unroll 16
    for (int i = 0; i < kWidth; ++i) square[i] = i < height ? load<V>(source + i * row_step) : V{};
    transpose(square);
#pragma GCC unroll 16
    for (int j = 0; j < kWidth; ++j) {
      if (j >= width) break;
      if (height == kWidth) {
        store_as<T>(target + j * column_step, square[j]);
      } else {
        store_few_as<T>(target + j * column_step, square[j], height);
      }
    }
  }

  // Calls `move(row, column, height, width)` on squares that cover the matrix, column by column.
  template <class Move>
  KW_INLINE static void cover_with_squares(int64_t rows, int64_t columns, Move move) {
    for (int64_t j = 0; j < columns; j += kWidth) {
      const int64_t width = std::min(kWidth, columns - j);
      for (int64_t next = 0; next < rows; next += kWidth) {
        // The last square overlaps its neighbour, because a whole one is the cheaper.
        const int64_t i = std::max<int64_t>(0, std::min(next, rows - kWidth));
        if (width == kWidth && rows >= kWidth) {
          move(i, j, kWidth, kWidth);
        } else {
          move(i, j, std::min(kWidth, rows), width);
        }
      }
    }
  }

  static void pack_columns(const Matrix from, std::byte* scratch, int64_t row_step) {
    cover_with_squares(from.rows, from.columns,
                       [&](int64_t i, int64_t j, int64_t height, int64_t width)
                           __attribute__((always_inline)) {
                             pack_square(from.at(i, j), from.column_step, height, width,
                                         scratch + i * row_step + j * kSum, row_step);
                           });
  }

  static void unpack_columns(const std::byte* scratch, int64_t row_step, const Matrix to) {
    cover_with_squares(to.rows, to.columns,
                       [&](int64_t i, int64_t j, int64_t height, int64_t width)
                           __attribute__((always_inline)) {
                             unpack_square(scratch + i * row_step + j * kSum, row_step, height,
                                           width, to.at(i, j), to.column_step);
                           });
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
    if (from.row_step == kItem) return pack_columns(from, scratch, row_step);
    pack_scattered(from, scratch, row_step);
  }

  // A result is contiguous, so one of its steps is an item.
  static void unpack(const std::byte* scratch, int64_t row_step, const Matrix& to) {
    if (to.column_step == kItem) return unpack_rows(scratch, row_step, to);
    unpack_columns(scratch, row_step, to);
  }

  static void pack_panels(const Matrix& matrix, std::byte* scratch) {
    const Matrix from = matrix;
    const int64_t panel_step = from.rows * kPanelBytes;
    // Contiguous rows are read from end to end, a few at a time, as the prefetchers like it.
    constexpr int64_t kRowsAtOnce = 8;
    const int64_t whole = from.column_step == kItem ? from.columns / kPanelColumns : 0;
    for (int64_t first = 0; first < from.rows; first += kRowsAtOnce) {
      const int64_t last = std::min(first + kRowsAtOnce, from.rows);
      for (int64_t panel = 0; panel < whole; ++panel) {
        for (int64_t i = first; i < last; ++i) {
          const std::byte* source = from.at(i, panel * kPanelColumns);
          std::byte* target = scratch + panel * panel_step + i * kPanelBytes;
          prefetch_at(source, kRowsAtOnce * from.row_step);
          for (int v = 0; v < kPanelVectors; ++v) {
            store(target + v * sizeof(V), load_as<V, T>(source + v * kWidth * kItem));
          }
        }
      }
    }
    for (int64_t panel = whole; panel * kPanelColumns < from.columns; ++panel) {
      pack(from.column_range(panel * kPanelColumns, kPanelColumns), scratch + panel * panel_step,
           kPanelBytes);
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
