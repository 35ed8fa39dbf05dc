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
        const auto [slot, offset] = cursor_.resolve(step.places[i], views[i]);
        memory_[slot].region.place(views[i], offset, step.primitive->access(i, step.places.size()));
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
    for (const uint32_t slot : step.dead) release(slot);
    if (!seconds_.empty()) seconds_[cursor_.position()] += now() - start;
  }
  return true;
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
