#include "runtime/cursor.h"

#include <algorithm>

namespace kw {
namespace {

// Enough to keep every thread busy, and little enough that a body's intermediates stay in cache.
constexpr int64_t kBlockBytes = 8 << 20;

}  // namespace

void Cursor::advance(bool predicate) {
  using enum Instruction::Kind;
  if (const Instruction& last = instruction(); last.kind == kLoop || last.kind == kBranch) {
    const bool enters = last.kind == kLoop ? enter(last) : predicate == size(last.options[0]);
    position_ = enters ? position_ + 1 : last.partner;
    return;
  }
  ++position_;
  if (loops_.empty()) return;
  const size_t start = loops_.back().position;
  const Instruction& loop = code_.instructions()[start];
  if (position_ == loop.partner && repeat(loop)) position_ = start + 1;
}

int64_t Cursor::bytes(uint32_t number) const {
  const Slot& slot = code_.slots()[number];
  int64_t bytes = size(slot.bytes);
  for (size_t d = 0; d < slot.depth; ++d) bytes = checked_product(bytes, loops_[d].rows);
  return bytes;
}

Address Cursor::resolve(const Place& place, View& view) const {
  view.dtype = place.dtype;
  view.rank = 0;
  for (const Loop& loop : loops_) {
    view.shape[view.rank] = loop.rows;
    view.strides[view.rank++] = 0;
  }
  for (const auto [length, stride] : place.dimensions) {
    view.shape[view.rank] = size(length);
    view.strides[view.rank++] = size(stride);
  }
  const Slot& slot = code_.slots()[place.slot];
  if (slot.depth == 0) return {place.slot, size(place.offset)};
  if (slot.source == Slot::Source::kRow) {
    const auto& [first, strides] = rows_[place.slot];
    std::copy_n(strides, slot.depth, view.strides);
    return {first.slot, checked_sum(first.offset, size(place.offset))};
  }
  int64_t stride = size(slot.bytes) / view.item_size();
  for (size_t d = slot.depth; d-- > 0; stride = checked_product(stride, loops_[d].rows)) {
    view.strides[d] = stride;
  }
  return {place.slot, size(place.offset)};
}

bool Cursor::enter(const Instruction& loop) {
  const int64_t rows = size(loop.places[0].dimensions[0].size), row_bytes = size(loop.options[0]);
  if (rows <= 0 || row_bytes <= 0) return false;
  rows_.resize(code_.slots().size());
  for (size_t i = 0; i < loop.places.size(); i += 2) {
    View whole;
    Rows& current = rows_[loop.places[i + 1].slot];
    current.first = resolve(loop.places[i], whole);
    std::copy_n(whole.strides, loops_.size() + 1, current.strides);
  }
  int64_t block = kBlockBytes / row_bytes;
  for (const Loop& outer : loops_) block /= outer.rows;
  loops_.push_back({position_, rows, std::clamp<int64_t>(block, 1, rows)});
  return true;
}

bool Cursor::repeat(const Instruction& loop) {
  auto& [position, rows_left, rows] = loops_.back();
  rows_left -= rows;
  if (rows_left == 0) {
    loops_.pop_back();
    return false;
  }
  for (size_t i = 1; i < loop.places.size(); i += 2) {
    auto& [first, strides] = rows_[loop.places[i].slot];
    first.offset = checked_sum(first.offset, checked_product(rows, strides[loops_.size() - 1]));
  }
  rows = std::min(rows, rows_left);
  return true;
}

}  // namespace kw
