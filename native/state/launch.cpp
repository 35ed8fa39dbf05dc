#include "state/launch.h"

#include <algorithm>
#include <cstring>

#include "core/clock.h"
#include "runtime/run.h"

namespace kw {

std::unique_ptr<Launch> Launch::start(Transaction& transaction,
                                      std::shared_ptr<const Executable> executable,
                                      std::span<const int64_t> arguments) {
  Sizes all = transaction.sizes_;
  all.insert(all.end(), arguments.begin(), arguments.end());
  std::optional<Sizes> sizes = executable->code.tape().evaluate(all);
  if (!sizes) return nullptr;
  return std::unique_ptr<Launch>(new Launch(transaction, std::move(executable), std::move(*sizes)));
}

Launch::Launch(Transaction& transaction, std::shared_ptr<const Executable> executable, Sizes sizes)
    : transaction_(transaction),
      session_(*transaction.session_),
      cpu_(*session_.cpu_),
      executable_(std::move(executable)),
      sizes_(std::move(sizes)) {
  for (const auto [name, slot] : executable_->effects.reads) {
    require(transaction.bound_.at(name) != nullptr, "the code reads a name that has nothing");
    names_[slot] = name;
  }
  for (size_t i = 0; i < executable_->outputs; ++i) outputs_.push_back(result(i));
}

int64_t Launch::size(Register where) const {
  require(sizes_.at(where) >= 0, "a size is negative");
  return sizes_[where];
}

Launch::Output Launch::result(size_t number) const {
  const Code& code = executable_->code;
  View view;
  const auto [slot, offset] = Cursor(code, sizes_).resolve(code.results().at(number), view);
  Spec spec{"", view.dtype, {view.shape, view.shape + view.rank}, "cpu"};
  spec.texture = executable_->textures.at(number);
  const int64_t start = spec.bytes() ? offset : 0;
  return {std::move(spec), {view.strides, view.strides + view.rank}, slot, start};
}

Device& Launch::device_of(bool on_cpu) const {
  require(on_cpu || executable_->accelerator, "the code has no other device");
  return on_cpu ? cpu_ : *executable_->accelerator;
}

Region Launch::region(uint32_t slot) const {
  // A writer may be growing the storage that a reader has pinned.
  const auto name = names_.find(slot);
  if (transaction_.writes_ || name == names_.end()) return slots_.at(slot).region();
  return transaction_.pins_.at(name->second)->region;
}

std::shared_ptr<Pin> Launch::pin(uint32_t slot, Pin::Holder holder) const {
  return names_.contains(slot) ? transaction_.pin(slots_.at(slot), holder) : nullptr;
}

int64_t Launch::size_in(uint32_t slot) const {
  const auto found = std::ranges::find(executable_->size_slots, slot, &Executable::SizeSlot::slot);
  require(found != executable_->size_slots.end(), "no size fills that slot");
  return sizes_.at(found->size);
}

int64_t Launch::output_bytes() const {
  int64_t bytes = 0;
  for (const Output& output : outputs_) bytes = checked_sum(bytes, output.spec.bytes());
  return bytes;
}

std::vector<uint32_t> Launch::unloaded() const {
  std::set<uint32_t> cold;
  for (const auto& [slot, name] : names_) {
    if (!transaction_.bound_[name]->window.storage) cold.insert(name);
  }
  for (const Write& write : executable_->effects.writes) {
    if (write.only_cuts) cold.erase(write.name);
  }
  return {cold.begin(), cold.end()};
}

int64_t Launch::bytes_needed() {
  const Code& code = executable_->code;
  std::vector<bool> given(code.slots().size());
  for (const auto& [slot, window] : slots_) given[slot] = true;
  auto [total, position] = code.peak(sizes_, given);
  int64_t largest = total;
  culprit_ = {-1, total ? static_cast<int64_t>(position) : -1};
  const std::vector<Write>& writes = executable_->effects.writes;
  for (size_t i = 0; i < writes.size(); ++i) {
    const int64_t bytes = bytes_needed(writes[i]);
    if (bytes > largest) largest = bytes, culprit_ = {static_cast<int64_t>(i), -1};
    if (__builtin_add_overflow(total, bytes, &total)) total = INT64_MAX;
  }
  return bytes_needed_ = total;
}

void Launch::give(uint32_t slot, Window window) {
  require(slot < executable_->code.slots().size() && !names_.contains(slot), "no such slot");
  require(window.storage != nullptr, "a slot needs memory");
  slots_[slot] = std::move(window);
}

void Launch::aim(size_t number, Window window) {
  const Output& output = outputs_.at(number);
  const bool allocated = executable_->code.slots()[output.slot].source == Slot::Source::kHost;
  const auto keeps = [&](const Write& write) { return write.slot == output.slot; };
  if (allocated && std::ranges::none_of(executable_->effects.writes, keeps)) {
    give(output.slot, std::move(window));
  } else {
    moves_.emplace_back(number, std::move(window));
  }
}

void Launch::run(const Cancel& cancel, bool keep, const Walk& walk, std::vector<double>* seconds) {
  const Effects& effects = executable_->effects;
  require(!std::exchange(has_run_, true), "a launch runs once");
  require(transaction_.writes_ || (effects.writes.empty() && effects.drops.empty()),
          "a reader can't write");
  require(unloaded().empty(), "a tensor is not loaded");
  culprit_ = {};
  for (const auto& [slot, name] : names_) {
    if (const Window& window = transaction_.bound_[name]->window; window.storage) {
      slots_[slot] = window;
    }
  }
  for (const Write& write : effects.writes) {
    ++culprit_.write;
    open(write, cancel);
  }
  culprit_ = {};
  if (walk) {
    for (const auto [slot, where] : executable_->size_slots) {
      give(slot, cpu_.allocate(sizeof(int64_t), cancel));
      std::memcpy(region(slot).origin, &sizes_.at(where), sizeof(int64_t));
    }
    walk(*this);
  } else {
    run_on_cpu(cancel, seconds);
  }
  cancel.throw_if_stopped();

  for (const uint32_t name : effects.drops) {
    transaction_.stage(name, nullptr);
    if (session_.stored_.key) transaction_.changes_[transaction_.names_[name]] = {true, {}, {}};
  }
  for (const Write& write : effects.writes) {
    ++culprit_.write;
    stage(write, cancel);
  }
  culprit_ = {};
  finish_outputs(keep);
  ++transaction_.runs_;
}

void Launch::run_on_cpu(const Cancel& cancel, std::vector<double>* seconds) {
  Run run(cpu_.engine(), executable_->code, sizes_);
  if (seconds) run.start_timing();
  executable_->give_constants(run, sizes_);
  for (const auto& [slot, window] : slots_) run.give(slot, region(slot));
  const auto resume = [&] {
    try {
      if (run.resume(cancel, kQuickWork)) return;
      cpu_.block([&] {
        if (batching_ != Batching::kNever) {
          batch_size_ = cpu_.batches().take_part(run, cancel, batching_);
        }
        run.resume(cancel);
      });
    } catch (const OverBudget&) {
      culprit_.instruction = run.cursor().position();
      throw;
    }
  };
  cpu_.within_budget(resume, cancel);
  culprit_ = {};
  for (const Place& result : executable_->code.results()) {
    if (auto block = run.take(result.slot)) slots_[result.slot] = cpu_.window_on(std::move(block));
  }
  if (seconds) *seconds = run.seconds();
}

void Launch::finish_outputs(bool keep) {
  for (Output& output : outputs_) {
    output.window = slots_.at(output.slot);
    output.spec.device = output.window.storage->device().name();
    output.pin = pin(output.slot, keep ? Pin::Holder::kResult : Pin::Holder::kDownload);
  }
  for (auto& [number, target] : moves_) {
    Output& output = outputs_[number];
    const Region from = output.pin ? output.pin->region : output.window.region();
    cpu_.copy(from, output.offset * size_of(output.spec.dtype), target.region(),
              output.spec.bytes(), Cancel());
    output.window = std::move(target), output.offset = 0, output.pin = nullptr;
  }
}

std::vector<TensorPtr> Launch::results(std::span<const std::string> names) {
  require(has_run_ && names.size() == outputs_.size(), "each output needs a name");
  std::vector<TensorPtr> results;
  for (Output& output : outputs_) {
    require(output.window.storage && output.window.storage->can_be_named() && output.offset == 0,
            "a result needs its own memory");
    output.spec.name = names[results.size()];
    results.push_back(std::make_shared<const Tensor>(
        Tensor{output.spec, output.window, {}, nullptr, output.strides, output.pin}));
  }
  return results;
}

void Launch::append_bytes(const Output& output, std::string& text) const {
  const int64_t start = text.size(), bytes = output.spec.bytes();
  text.resize(start + bytes);
  cpu_.copy(output.pin ? output.pin->region : output.window.region(),
            output.offset * size_of(output.spec.dtype),
            {reinterpret_cast<std::byte*>(text.data()) + start, 0, bytes}, bytes, Cancel());
}

void Launch::remember(std::string id, int64_t fingerprint, Charge charge, const Cancel& cancel) {
  require(has_run_ && transaction_.writes_, "only a write that has run has a receipt");
  const auto charge_owner = [&](int64_t bytes) {
    return std::make_shared<Reservation>(session_.owner_.receipts, bytes);
  };
  Receipt receipt{std::move(id), fingerprint, nullptr, now(), charge == Charge::kWithReply};
  if (charge >= Charge::kAlways) receipt.charges[0] = cpu_.reserve(kEntryBytes, cancel);
  if (charge == Charge::kIfFree) receipt.charges[0] = cpu_.reserve_if_free(kEntryBytes);
  if (receipt.charges[0]) receipt.charges[1] = charge_owner(kEntryBytes);

  const bool kept = !outputs_.empty() && !outputs_[0].spec.name.empty();
  const int64_t cost = reply_cost(outputs_.size(), kept ? 0 : output_bytes());
  if (cost > 0 && (cost <= kMostReplyBytes || receipt.reply_stays)) {
    try {
      receipt.reply_charges[0] = cpu_.reserve(cost, cancel);
      receipt.reply_charges[1] = charge_owner(cost);
    } catch (const std::exception&) {
      if (receipt.reply_stays) throw;  // Any other write stands, and a retry is told so.
    }
  }
  if (cost == 0 || receipt.reply_charges[0]) {
    auto reply = std::make_shared<Reply>();
    for (const Output& output : outputs_) {
      reply->emplace_back(output.spec, "");
      if (!kept) append_bytes(output, reply->back().second);
    }
    receipt.reply = std::move(reply);
  }
  transaction_.receipts_.push_back(std::move(receipt));
}

}  // namespace kw
