// A strided window on memory: what every kernel reads and writes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/dtype.h"

namespace kw {

inline constexpr int kMaxRank = 32;

// Element `i` lies `sum(i * strides)` elements from `data`, which may have any alignment.
struct View {
  std::byte* data;
  DType dtype;
  int rank;
  int64_t shape[kMaxRank];
  int64_t strides[kMaxRank];

  int64_t item_size() const { return size_of(dtype); }
  int64_t size() const { return size(0, rank); }
  // The product of the sizes of dimensions `first` to `last - 1`.
  int64_t size(int first, int last) const;
  // Where item `number` of the first `count` dimensions starts, counted in row-major order.
  std::byte* at(int64_t number, int count) const;
  bool is_contiguous() const;
  // A row-major view of the same dtype and shape on other memory.
  View contiguous_at(std::byte* memory) const;
  // Each element once, however it is broadcast.
  View unbroadcast() const;
  // The same elements with dimension `axis` moved to the end.
  View with_axis_last(int axis) const;
};

// Drops the dimensions of size 1 and merges neighbours that step as one, in all of `count`
// non-empty views of one shape at once. The order of the elements stays, and so does one dimension.
void collapse(View* views, int count);

}  // namespace kw
