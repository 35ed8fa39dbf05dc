#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "check/check.h"

namespace kw::check {
namespace {

template <Half H>
constexpr int kFractionBits = std::is_same_v<H, Float16> ? 10 : 7;
template <Half H>
constexpr int kBias = std::is_same_v<H, Float16> ? 15 : 127;

// The checks use no negative or infinite 16-bit floats.
template <class T>
double decode(T value) {
  if constexpr (Half<T>) {
    const int bits = static_cast<int>(value), field = std::max(bits >> kFractionBits<T>, 1);
    return std::ldexp(bits - ((field - 1) << kFractionBits<T>),
                      field - kBias<T> - kFractionBits<T>);
  } else {
    return static_cast<double>(value);
  }
}

template <class T>
T encode(double value) {
  if constexpr (Half<T>) {
    const int field = value == 0 ? 1 : std::max(std::ilogb(value) + kBias<T>, 1);
    const long digits = std::lrint(std::ldexp(value, kFractionBits<T> + kBias<T> - field));
    return static_cast<T>(((field - 1) << kFractionBits<T>)+digits);
  } else if constexpr (std::is_same_v<T, Bool>) {
    return static_cast<T>(value != 0);
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(static_cast<int64_t>(value));
  } else {
    return static_cast<T>(value);
  }
}

}  // namespace

int64_t random_below(int64_t limit) {
  thread_local std::mt19937_64 generator(1);
  return generator() % limit;
}

Shape random_shape(int64_t most_elements) {
  constexpr int64_t kSizes[] = {1, 2, 3, 3, 4, 7, 8, 16, 17, 33, 64, 130, 515, 2100};
  Shape shape(1 + random_below(4));
  do {
    for (int64_t& size : shape) size = kSizes[random_below(std::size(kSizes))];
  } while (std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies()) > most_elements);
  return shape;
}

Tensor::Tensor(DType element_type, const Shape& sizes, Layout layout) : View{} {
  dtype = element_type;
  rank = static_cast<int>(sizes.size());
  std::ranges::copy(sizes, shape);
  const auto sometimes = [&] { return layout == Layout::kAny && random_below(4) == 0; };
  std::vector<int> order(rank);
  std::iota(order.rbegin(), order.rend(), 0);
  if (sometimes()) std::swap(order[0], order[random_below(rank)]);
  int64_t step = 1, span = 1, first = 0;
  for (const int d : order) {
    if (sometimes()) step += 1 + random_below(3);
    strides[d] = sometimes() && sometimes() ? -step : step;
    span += std::max<int64_t>(shape[d] - 1, 0) * step;
    if (strides[d] < 0) first += std::max<int64_t>(shape[d] - 1, 0) * step;
    step *= shape[d];
  }
  const int64_t misalignment = sometimes();
  memory_ = std::make_unique<std::byte[]>(misalignment + span * item_size());
  data = memory_.get() + misalignment + first * item_size();
}

Tensor Tensor::random(DType dtype, const Shape& shape, int most, Layout layout) {
  Tensor tensor(dtype, shape, layout);
  for (int64_t i = 0, size = tensor.size(); i < size; ++i) tensor.set(i, random_below(most + 1));
  if (layout == Layout::kAny && random_below(4) == 0) tensor.strides[random_below(tensor.rank)] = 0;
  return tensor;
}

std::byte* Tensor::address(int64_t index) const {
  int64_t offset = 0;
  for (int d = rank - 1; d >= 0; index /= shape[d--]) offset += index % shape[d] * strides[d];
  return data + offset * item_size();
}

double Tensor::get(int64_t index) const {
  return visit(dtype, [&]<class T>() {
    T value;
    std::memcpy(&value, address(index), sizeof value);
    return decode(value);
  });
}

void Tensor::set(int64_t index, double value) const {
  visit(dtype, [&]<class T>() {
    const T encoded = encode<T>(value);
    std::memcpy(address(index), &encoded, sizeof encoded);
  });
}

double Tensor::stored(double value) const {
  return visit(dtype, [&]<class T>() { return decode(encode<T>(value)); });
}

}  // namespace kw::check
