#include "core/cancel.h"

#include <algorithm>

#include "core/clock.h"

namespace kw {

const char* Stopped::what() const noexcept { return "the kernel was stopped"; }

Cancel::Cancel(std::optional<double> timeout_seconds, const Cancel* outer) : outer_(outer) {
  if (timeout_seconds) deadline_ = now() + *timeout_seconds;
}

bool Cancel::stopped() const {
  return cancelled_.load(std::memory_order_relaxed) || remaining() == 0.0 ||
         (outer_ && outer_->stopped());
}

void Cancel::throw_if_stopped() const {
  if (stopped()) throw Stopped();
}

std::optional<double> Cancel::remaining() const {
  if (!deadline_) return std::nullopt;
  return std::max(0.0, *deadline_ - now());
}

}  // namespace kw
