#include "runtime/code.h"

#include <algorithm>
#include <utility>

namespace kw {
namespace {

using enum Instruction::Kind;
using enum Slot::Source;

constexpr size_t kNever = SIZE_MAX;

}  // namespace

Code::Code(Tape tape, std::vector<Slot> slots, std::vector<Instruction> instructions,
           std::vector<Place> results)
    : tape_(std::move(tape)),
      slots_(std::move(slots)),
      instructions_(std::move(instructions)),
      results_(std::move(results)) {
  for (const Slot& slot : slots_) require(slot.bytes < tape_.registers(), "no such register");
  for (const Place& result : results_) check(result, 0);
  check_instructions();
  find_lifetimes();
  find_next_weights();
}

size_t Code::bytes() const {
  constexpr size_t kPerAllocation = 32;
  size_t total = tape_.registers() * sizeof(Tape::Step) + slots_.size() * sizeof(Slot);
  for (const Instruction& instruction : instructions_) {
    total += sizeof instruction + 4 * kPerAllocation;
    for (const Place& place : instruction.places) {
      total += sizeof place + kPerAllocation + place.dimensions.size() * sizeof(Place::Dimension);
    }
  }
  return total;
}

void Code::check(const Place& place, size_t depth) const {
  require(place.slot < slots_.size(), "no such slot");
  require(slots_[place.slot].depth <= depth, "a slot is used outside its loop");
  require(place.dimensions.size() + depth <= kMaxRank, "a view has too many dimensions");
  Register last = place.offset;
  for (const auto [size, stride] : place.dimensions) last = std::max({last, size, stride});
  require(last < tape_.registers(), "no such register");
}

void Code::check_instructions() {
  std::vector<size_t> open;  // The loops and branches around an instruction.
  size_t depth = 0, group = kNever;
  for (size_t position = 0; position < instructions_.size(); ++position) {
    auto& [kind, primitive, places, options, partner, next_weight, born, dead] =
        instructions_[position];
    for (const Register option : options) require(option < tape_.registers(), "no such register");
    if (kind == kPrimitive) {
      require(primitive->takes(places.size(), options.size()),
              "a primitive has the wrong views or options");
      for (const Place& place : places) check(place, depth);
    } else if (group != kNever) {
      require(kind == kEnd && places.empty() && options.empty() && group + 1 < position,
              "a group needs primitives, and only those");
      partner = std::exchange(group, kNever);
      instructions_[partner].partner = position;
    } else if (kind == kGroup) {
      require(places.empty() && options.size() == 1, "a group has the wrong views or options");
      group = position;
    } else if (kind == kLoop) {
      require(!places.empty() && places.size() % 2 == 0 && options.size() == 1,
              "a loop has the wrong views or options");
      for (size_t i = 0; i < places.size(); i += 2) {
        check(places[i], depth);
        check(places[i + 1], depth + 1);
        require(!places[i].dimensions.empty() && slots_[places[i + 1].slot].source == kRow,
                "a loop needs tensors with rows, and slots for them");
      }
      open.push_back(position);
      require(++depth <= kMostLoops, "loops nest too deep");
    } else if (kind == kBranch) {
      require(places.size() == 1 && options.size() == 1 && places[0].dtype == DType::kBool &&
                  places[0].dimensions.empty(),
              "a branch needs one bool, and one option");
      check(places[0], depth);
      open.push_back(position);
    } else {
      require(!open.empty() && open.back() + 1 < position && places.empty() && options.empty(),
              "an end needs a loop or a branch with a body");
      partner = open.back();
      instructions_[partner].partner = position;
      depth -= instructions_[partner].kind == kLoop;
      open.pop_back();
    }
  }
  require(open.empty() && group == kNever, "a loop, a branch or a group has no end");
}

void Code::find_lifetimes() {
  std::vector<size_t> first_use(slots_.size(), kNever), last_use = first_use, open, around;
  for (size_t position = 0; position < instructions_.size(); ++position) {
    const Instruction& instruction = instructions_[position];
    around.push_back(open.empty() ? kNever : open.back());
    if (instruction.kind == kLoop || instruction.kind == kBranch) open.push_back(position);
    if (!open.empty() && instructions_[open.back()].partner == position) open.pop_back();
    for (const Place& place : instruction.places) {
      const Slot& slot = slots_[place.slot];
      if (slot.source != kHost && slot.source != kDevice) continue;
      first_use[place.slot] = std::min(first_use[place.slot], position);
      // A body may repeat or be skipped, so what it takes from outside is freed at its end.
      const auto outermost = std::ranges::lower_bound(open, first_use[place.slot]);
      last_use[place.slot] = outermost == open.end() ? position : instructions_[*outermost].partner;
    }
  }
  for (const Place& result : results_) {
    last_use[result.slot] = kNever;
    slots_[result.slot].is_result = true;
  }
  for (uint32_t slot = 0; slot < slots_.size(); ++slot) {
    size_t first = first_use[slot];
    if (first == kNever) continue;
    // What outlasts a branch is allocated whether or not that runs.
    for (; around[first] != kNever; first = around[first]) {
      const Instruction& outer = instructions_[around[first]];
      if (outer.kind != kBranch || last_use[slot] < outer.partner) break;
    }
    instructions_[first].born.push_back(slot);
    if (last_use[slot] != kNever) instructions_[last_use[slot]].dead.push_back(slot);
  }
}

void Code::find_next_weights() {
  Instruction* last = nullptr;
  for (Instruction& each : instructions_) {
    // A loop is likelier to repeat than to end, and its own weights should stay in the cache.
    if (each.kind == kEnd && instructions_[each.partner].kind == kLoop) last = nullptr;
    if (!each.primitive || !each.primitive->is_product()) continue;
    const uint32_t slot = each.places[1].slot;
    if (last && slots_[slot].source == kGiven) last->next_weight = slot;
    last = &each;
  }
}

Code::Peak Code::peak(const Sizes& sizes, const std::vector<bool>& given) const {
  // Past any memory, and small enough that the sum over every slot fits.
  const int64_t most = INT64_MAX / (slots_.size() + 1);
  const auto bytes = [&](uint32_t slot) {
    const bool counts = slots_[slot].source == kHost && !given[slot];
    return counts ? std::clamp<int64_t>(sizes[slots_[slot].bytes], 0, most) : 0;
  };
  Peak peak;
  int64_t held = 0;
  for (size_t position = 0; position < instructions_.size(); ++position) {
    const Instruction& instruction = instructions_[position];
    for (const uint32_t slot : instruction.born) held += bytes(slot);
    if (held > peak.bytes) peak = {held, position};
    for (const uint32_t slot : instruction.dead) held -= bytes(slot);
    if (instruction.kind == kLoop && sizes[instruction.places[0].dimensions[0].size] == 0) {
      position = instruction.partner - 1;
    }
  }
  return peak;
}

}  // namespace kw
