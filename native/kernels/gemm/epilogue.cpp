#include "kernels/gemm/epilogue.h"

#include <algorithm>
#include <numeric>

#include "kernels/padding.h"

namespace kw::KW_ISA {
namespace {

// A tile's rows may be too short for a chain, so several at a time are laid end to end.
constexpr int64_t kElements = kBlockBytes / sizeof(uint64_t);

bool is_dense(const Matrix& matrix, int64_t size) {
  return matrix.column_step == size &&
         (matrix.rows == 1 || matrix.row_step == matrix.columns * size);
}

// It may write up to a vector past the end.
template <class T>
void gather(const Matrix& from, std::byte* to) {
  const int64_t row_bytes = from.columns * sizeof(T);
  for (int64_t i = 0; i < from.rows; ++i, to += row_bytes) {
    if (from.column_step == sizeof(T)) {
      copy_bytes(to, from.at(i, 0), row_bytes);
    } else if (from.column_step == 0) {
      const Vec<T> values = splat<Vec<T>>(load<T>(from.at(i, 0)));
      for (int64_t j = 0; j < row_bytes; j += kVectorBytes) store(to + j, values);
    } else {
      for (int64_t j = 0; j < from.columns; ++j) store(to + j * sizeof(T), load<T>(from.at(i, j)));
    }
  }
}

}  // namespace

void Epilogue::apply(const Matrix& given) const {
  const Matrix tile = transposed_ ? given.transposed() : given;
  const View& dst = sources_[0];
  const int count = sources_.size();
  Matrix parts[kMostSources];
  for (int s = 0; s < count; ++s) {
    parts[s] = matrix_of(sources_[s]);
    parts[s].rows = tile.rows, parts[s].columns = tile.columns;
  }
  int64_t position = (tile.data - dst.data) / dst.item_size();
  for (int d = dst.rank - 1; position > 0; position /= dst.shape[d--]) {
    for (int s = 0; s < count; ++s) {
      parts[s].data += position % dst.shape[d] * sources_[s].strides[d] * sources_[s].item_size();
    }
  }

  const int64_t width = std::min(tile.columns, kElements);
  // Whole pieces need no padded copy, and a row of them needs no copy at all.
  const int64_t grain = kPiece / std::gcd(width, kPiece), most = kElements / width;
  const int64_t height = grain == 1 ? 1 : most > grain ? most - most % grain : most;
  // A loop can't write over its own operand.
  const auto& [last, operands, temporary, cached] = steps_.all[steps_.count - 1];
  const bool last_reads_product = std::count(operands, operands + last.input_count, 0) > 0;
  alignas(kCacheLine) std::byte lines[kMostSources + 1][kBlockBytes + kCacheLine];
  for (int64_t j = 0; j < tile.columns; j += width) {
    for (int64_t i = 0; i < tile.rows; i += height) {
      const std::byte* inputs[kMostSources];
      for (int s = 0; s < count; ++s) {
        const Matrix piece = parts[s].row_range(i, height).column_range(j, width);
        const int64_t size = steps_.input_sizes[s];
        inputs[s] =
            is_dense(piece, size) && !(s == 0 && last_reads_product) ? piece.data : lines[s];
        if (inputs[s] == lines[s] && (i == 0 || piece.row_step != 0)) {
          visit_bits(size, [&]<class T>() { gather<T>(piece, lines[s]); });
        }
      }
      const Matrix out = parts[0].row_range(i, height).column_range(j, width);
      const bool in_place = is_dense(out, steps_.out_size);
      std::byte* results = in_place ? out.data : lines[count];
      run_ragged<kMostSources>(steps_, inputs, results, out.rows * out.columns, false);
      const int64_t row_bytes = out.columns * steps_.out_size;
      for (int64_t row = 0; !in_place && row < out.rows; ++row) {
        copy_bytes(out.at(row, 0), results + row * row_bytes, row_bytes);
      }
    }
  }
}

}  // namespace kw::KW_ISA
