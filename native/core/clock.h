#pragma once

#include <chrono>
#include <cstdint>

namespace kw {

// Seconds on a clock that never steps back. As a double, any timeout can be added to it.
inline double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Nothing wakes a wait when its call is stopped, so it looks this often.
inline constexpr double kPollSeconds = 0.02;

// The moment at which a wait on a condition variable ends.
inline auto after(double seconds) {
#ifdef __SANITIZE_THREAD__
  using Clock = std::chrono::system_clock;  // GCC 11's sanitizer doesn't see waits on the other.
#else
  using Clock = std::chrono::steady_clock;
#endif
  return Clock::now() + std::chrono::nanoseconds(static_cast<int64_t>(seconds * 1e9));
}

}  // namespace kw
