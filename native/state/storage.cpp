#include "state/storage.h"

namespace kw {

Window Window::part(int64_t offset, int64_t size) const {
  const int64_t begin = checked_sum(bytes.begin, offset);
  const Range inner{begin, checked_sum(begin, size)};
  require(bytes.contains(inner), "a range lies outside its tensor");
  return {storage, inner};
}

Pin::Pin(std::shared_ptr<Monitor> monitor, Window pinned, Holder pinned_for)
    : window(std::move(pinned)),
      region(window.region()),
      holder(pinned_for),
      monitor_(std::move(monitor)) {
  window.storage->pins.push_back(this);
}

Pin::~Pin() {
  const std::lock_guard lock(monitor_->mutex);
  std::erase(window.storage->pins, this);
  if (window.storage->use != Storage::Use::kNone) monitor_->changed.notify_all();
}

Window Device::clone(const Window& window, DType dtype, const Cancel& cancel) {
  Window twin = allocate(window.bytes.size(), cancel);
  copy(window, twin, dtype, cancel);
  return twin;
}

}  // namespace kw
