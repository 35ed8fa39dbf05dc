#pragma once

#include <chrono>

namespace kw {

// Seconds on a clock that never steps back. As a double, any timeout can be added to it.
inline double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace kw
