#include "runtime/region.h"

#include <algorithm>

namespace kw {

void Region::widen(int64_t size, int64_t byte_stride) {
  const int64_t reach = checked_product(size - 1, byte_stride);
  int64_t& end = reach < 0 ? low : high;
  end = checked_sum(end, reach);
}

void Region::place(View& view, int64_t offset, Access access) const {
  if (access == Access::kWrite && !writable) throw std::invalid_argument("a view is read-only");
  bool empty = false;
  for (int d = 0; d < view.rank; ++d) {
    if (view.shape[d] < 0) throw std::invalid_argument("a view has a negative size");
    empty |= view.shape[d] == 0;
  }
  view.data = origin;
  // A stride that is never taken may be anything, and would only invite overflow.
  if (empty) return void(std::fill_n(view.strides, view.rank, 0));

  const int64_t item = view.item_size(), start = checked_product(offset, item);
  Region reach{origin, start, checked_sum(start, item)};
  int64_t widest_bytes = sizeof(int64_t);  // So that no kernel's arithmetic overflows.
  for (int d = 0; d < view.rank; ++d) {
    if (view.shape[d] == 1) view.strides[d] = 0;
    widest_bytes = checked_product(widest_bytes, view.shape[d]);
    reach.widen(view.shape[d], checked_product(view.strides[d], item));
  }
  if (reach.low < low || reach.high > high) {
    throw std::invalid_argument("a view reaches outside its storage");
  }
  view.data += start;
}

}  // namespace kw
