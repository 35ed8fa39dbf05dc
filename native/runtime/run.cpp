#include "runtime/run.h"

#include <algorithm>
#include <utility>

#include "core/clock.h"

namespace kw {
namespace {

// A step on a few elements costs less than the pool does, so small blocks are used again.
constexpr int64_t kSpareBytes = 16 << 10;
constexpr size_t kMostSpares = 8;
// What a step costs whatever its size.
constexpr double kElementsPerStep = 64;
// So many nodes of a chain take as long as a step of their own.
constexpr size_t kNodesPerPass = 2;
constexpr double kMultiplicationsPerElement = 32;

// About as many as a product makes.
double multiplications(Views views) {
  const View& rows = views.front();
  return 1.0 * views.back().size() * (rows.rank ? rows.shape[rows.rank - 1] : 1);
}

}  // namespace

bool Run::resume(const Cancel& cancel, double most_elements) {
  return go_on(cancel, most_elements, false);
}

bool Run::resume_to_product(const Cancel& cancel, double most_elements) {
  product_.reset();
  go_on(cancel, most_elements, true);
  return product_.has_value();
}

void Run::pass_product() {
  for (const uint32_t slot : cursor_.instruction().dead) release(slot);
  cursor_.advance();
}

bool Run::go_on(const Cancel& cancel, double most_elements, bool stops_at_products) {
  for (;;) {
    try {
      return run_steps(cancel, most_elements, stops_at_products);
    } catch (const OverBudget&) {
      bool freed = !std::exchange(spare_, {}).empty();
      for (auto& [region, owned] : memory_) freed |= owned && owned->drop_surplus();
      if (!freed) throw;
    }
  }
}

bool Run::run_steps(const Cancel& cancel, double& most_elements, bool stops_at_products) {
  for (; !cursor_.done(); cursor_.advance(predicate())) {
    const Instruction& step = cursor_.instruction();
    const double start = seconds_.empty() ? 0 : now();
    for (const uint32_t slot : step.born) allocate(slot);
    const Views views(views_, step.primitive ? step.places.size() : 0);
    const Options options(options_, step.options.size());
    double elements = 0;
    for (size_t i = 0; i < views.size(); ++i) {
      place(step, i, views_[i]);
      elements = std::max<double>(elements, views[i].size());
    }
    std::ranges::transform(step.options, options_, [&](Register r) { return cursor_.size(r); });
    const bool is_product = step.primitive && step.primitive->is_product();
    if (is_product) {
      const Region next = step.next_weight ? memory_[*step.next_weight].region : Region{};
      engine_.announce(next.origin, next.high);
    }
    if (is_product && stops_at_products) {
      ++products_met_;
      if ((product_ = Product::of(*step.primitive, views, options))) return false;
      elements = std::max(elements, multiplications(views) / kMultiplicationsPerElement);
    }
    const size_t passes = 1 + step.options.size() / kOptionsPerNode / kNodesPerPass;
    if ((most_elements -= (elements + kElementsPerStep) * passes) < 0) return false;
    if (elements == 0) cancel.throw_if_stopped();  // Otherwise the kernel looks.
    if (step.primitive) step.primitive->run(engine_, views, options, cancel);
    if (step.kind == Instruction::Kind::kGroup) {
      if (RowGroup group = group_here(cancel); group.pays() && has_room_for_group()) {
        if ((most_elements -= group.elements()) < 0) return false;
        run_group(group, cancel);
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

// False unless this is a branch.
bool Run::predicate() const {
  const Instruction& step = cursor_.instruction();
  if (step.kind != Instruction::Kind::kBranch) return false;
  View view;
  const auto [slot, offset] = cursor_.resolve(step.places[0], view);
  memory_[slot].region.place(view, offset, Access::kRead);
  return *view.data != std::byte{0};
}

// Of the group that starts here.
std::span<const Instruction> Run::members() const {
  const size_t first = cursor_.position() + 1;
  return std::span(cursor_.code().instructions())
      .subspan(first, cursor_.instruction().partner - first);
}

// Its views have no memory yet.
RowGroup Run::group_here(const Cancel& cancel) const {
  const auto among = [&](std::vector<uint32_t> Instruction::* slots, uint32_t slot) {
    return std::ranges::any_of(members(), [&](const Instruction& each) {
      return std::ranges::count(each.*slots, slot) > 0;
    });
  };
  std::vector<RowGroup::Step> steps;
  for (const Instruction& each : members()) {
    RowGroup::Step& step = steps.emplace_back(RowGroup::Step{each.primitive, {}, {}, false});
    for (const Place& place : each.places) {
      const bool is_local =
          among(&Instruction::born, place.slot) && among(&Instruction::dead, place.slot);
      cursor_.resolve(place, step.operands.emplace_back(RowGroup::Operand{{}, {}, is_local}).view);
      for (size_t earlier = 0; earlier + 1 < steps.size(); ++earlier) {
        steps[earlier].is_read_again |= members()[earlier].places.back().slot == place.slot;
      }
    }
    for (const Register option : each.options) step.options.push_back(cursor_.size(option));
  }
  const int64_t rank = checked_sum(cursor_.depth(), cursor_.size(cursor_.instruction().options[0]));
  return {std::move(steps), rank, engine_.context(cancel)};
}

// A group holds all its results at once. Without ample room, its steps run one by one.
bool Run::has_room_for_group() const {
  double bytes = 0;
  for (const Instruction& each : members()) {
    for (const uint32_t slot : each.born)
      bytes += memory_[slot].region.origin ? 0 : cursor_.bytes(slot);
  }
  return 2 * bytes <= engine_.memory()->room();
}

void Run::run_group(RowGroup& group, const Cancel& cancel) {
  const std::span<const Instruction> steps = members();
  for (size_t s = 0; s < steps.size(); ++s) {
    for (const uint32_t slot : steps[s].born) allocate(slot);
    for (size_t i = 0; i < steps[s].places.size(); ++i) {
      RowGroup::Operand& operand = group.operand(s, i);
      place(steps[s], i, operand.view);
      operand.region = memory_[steps[s].places[i].slot].region;
    }
  }
  group.run(engine_, cancel);
  for (const Instruction& each : steps) {
    for (const uint32_t slot : each.dead) release(slot);
    cursor_.advance();
  }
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
