// One call's stop flag and deadline.
#pragma once

#include <atomic>
#include <exception>
#include <optional>

namespace kw {

// A kernel saw its Cancel and left its destination unfinished.
struct Stopped : std::exception {
  const char* what() const noexcept override;
};

class Cancel {
 public:
  // It also stops when `outer`, which must outlive it, is cancelled.
  explicit Cancel(std::optional<double> timeout_seconds = std::nullopt,
                  const Cancel* outer = nullptr);

  void cancel() { cancelled_.store(true, std::memory_order_relaxed); }
  bool stopped() const;
  void throw_if_stopped() const;
  // Seconds to the deadline, 0 after it.
  std::optional<double> remaining() const;

 private:
  std::atomic<bool> cancelled_ = false;
  const Cancel* const outer_;
  std::optional<double> deadline_;
};

}  // namespace kw
