// One run of a program on the CPU: its memory, and how far it has come.
#pragma once

#include <limits>
#include <memory>

#include "runtime/cursor.h"
#include "runtime/product.h"
#include "runtime/rows.h"

namespace kw {

class Run {
 public:
  static constexpr double kNoLimit = std::numeric_limits<double>::max();

  Run(Engine& engine, const Code& code, const Sizes& sizes)
      : engine_(engine), cursor_(code, sizes), memory_(code.slots().size()) {}

  // The memory must outlive the run.
  void give(uint32_t slot, const Region& region) { memory_.at(slot).region = region; }

  // Goes on to the end, and says so, unless that would touch over `most_elements`. After
  // OverBudget it can be resumed too, since a kernel's sources stay as they were.
  bool resume(const Cancel& cancel, double most_elements = kNoLimit);

  // As `resume`, but it also stops before a `Product`, and says whether that is why. The caller
  // then computes it, and calls `pass_product`.
  bool resume_to_product(const Cancel& cancel, double most_elements = kNoLimit);
  const Product& product() const { return *product_; }
  void pass_product();
  // Of any size, so that it measures the progress of runs whose sizes differ.
  int64_t products_met() const { return products_met_; }

  // From here on, `seconds` has the time that each instruction has taken.
  void start_timing() { seconds_.assign(cursor_.code().instructions().size(), 0); }
  const std::vector<double>& seconds() const { return seconds_; }

  const Cursor& cursor() const { return cursor_; }
  // A result's memory, or null if it was given or taken already.
  std::unique_ptr<Buffer> take(uint32_t slot) { return std::move(memory_.at(slot).owned); }

 private:
  struct Memory {
    Region region;
    std::unique_ptr<Buffer> owned;
  };

  bool go_on(const Cancel& cancel, double most_elements, bool stops_at_products);
  bool run_steps(const Cancel& cancel, double& most_elements, bool stops_at_products);
  void place(const Instruction& step, size_t number, View& view) const;
  bool predicate() const;
  std::span<const Instruction> members() const;
  RowGroup group_here(const Cancel& cancel) const;
  bool has_room_for_group() const;
  void run_group(RowGroup& group, const Cancel& cancel);
  void allocate(uint32_t slot);
  void release(uint32_t slot);

  Engine& engine_;
  Cursor cursor_;
  std::vector<Memory> memory_;
  std::vector<std::unique_ptr<Buffer>> spare_;
  std::vector<double> seconds_;
  View views_[kMostViews];  // Of the current step.
  int64_t options_[kMostOptions];
  std::optional<Product> product_;
  int64_t products_met_ = 0;
};

}  // namespace kw
