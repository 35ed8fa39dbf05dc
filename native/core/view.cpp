#include "core/view.h"

#include <algorithm>
#include <span>

namespace kw {

int64_t View::size(int first, int last) const {
  uint64_t product = 1;  // The other sizes of an empty view may overflow.
  for (int d = first; d < last; ++d) product *= shape[d];
  return product;
}

std::byte* View::at(int64_t number, int count) const {
  int64_t offset = 0;
  for (int d = count - 1; number > 0; number /= shape[d--])
    offset += number % shape[d] * strides[d];
  return data + offset * item_size();
}

bool View::is_contiguous() const {
  if (size() == 0) return true;
  int64_t expected = 1;
  for (int d = rank - 1; d >= 0; --d) {
    if (shape[d] != 1 && strides[d] != expected) return false;
    expected *= shape[d];
  }
  return true;
}

View View::contiguous_at(std::byte* memory) const {
  View other = *this;
  other.data = memory;
  int64_t stride = 1;
  for (int d = rank - 1; d >= 0; stride *= shape[d--]) other.strides[d] = stride;
  return other;
}

View View::unbroadcast() const {
  View stored = *this;
  for (int d = 0; d < rank; ++d) {
    if (strides[d] == 0) stored.shape[d] = 1;
  }
  return stored;
}

View View::with_axis_last(int axis) const {
  View moved = *this;
  std::rotate(moved.shape + axis, moved.shape + axis + 1, moved.shape + rank);
  std::rotate(moved.strides + axis, moved.strides + axis + 1, moved.strides + rank);
  return moved;
}

void collapse(View* first, int count) {
  const std::span views(first, count);
  int rank = 0;
  for (int d = 0; d < first->rank; ++d) {
    const int64_t size = first->shape[d];
    if (size == 1) continue;
    const bool merges = rank > 0 && std::ranges::all_of(views, [&](const View& view) {
                          return view.strides[rank - 1] == view.strides[d] * size;
                        });
    if (!merges) ++rank;
    for (View& view : views) {
      view.shape[rank - 1] = merges ? view.shape[rank - 1] * size : size;
      view.strides[rank - 1] = view.strides[d];
    }
  }
  for (View& view : views) {
    if (rank == 0) view.shape[0] = view.strides[0] = 1;
    view.rank = std::max(rank, 1);
  }
}

}  // namespace kw
