#include "kernels/copy/transpose.h"

#include <algorithm>

#include "kernels/loop.h"
#include "kernels/split.h"

namespace kw::KW_ISA {
namespace {

// Squares are transposed in registers of this width, where interleaving is one instruction.
constexpr int kSquareBytes = 16;
constexpr int64_t kTileBytes = 16 << 10;
constexpr int64_t kTileRowBytes = 256;
constexpr int64_t kFewestElements = 1024;

int last_long_dimension(const View& view) {
  int d = view.rank - 1;
  while (d >= 0 && view.shape[d] == 1) --d;
  return d;
}

// The one before `last` along which the view is contiguous for at least a square's side, or -1.
int contiguous_dimension(const View& view, int last) {
  int d = last - 1;
  while (d >= 0 && (view.strides[d] != 1 || view.shape[d] * view.item_size() < kSquareBytes)) --d;
  return d;
}

// Interleaving the top half of the rows with the bottom half, log2(side) times, transposes them.
template <class T>
KW_INLINE void transpose_square(const std::byte* from, int64_t from_step, std::byte* to,
                                int64_t to_step) {
  constexpr int kSide = kSquareBytes / sizeof(T);
  using Row = Vec<T, kSide>;
  constexpr auto low_halves = [](int i) { return i / 2 + i % 2 * kSide; };
  constexpr auto high_halves = [](int i) { return i / 2 + i % 2 * kSide + kSide / 2; };
  Row rows[kSide], mixed[kSide];
  for (int i = 0; i < kSide; ++i) rows[i] = load<Row>(from + i * from_step);
#pragma GCC unroll 4
  for (int round = 1; round < kSide; round *= 2) {
    for (int i = 0; i < kSide / 2; ++i) {
      mixed[2 * i] = shuffle<low_halves>(rows[i], rows[i + kSide / 2]);
      mixed[2 * i + 1] = shuffle<high_halves>(rows[i], rows[i + kSide / 2]);
    }
    for (int i = 0; i < kSide; ++i) rows[i] = mixed[i];
  }
  for (int i = 0; i < kSide; ++i) store(to + i * to_step, rows[i]);
}

// Makes `rows` × `columns` from its transpose. Both are at least a square's side, and the last
// squares overlap their neighbours.
template <class T>
void transpose_tile(const std::byte* from, int64_t from_step, int64_t rows, int64_t columns,
                    std::byte* tile) {
  constexpr int64_t kSide = kSquareBytes / sizeof(T);
  for (int64_t j = 0; j < columns; j += kSide) {
    const int64_t column = std::min(j, columns - kSide);
    for (int64_t ahead = 0; ahead < kSide; ++ahead) {
      prefetch(from, (j + 8 + kSide + ahead) * from_step, rows * sizeof(T));
    }
    for (int64_t i = 0; i < rows; i += kSide) {
      const int64_t row = std::min(i, rows - kSide);
      transpose_square<T>(from + column * from_step + row * sizeof(T), from_step,
                          tile + (row * columns + column) * sizeof(T), columns * sizeof(T));
    }
  }
}

// Cuts a dimension into tiles. The last one takes in a rest that is shorter than a square's side.
struct Tiling {
  int64_t size, step, count;

  Tiling(int64_t size, int64_t step, int64_t side)
      : size(size), step(step), count((size - side) / step + 1) {}

  int64_t length(int64_t tile) const { return tile + 1 < count ? step : size - tile * step; }
};

}  // namespace

bool is_transposed(const View& view) {
  const int last = last_long_dimension(view);
  return last > 0 && std::abs(view.strides[last]) * view.item_size() >= kSquareBytes &&
         view.shape[last] * view.item_size() >= kSquareBytes &&
         contiguous_dimension(view, last) >= 0 && view.size() >= kFewestElements;
}

void transpose(const Context& context, const View& src, const View& dst) {
  const int across = src.rank - 1, down = contiguous_dimension(src, across);
  const int64_t size = src.item_size(), dst_size = dst.item_size(), side = kSquareBytes / size;
  const Tiling rows(src.shape[down], kTileBytes / kTileRowBytes, side);
  const Tiling columns(src.shape[across], kTileRowBytes / size, side);
  const int64_t tiles = src.size() / rows.size / columns.size * rows.count * columns.count;
  const auto make_tile = visit_bits(size, []<class T>() { return transpose_tile<T>; });
  const Loop write = cast_loop(src.dtype, dst.dtype);
  const bool stream = context.worth_streaming(dst.size() * (size + dst_size));
  const bool rows_adjoin = columns.count == 1 && dst.strides[down] == columns.size;

  const double tile_cost = 2.0 * src.size() / tiles * (size + dst_size);
  Split(context, tiles, tile_cost).run([&](int64_t begin, int64_t end, int) {
    alignas(kCacheLine) std::byte tile[kTileBytes * 3 / 2];
    for (int64_t index = begin; index < end; ++index) {
      const int64_t j = index % columns.count, i = index / columns.count % rows.count;
      int64_t from = i * rows.step + j * columns.step * src.strides[across];
      int64_t to = i * rows.step * dst.strides[down] + j * columns.step;
      int64_t plane = index / columns.count / rows.count;
      for (int d = across - 1; d >= 0; --d) {
        if (d == down) continue;
        from += plane % src.shape[d] * src.strides[d];
        to += plane % src.shape[d] * dst.strides[d];
        plane /= src.shape[d];
      }
      const int64_t height = rows.length(i), width = columns.length(j);
      make_tile(src.data + from * size, src.strides[across] * size, height, width, tile);
      const int64_t run = rows_adjoin ? height * width : width;
      for (int64_t row = 0; row * run < height * width; ++row) {
        const std::byte* in = tile + row * run * size;
        std::byte* out = dst.data + (to + row * dst.strides[down]) * dst_size;
        if (src.dtype != dst.dtype) {
          write(&in, out, run, stream);
        } else if (stream) {
          stream_bytes(out, in, run * size);
        } else {
          copy_bytes(out, in, run * size);
        }
      }
    }
    if (stream) finish_streaming();
  });
}

}  // namespace kw::KW_ISA
