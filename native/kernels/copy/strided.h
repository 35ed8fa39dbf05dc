// Moves any range of a view's elements, counted in row-major order, to or from contiguous memory.
#pragma once

#include "core/view.h"
#include "kernels/copy/shuffle.h"

namespace kw::KW_ISA {

class Strided {
 public:
  explicit Strided(const View& view);

  // The address of element `first` if `count` elements follow each other from there, or else null.
  std::byte* find_contiguous(int64_t first, int64_t count) const {
    if (stride_ != item_size_) return nullptr;
    return view_.rank == 1 ? view_.data + first * item_size_ : find_in_row(first, count);
  }

  void gather(int64_t first, int64_t count, std::byte* to) const;
  void scatter(int64_t first, int64_t count, const std::byte* from, bool stream) const;

  // After this many elements the view repeats itself, because the outer dimensions are broadcast.
  int64_t period() const;
  // The memory traffic for one element, in bytes.
  int64_t cost() const;
  // The cache that the elements take, in bytes. Those that are broadcast count once.
  int64_t footprint() const;
  // The bytes from the first element to the end of the highest. A destination's gaps belong to its
  // footprint, since other copies fill them.
  int64_t reach() const { return limit_ - view_.data; }

 private:
  std::byte* find_in_row(int64_t first, int64_t count) const;
  template <class Visitor>
  void for_each_rows(int64_t first, int64_t count, Visitor visitor) const;
  template <class T>
  void gather_rows(const std::byte* from, int64_t rows, int64_t run, std::byte* to) const;
  template <class T>
  void gather_cells(const std::byte* from, int64_t cells, std::byte* to) const;

  View view_;  // Collapsed. A row is its last dimension.
  int64_t item_size_;
  int64_t stride_;    // In bytes, along a row.
  int64_t row_step_;  // In bytes, from a row to the next.
  CellLayout cell_;   // A whole row if rows are short, or else one element.
  Shuffle shuffle_;
  const std::byte* limit_;  // The end of the highest element.
};

}  // namespace kw::KW_ISA
