// Walks a program's loops and branches. It touches no tensor, so every device can use it.
#pragma once

#include "runtime/code.h"

namespace kw {

// Where a view lies: `offset` elements into the storage of a slot that is not a loop's row.
struct Address {
  uint32_t slot = 0;
  int64_t offset = 0;
};

class Cursor {
 public:
  // Both must outlive it, and `sizes` must come from the code's tape.
  Cursor(const Code& code, const Sizes& sizes) : code_(code), sizes_(sizes) {}

  const Code& code() const { return code_; }
  bool done() const { return position_ == code_.instructions().size(); }
  size_t position() const { return position_; }
  const Instruction& instruction() const { return code_.instructions()[position_]; }
  // At a branch, `predicate` is the value of its place.
  void advance(bool predicate = false);
  // The loops that it is in.
  size_t depth() const { return loops_.size(); }

  int64_t size(Register where) const { return sizes_[where]; }
  // What the slot takes for the current rows.
  int64_t bytes(uint32_t slot) const;
  // Fills in all of `view` but its data, for the current rows.
  Address resolve(const Place& place, View& view) const;

 private:
  struct Loop {
    size_t position;
    int64_t rows_left;  // The current block's among them.
    int64_t rows;       // In the current block.
  };
  struct Rows {
    Address first;
    int64_t strides[kMostLoops] = {};
  };

  bool enter(const Instruction& loop);
  bool repeat(const Instruction& loop);

  const Code& code_;
  const Sizes& sizes_;
  size_t position_ = 0;
  std::vector<Loop> loops_;
  std::vector<Rows> rows_;  // By slot, from the first loop on.
};

}  // namespace kw
