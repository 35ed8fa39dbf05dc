#include "state/session.h"

#include <utility>

#include "core/clock.h"

namespace kw {
namespace {

const TensorPtr kAbsent;

}  // namespace

Session::Session(std::shared_ptr<Cpu> cpu, std::shared_ptr<ReceiptLedger> ledger, Owner owner,
                 Stored stored, int64_t first_identity)
    : cpu_(std::move(cpu)),
      owner_(std::move(owner)),
      stored_(stored),
      receipts_(std::move(ledger), stored.key),
      owners_charge_(owner_.tensors, 0),
      next_identity_(first_identity) {}

TensorPtr Session::find(std::string_view name) const {
  const Lock held = lock();
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? nullptr : found->second;
}

std::vector<TensorPtr> Session::list(std::string_view after, size_t most) const {
  std::vector<TensorPtr> page;
  const Lock held = lock();
  for (auto at = tensors_.upper_bound(after); at != tensors_.end() && page.size() < most; ++at) {
    page.push_back(at->second);
  }
  return page;
}

int64_t Session::tensor_count() const {
  const Lock held = lock();
  return tensors_.size();
}

int64_t Session::tensor_bytes() const {
  const Lock held = lock();
  return tensor_bytes_;
}

bool Session::has_writer() const {
  const Lock held = lock();
  return has_writer_;
}

void Session::add_result(TensorPtr result) {
  require(result && result->is_result(), "only a result can be added as one");
  const Lock held = lock();
  if (!closed_) results_[result->spec.name].swap(result);
}

void Session::remove_result(const std::string& name) {
  Tensors::node_type removed;
  const Lock held = lock();
  removed = results_.extract(name);
}

void Session::add_stored(Spec spec, History history) {
  require(spec.shape.size() <= kMaxRank, "a tensor has too many dimensions");
  const Window nowhere{nullptr, {0, spec.bytes()}};
  auto tensor =
      std::make_shared<const Tensor>(Tensor{std::move(spec), nowhere, std::move(history)});
  const Lock held = lock();
  tensor = replace(tensor->spec.name, tensor);
}

bool Session::can_unload(std::string_view name) const {
  const Lock held = lock();
  return is_idle(name);
}

bool Session::unload(std::string_view name) {
  TensorPtr loaded;
  const Lock held = lock();
  if (!is_idle(name)) return false;
  auto cold = std::make_shared<Tensor>(*lookup(name));
  cold->window.storage = nullptr;
  loaded = replace(cold->spec.name, cold);
  return true;
}

void Session::tidy_if_idle() {
  if (const Lock held = lock(); has_writer_ || untidy_.empty()) {
    return;
  } else {
    has_writer_ = true;
  }
  tidy();
  end_turn();
}

void Session::close() {
  Tensors tensors, results;
  receipts_.clear();
  const Lock held = lock();
  closed_ = true;
  tensors.swap(tensors_), results.swap(results_);
  owners_charge_.resize(tensor_bytes_ = 0);
  monitor_->changed.notify_all();
}

void Session::wait(const Cancel& cancel, const std::function<bool()>& attempt) {
  cpu_->block([&] {
    for (Lock held = lock(); !attempt(); monitor_->changed.wait_until(held, after(kPollSeconds))) {
      cancel.throw_if_stopped();
    }
  });
}

const TensorPtr& Session::lookup(std::string_view name) const {
  if (const auto found = tensors_.find(name); found != tensors_.end()) return found->second;
  const auto found = results_.find(name);
  return found == results_.end() ? kAbsent : found->second;
}

bool Session::is_idle(std::string_view name) const {
  const TensorPtr& tensor = lookup(name);
  const Storage* storage = tensor && !tensor->is_result() ? tensor->window.storage.get() : nullptr;
  return storage && storage->pins.empty() && storage->use == Storage::Use::kNone;
}

TensorPtr Session::replace(const std::string& name, TensorPtr tensor) {
  if (closed_) return tensor;
  const auto place = tensors_.try_emplace(name).first;
  if (tensor) tensor_bytes_ += tensor->window.bytes.size();
  place->second.swap(tensor);
  if (tensor) tensor_bytes_ -= tensor->window.bytes.size();
  if (!place->second) tensors_.erase(place);
  owners_charge_.resize(tensor_bytes_ + kEntryBytes * tensors_.size());
  return tensor;
}

void Session::tidy() {
  std::erase_if(untidy_, [&](const std::string& name) {
    try {
      const TensorPtr tensor = find(name);
      return !tensor || !tensor->window.storage || tidy(*tensor);
    } catch (const std::exception&) {  // No room for a copy, or a lost device. The commit stands.
      return false;
    }
  });
}

// Gives the bytes from the first that is pinned to the last.
Range Session::trim(const Tensor& tensor) {
  Storage& storage = *tensor.window.storage;
  Range pinned{INT64_MAX, 0};
  const auto joined = [](Range a, Range b) {
    return Range{std::min(a.begin, b.begin), std::max(a.end, b.end)};
  };
  {
    const Lock held = lock();
    for (const Pin* pin : storage.pins) pinned = joined(pinned, pin->window.bytes);
  }
  storage.device().trim(storage, joined(tensor.window.bytes, pinned), *monitor_);
  return pinned;
}

// Says whether there is no more to give back.
bool Session::tidy(const Tensor& tensor) {
  const Storage& storage = *tensor.window.storage;
  Device& device = storage.device();
  const Range own = tensor.window.bytes;
  const int64_t truncated = storage.extent().end - own.end, allowed = allowed_slack(own.size());
  const Range pinned = trim(tensor);

  // The rows move only if memory that nobody reads can be had no other way. That is so on a GPU,
  // and once a ring has left a result that views it far behind.
  const int64_t unread = own.begin - std::max(storage.extent().begin, pinned.end);
  const bool shrank = !device.is_cpu() && truncated > std::max(own.size(), allowed);
  if ((unread > allowed || shrank) && own.size() <= device.room()) {
    auto moved = std::make_shared<Tensor>(tensor);
    moved->window = device.clone(tensor.window, tensor.spec.dtype, Cancel());
    TensorPtr old;
    const Lock held = lock();
    old = replace(tensor.spec.name, moved);
    return true;
  }
  return own.begin <= pinned.begin && pinned.end <= own.end;
}

void Session::end_turn() {
  const Lock held = lock();
  has_writer_ = false;
  monitor_->changed.notify_all();
}

}  // namespace kw
