#include "state/transaction.h"

#include <algorithm>

namespace kw {
namespace {

using enum Storage::Use;

bool is_overwritten(const TensorPtr& tensor) {
  return tensor && !tensor->is_result() && tensor->window.storage &&
         tensor->window.storage->use == kOverwritten;
}

}  // namespace

Transaction::Transaction(std::shared_ptr<Session> shared, bool writes, const Cancel& cancel)
    : session_(std::move(shared)), writes_(writes) {
  if (!writes) return;
  Session& session = *session_;
  session.until(cancel, [&] {
    if (session.closed_) throw Closed();
    return !std::exchange(session.has_writer_, true);
  });
  session.tidy();  // Its readers may be gone by now.
}

Transaction::~Transaction() {
  if (!writes_) return;
  undo();
  pins_.clear(), bound_.clear(), unpublished_.clear();
  session_->tidy();
  {
    const Session::Lock held = session_->lock();
    for (const auto& storage : claimed_) storage->use = kNone;
  }
  claimed_.clear();
  session_->end_turn();
}

std::string Transaction::bind(std::vector<std::string> names, const Cancel& cancel) {
  names_ = std::move(names);
  bound_.clear(), sizes_.clear();
  if (!writes_) pins_.clear();
  if (Session::Lock held = session_->lock(); !try_bind()) {
    ++session_->waiting_readers_;
    held.unlock();
    const auto stop_waiting = [&] {
      if (--session_->waiting_readers_ == 0) session_->monitor_->changed.notify_all();
      return true;
    };
    try {
      session_->wait(cancel, [&] { return try_bind() && stop_waiting(); });
    } catch (...) {
      session_->until(cancel, stop_waiting);
      throw;
    }
  }
  std::string layouts;
  for (const TensorPtr& tensor : bound_) describe(tensor.get(), layouts, sizes_);
  return layouts;
}

// With the lock held, so that all the versions are of one moment.
bool Transaction::try_bind() {
  Session& session = *session_;
  if (session.closed_) throw Closed();
  const auto waits = [&](const std::string& name) { return is_overwritten(session.lookup(name)); };
  if (!writes_ && std::ranges::any_of(names_, waits)) return false;
  for (const std::string& name : names_) {
    const auto own = unpublished_.find(name);
    const TensorPtr& tensor =
        bound_.emplace_back(own == unpublished_.end() ? session.lookup(name) : own->second);
    const bool in_memory = tensor && tensor->window.storage;
    if (!writes_) {
      pins_.emplace_back();
      if (!in_memory) continue;
      pins_.back() = std::make_shared<Pin>(session.monitor_, tensor->window, Pin::Holder::kRun);
    } else if (in_memory && !tensor->is_result()) {
      claim(tensor->window.storage, kBound);
    }
  }
  return true;
}

// With the lock held.
void Transaction::claim(const std::shared_ptr<Storage>& storage, Storage::Use use) {
  if (storage->use == kNone) claimed_.push_back(storage);
  storage->use = std::max(storage->use, use);
}

void Transaction::load(size_t name, Window window) {
  TensorPtr& tensor = bound_.at(name);
  require(writes_ && tensor && !tensor->window.storage, "only a writer loads, and only once");
  require(window.storage && window.bytes.size() == tensor->spec.bytes(), "it has another size");
  auto loaded = std::make_shared<Tensor>(*tensor);
  loaded->window = std::move(window);
  tensor = loaded;
  TensorPtr cold;
  const Session::Lock held = session_->lock();
  claim(loaded->window.storage, kBound);
  if (const auto own = unpublished_.find(names_[name]); own != unpublished_.end()) {
    cold = std::exchange(own->second, tensor);
  } else {
    cold = session_->replace(names_[name], tensor);
  }
}

std::shared_ptr<Pin> Transaction::pin(const Window& window, Pin::Holder holder) {
  require(window.storage != nullptr, "the tensor is not loaded");
  const Session::Lock held = session_->lock();
  return std::make_shared<Pin>(session_->monitor_, window, holder);
}

std::optional<Receipt> Transaction::earlier(std::string_view id, bool needs_room) {
  if (const auto own = std::ranges::find(receipts_, id, &Receipt::id); own != receipts_.end()) {
    return *own;
  }
  std::optional<Receipt> receipt = session_->receipts_.find(id);
  if (!receipt && needs_room) session_->receipts_.check_room();
  return receipt;
}

bool Transaction::has_tensor(const std::string& name) const {
  const auto own = unpublished_.find(name);
  return (own == unpublished_.end() ? session_->find(name) : own->second) != nullptr;
}

void Transaction::stage(size_t name, TensorPtr tensor) {
  const auto own = unpublished_.find(names_.at(name));
  const TensorPtr& old = own == unpublished_.end() ? bound_[name] : own->second;
  added_names_ += (tensor != nullptr) - (old && !old->is_result());
  unpublished_[names_[name]] = std::move(tensor);
}

void Transaction::publish() {
  undo_.clear();
  for (Receipt& receipt : receipts_) session_->receipts_.add(std::move(receipt));
  receipts_.clear(), changes_.clear();
  added_names_ = 0;
  auto versions = std::exchange(unpublished_, {});
  const Session::Lock held = session_->lock();
  for (auto& [name, tensor] : versions) {
    if (tensor && tensor->window.storage) claim(tensor->window.storage, kBound);
    tensor = session_->replace(name, std::move(tensor));
  }
}

void Transaction::undo() {
  for (; !undo_.empty(); undo_.pop_back()) {
    const auto& [rows, target, dtype, places, filled] = undo_.back();
    Device& device = target.storage->device();
    try {
      if (!places.storage) {
        device.copy(rows, target, dtype, Cancel());
      } else if (*filled.region().origin != std::byte{0} && rows.bytes.size() > 0) {
        const auto* first = reinterpret_cast<const int64_t*>(places.region().origin);
        device.scatter_rows(rows, {first, places.bytes.size() / sizeof *first}, target, dtype);
      }
    } catch (const std::exception&) {  // A lost device has nothing left to restore.
    }
  }
}

}  // namespace kw
