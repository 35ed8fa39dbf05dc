// Memory that a view must lie inside. No kernel gets a view that has not passed this check.
#pragma once

#include <stdexcept>

#include "core/buffer_pool.h"
#include "core/view.h"

namespace kw {

enum class Access { kRead, kWrite };

inline void require(bool holds, const char* message) {
  if (!holds) throw std::invalid_argument(message);
}

inline int64_t checked_product(int64_t a, int64_t b) {
  if (__builtin_mul_overflow(a, b, &a)) throw std::invalid_argument("a size overflows an int64");
  return a;
}

inline int64_t checked_sum(int64_t a, int64_t b) {
  if (__builtin_add_overflow(a, b, &a)) throw std::invalid_argument("a size overflows an int64");
  return a;
}

// The bytes from `origin + low` up to but excluding `origin + high`.
struct Region {
  std::byte* origin = nullptr;
  int64_t low = 0;
  int64_t high = 0;
  bool writable = true;

  static Region of(const Buffer& buffer) { return {buffer.data(), 0, buffer.size()}; }

  // Takes in one more dimension.
  void widen(int64_t size, int64_t byte_stride);
  // Points `view` at the element `offset` from the origin, or throws std::invalid_argument.
  void place(View& view, int64_t offset, Access access) const;
};

}  // namespace kw
