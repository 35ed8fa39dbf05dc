#include "kernels/sort/keys.h"

#include <limits>

namespace kw::KW_ISA {
namespace {

template <class T>
using KeyOf = std::conditional_t<sizeof(T) == 8, int64_t, int32_t>;

template <bool kRising>
constexpr auto to_key = []<class T>(T value) {
  using Key = KeyOf<T>;
  using Limits = std::numeric_limits<Key>;
  Key key;
  if constexpr (std::is_floating_point_v<T>) {
    const Key bits = std::bit_cast<Key>(value), magnitude = bits & Limits::max();
    key = value != value ? Limits::max() : bits < 0 ? -magnitude : magnitude;
  } else if constexpr (std::is_same_v<T, std::make_unsigned_t<Key>>) {
    key = static_cast<Key>(value) ^ Limits::min();
  } else {
    key = value;
  }
  return kRising ? key : ~key;
};

}  // namespace

Loop key_loop(DType dtype, bool rising) {
  return visit(dtype, [&]<class T>() {
    return rising ? make_loop<KeyOf<T>, to_key<true>, T>()
                  : make_loop<KeyOf<T>, to_key<false>, T>();
  });
}

}  // namespace kw::KW_ISA
