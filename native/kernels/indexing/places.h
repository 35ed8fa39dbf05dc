// Turns indices along an axis into byte offsets, a block at a time, for gather and scatter.
#pragma once

#include "kernels/copy/source.h"

namespace kw::KW_ISA {

// The byte offsets of a range of the view's elements, counted in row-major order.
void find_offsets(const View& view, int64_t first, int64_t count, int64_t* offsets);

// Packs the elements at `from + offsets[i]`, which have `size` bytes: 1, 2, 4 or 8.
void copy_elements(std::byte* to, const std::byte* from, const int64_t* offsets, int64_t count,
                   int64_t size);

// The places in `table` that `index` names, in the index's row-major order. Each is a cell: the
// neighbouring elements that one index moves together, because it is broadcast over them.
class Places {
 public:
  // The most cells that one `find` may ask for.
  static constexpr int64_t kBlock = 128;

  Places(const Context& context, const View& table, const View& index, int axis);

  // In elements.
  int64_t cell() const { return cell_; }
  const Source& indices() const { return indices_; }

  // `reader` reads `indices()`. Whatever those hold, every offset lies in the table.
  void find(Reader& reader, int64_t first, int64_t count, int64_t* offsets) const;

 private:
  View split_into_cells(const View& index, int axis);

  View origins_;  // Each cell's place if its index were 0.
  int64_t cell_ = 1;
  const int64_t length_;
  const int64_t step_;  // In bytes, along the axis.
  const Source indices_;
  // Where indices are dense, the table is fetched in order ahead of them, at this pace.
  double bytes_per_cell_ = 0;
  int64_t slab_bytes_ = 0;  // What the indices at one position before the axis can reach.
};

}  // namespace kw::KW_ISA
