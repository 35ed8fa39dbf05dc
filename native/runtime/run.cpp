#include "runtime/run.h"

#include <algorithm>

#include "core/clock.h"

namespace kw {
namespace {

// A step on a few elements costs less than the pool does, so small blocks are used again.
constexpr int64_t kSpareBytes = 1024;
constexpr size_t kMostSpares = 4;
// What a step costs whatever its size.
constexpr double kElementsPerStep = 64;
// So many nodes of a chain take as long as a step of their own.
constexpr size_t kNodesPerPass = 2;

}  // namespace

bool Run::resume(const Cancel& cancel, double most_elements) {
  View views[kMostViews];
  int64_t options[kMostOptions];
  for (; !cursor_.done(); cursor_.advance()) {
    const Instruction& step = cursor_.instruction();
    const double start = seconds_.empty() ? 0 : now();
    for (const uint32_t slot : step.born) allocate(slot);
    double elements = 0;
    if (step.primitive) {
      for (size_t i = 0; i < step.places.size(); ++i) {
        place(step, i, views[i]);
        elements = std::max<double>(elements, views[i].size());
      }
    }
    const size_t passes = 1 + step.options.size() / kOptionsPerNode / kNodesPerPass;
    if ((most_elements -= (elements + kElementsPerStep) * passes) < 0) return false;
    if (elements == 0) cancel.throw_if_stopped();  // Otherwise the kernel looks.
    if (step.primitive) {
      std::ranges::transform(step.options, options, [&](Register r) { return cursor_.size(r); });
      step.primitive->run(engine_, {views, step.places.size()}, {options, step.options.size()},
                          cancel);
    }
    if (step.kind == Instruction::Kind::kGroup) {
      if (const RowGroup group = group_at(step, cancel); group.pays()) {
        if ((most_elements -= group.elements()) < 0) return false;
        group.run(engine_, cancel);
        while (cursor_.position() + 1 < step.partner) cursor_.advance();
      }
    }
    for (const uint32_t slot : step.dead) release(slot);
    if (!seconds_.empty()) seconds_[cursor_.position()] += now() - start;
  }
  return true;
}

void Run::place(const Instruction& step, size_t number, View& view) const {
  const auto [slot, offset] = cursor_.resolve(step.places[number], view);
  memory_[slot].region.place(view, offset, step.primitive->access(number, step.places.size()));
}

RowGroup Run::group_at(const Instruction& rows, const Cancel& cancel) const {
  const std::span<const Instruction> all = cursor_.code().instructions();
  const auto body = all.subspan(cursor_.position() + 1, rows.partner - cursor_.position() - 1);
  const auto has = [](const auto& slots, uint32_t slot) {
    return std::ranges::count(slots, slot) > 0;
  };
  std::vector<RowGroup::Step> steps;
  for (const Instruction& each : body) {
    RowGroup::Step& step = steps.emplace_back(RowGroup::Step{each.primitive, {}, {}, false});
    for (size_t i = 0; i < each.places.size(); ++i) {
      const uint32_t slot = each.places[i].slot;
      const bool is_local = has(rows.born, slot) && has(all[rows.partner].dead, slot);
      step.operands.push_back({{}, memory_[slot].region, is_local});
      place(each, i, step.operands.back().view);
      for (size_t earlier = 0; earlier + 1 < steps.size(); ++earlier) {
        steps[earlier].is_read_again |= body[earlier].places.back().slot == slot;
      }
    }
    for (const Register option : each.options) step.options.push_back(cursor_.size(option));
  }
  const int64_t rank = checked_sum(cursor_.depth(), cursor_.size(rows.options[0]));
  return {std::move(steps), rank, engine_.context(cancel)};
}

void Run::allocate(uint32_t slot) {
  auto& [region, owned] = memory_[slot];
  if (region.origin) return;
  const int64_t bytes = cursor_.bytes(slot);
  if (const auto found = std::ranges::find(spare_, bytes, &Buffer::size); found != spare_.end()) {
    owned = std::move(*found);
    spare_.erase(found);
  } else {
    const Use use = cursor_.code().slots()[slot].is_result ? Use::kLasting : Use::kBrief;
    owned = std::make_unique<Buffer>(engine_.memory(), bytes, use);
  }
  region = Region::of(*owned);
}

void Run::release(uint32_t slot) {
  auto& [region, owned] = memory_[slot];
  if (owned && owned->size() <= kSpareBytes) {
    if (spare_.size() == kMostSpares) spare_.erase(spare_.begin());
    spare_.push_back(std::move(owned));
  }
  owned.reset();
  region = {};
}

}  // namespace kw
