#include "kernels/indexing/places.h"

#include <algorithm>

namespace kw::KW_ISA {

void find_offsets(const View& view, int64_t first, int64_t count, int64_t* offsets) {
  const int last = view.rank - 1;
  const int64_t size = view.item_size(), stride = view.strides[last] * size;
  int64_t position[kMaxRank];
  int64_t row = 0;
  for (int d = last; d >= 0; first /= view.shape[d--]) {
    position[d] = first % view.shape[d];
    if (d < last) row += position[d] * view.strides[d];
  }
  for (int64_t column = position[last];; column = 0) {
    const int64_t run = std::min(count, view.shape[last] - column);
    int64_t offset = row * size + column * stride;
    for (int64_t i = 0; i < run; ++i, offset += stride) offsets[i] = offset;
    offsets += run;
    if ((count -= run) == 0) return;
    for (int d = last - 1;; --d) {
      row += view.strides[d];
      if (++position[d] < view.shape[d]) break;
      row -= std::exchange(position[d], 0) * view.strides[d];
    }
  }
}

void copy_elements(std::byte* to, const std::byte* from, const int64_t* offsets, int64_t count,
                   int64_t size) {
  visit_bits(size, [=]<class T>() {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) {
      store(to + i * sizeof(T), load<T>(from + offsets[i]));
      asm("");  // Vector gathers are no faster than this, and on AMD they are slower.
    }
  });
}

Places::Places(const Context& context, const View& table, const View& index, int axis)
    : origins_(table),
      length_(table.shape[axis]),
      step_(length_ > 1 ? table.strides[axis] * table.item_size() : 0),
      indices_(context, split_into_cells(index, axis), DType::kInt64) {
  constexpr int64_t kLargestSlab = 256 << 10;  // Two fit any second-level cache.
  slab_bytes_ = table.size(axis, table.rank) * table.item_size();
  const double pace = 1.0 * length_ / index.shape[axis] * table.item_size();
  if (cell_ == 1 && slab_bytes_ <= kLargestSlab && table.size(0, axis) > 1 &&
      pace <= kCacheLine / 2 && table.is_contiguous()) {
    bytes_per_cell_ = pace;
  }
}

// Returns the index of each cell.
View Places::split_into_cells(const View& index, int axis) {
  origins_.shape[axis] = index.shape[axis];
  origins_.strides[axis] = 0;
  View views[] = {origins_, index};
  collapse(views, 2);
  auto& [origins, indices] = views;
  if (const int last = indices.rank - 1; indices.strides[last] == 0 && origins.strides[last] == 1) {
    cell_ = indices.shape[last];
    origins.shape[last] = indices.shape[last] = 1;
  }
  origins_ = origins;
  collapse(&origins_, 1);
  return indices;
}

void Places::find(Reader& reader, int64_t first, int64_t count, int64_t* offsets) const {
  const int64_t length = length_, step = step_;
  find_offsets(origins_, first, count, offsets);
  const std::byte* indices = reader.read(first, count);
  indices_.prefetch(first + count, count);
  prefetch(origins_.data, static_cast<int64_t>(first * bytes_per_cell_) + slab_bytes_,
           static_cast<int64_t>(count * bytes_per_cell_));
  for (int64_t i = 0; i < count; ++i) {
    const int64_t index = load<int64_t>(indices + i * sizeof index);
    const int64_t position = index < 0 ? index + length : index;
    offsets[i] += std::min(std::max<int64_t>(position, 0), length - 1) * step;
  }
}

}  // namespace kw::KW_ISA
