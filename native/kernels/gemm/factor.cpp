// Casts an operand on its way into scratch, a tile at a time, so that it is never copied whole.
#include <algorithm>

#include "kernels/gemm/gemm.h"

namespace kw::KW_ISA {
namespace {

// A tile stays in the L1 cache. Both its sides are whole vectors of sums, except at the edges.
constexpr int64_t kTileBytes = 16 << 10;
constexpr int64_t kFewestLines = kLanes<float>;
constexpr int64_t kGatheredAtOnce = 256;

}  // namespace

Factor::Factor(DType stored, DType as)
    : stored_(stored),
      dtype_(is_half(stored) && as == DType::kFloat32 ? stored : as),
      packing_(&packing_of(dtype_)) {
  if (stored != dtype_) cast_ = cast_loop(stored, dtype_);
}

Matrix Factor::cast(const Matrix& from, std::byte* memory) const {
  const int64_t item = item_size(), size = packing_->item_size;
  const Matrix to = {memory, from.rows, from.columns, from.columns * size, size};
  const auto cast_run = [&](const std::byte* run, std::byte* target, int64_t count) {
    (*cast_)(&run, target, count);
  };
  if (from.column_step == item && from.row_step == from.columns * item) {
    cast_run(from.data, memory, from.rows * from.columns);
  } else if (from.column_step == item) {
    for (int64_t i = 0; i < from.rows; ++i) cast_run(from.at(i, 0), to.at(i, 0), from.columns);
  } else {
    visit_bits(item, [&]<class Bits>() {
      Bits gathered[kGatheredAtOnce];
      for (int64_t i = 0; i < from.rows; ++i) {
        for (int64_t first = 0; first < from.columns; first += kGatheredAtOnce) {
          const int64_t count = std::min(kGatheredAtOnce, from.columns - first);
          for (int64_t j = 0; j < count; ++j) gathered[j] = load<Bits>(from.at(i, first + j));
          cast_run(reinterpret_cast<const std::byte*>(gathered), to.at(i, first), count);
        }
      }
    });
  }
  return to;
}

void Factor::cast_and_pack(const Matrix& from, std::byte* scratch, int64_t row_step) const {
  alignas(kCacheLine) std::byte tile[kTileBytes];
  const bool by_columns = from.row_step == item_size() && from.column_step != item_size();
  const Matrix lines = by_columns ? from.transposed() : from;
  const int64_t elements = kTileBytes / packing_->item_size, sum_size = packing_->sum_size;
  const int64_t length = std::min(lines.columns, elements / kFewestLines);
  const int64_t count = elements / length / kFewestLines * kFewestLines;
  for (int64_t i = 0; i < lines.rows; i += count) {
    for (int64_t j = 0; j < lines.columns; j += length) {
      const Matrix piece = cast(lines.row_range(i, count).column_range(j, length), tile);
      if (by_columns) {
        packing_->pack(piece.transposed(), scratch + j * row_step + i * sum_size, row_step);
      } else {
        packing_->pack(piece, scratch + i * row_step + j * sum_size, row_step);
      }
    }
  }
}

void Factor::pack_panels(const Matrix& from, int64_t vectors, std::byte* scratch) const {
  if (!cast_) return packing_->pack_panels(from, vectors, scratch);
  const int64_t row_step = vectors * kVectorBytes, columns = row_step / packing_->sum_size;
  for (int64_t j = 0; j < from.columns; j += columns, scratch += from.rows * row_step) {
    cast_and_pack(from.column_range(j, columns), scratch, row_step);
  }
}

}  // namespace kw::KW_ISA
