// Conversions between dtypes. As in PyTorch, the 16-bit floats are reached by way of float32.
#include <limits>

#include "kernels/loop.h"

namespace kw::KW_ISA {
namespace {

constexpr auto identity = [](auto value) { return value; };
constexpr auto is_nonzero = [](auto value) { return value != 0; };
// GCC doesn't vectorise the conversion of a comparison's result.
constexpr auto one_or_zero = [](uint8_t truth) { return (int32_t{truth} + 255) >> 8; };

// C++ leaves the conversion of NaN or an out-of-range value undefined, so those become 0.
template <class Int>
constexpr auto truncate = []<class Float>(Float value) {
  constexpr Float kLowest = std::numeric_limits<Int>::min();
  constexpr Float kPastHighest = Float{2} * (std::numeric_limits<Int>::max() / 2 + 1);
  return static_cast<Int>(((value >= kLowest) & (value < kPastHighest)) ? value : 0);
};

template <class Bits>
void copy_pieces(const std::byte* const* inputs, std::byte* out, int64_t pieces, Traffic traffic) {
  const std::byte* in = inputs[0];
  const int64_t bytes = pieces * kPiece * sizeof(Bits);
  if (!traffic.stream) return copy_bytes(out, in, bytes);
  for (int64_t at = 0; at < bytes; at += kCacheLine) {
    prefetch(in, at + kPrefetchDistance, 1);
    stream_line(out + at, in + at);
  }
}

template <class From, class To>
constexpr Loop cast_loop() {
  if constexpr (std::is_same_v<To, Bool>) {
    return make_loop<uint8_t, is_nonzero, From>();
  } else if constexpr (std::is_same_v<From, Bool> && Floating<To>) {
    return make_loop<To, one_or_zero, uint8_t>();
  } else if constexpr (Floating<To>) {
    return make_loop<To, identity, From>();
  } else if constexpr (!Floating<From>) {  // Signed and unsigned results have the same bits.
    return make_loop<std::make_unsigned_t<To>, identity, From>();
  } else if constexpr (sizeof(To) < sizeof(int32_t)) {
    return make_loop<std::make_unsigned_t<To>, truncate<int32_t>, From>();
  } else {
    return make_loop<To, truncate<To>, From>();
  }
}

}  // namespace

Loop cast_loop(DType from, DType to) {
  if (from == to) {
    return visit_bits(size_of(to), []<class Bits>() {
      return Loop{copy_pieces<Bits>, sizeof(Bits), 1, {sizeof(Bits)}};
    });
  }
  return visit(from, [to]<class From>() {
    return visit(to, []<class To>() { return cast_loop<From, To>(); });
  });
}

}  // namespace kw::KW_ISA
