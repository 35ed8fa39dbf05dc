#include "state/executable.h"

namespace kw {

size_t Executable::bytes() const {
  size_t total = code.bytes() + effects.reads.size() * sizeof(Effects::Read);
  for (const Write& write : effects.writes) {
    total += sizeof write + write.ranges.size() * sizeof(Write::Elements) +
             write.journals.size() * sizeof(Journal);
  }
  return total;
}

void Executable::give_constants(Run& run, const Sizes& sizes) const {
  for (const auto& [slot, region] : constants) run.give(slot, region);
  for (const auto [slot, where] : size_slots) {
    auto* size = reinterpret_cast<std::byte*>(const_cast<int64_t*>(&sizes.at(where)));
    run.give(slot, {size, 0, sizeof(int64_t), false});
  }
}

}  // namespace kw
