// Runs several primitives on a few rows at a time, each block on one thread. The later ones find
// their rows in its cache, so a reduction and the chain that uses it read memory once.
#pragma once

#include <vector>

#include "runtime/primitives.h"

namespace kw {

// The compiler has seen that a row of each result needs only the same row of the earlier ones.
class RowGroup {
 public:
  struct Operand {
    View view;
    Region region;
    bool is_local;  // Nothing outside the group uses it, so each thread reuses one block of it.
  };
  struct Step {
    const Primitive* primitive;
    std::vector<Operand> operands;
    std::vector<int64_t> options;
    bool is_read_again;  // Its result, by a later step.
  };

  // The first `rank` dimensions of every view count rows.
  RowGroup(std::vector<Step> steps, int64_t rank, const Context& context);

  // Not if all the rows fit in the last-level cache anyway, or if one row is more than a block.
  bool pays() const { return axis_ >= 0; }
  double elements() const { return elements_; }
  Operand& operand(size_t step, size_t number) { return steps_[step].operands[number]; }
  void run(Engine& engine, const Cancel& cancel) const;

 private:
  View block_of(const Operand& operand, int64_t task, int worker, Access access) const;

  std::vector<Step> steps_;
  double elements_ = 0;  // Of all its views.
  int axis_ = -1;        // Blocks have one place in the dimensions before it.
  int64_t block_ = 0, blocks_ = 0, outer_ = 0;
};

}  // namespace kw
