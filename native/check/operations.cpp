// Every op on every dtype that it takes. The sanitizers watch it meet wild bits.
#include <cmath>
#include <cstring>

#include "check/check.h"

namespace kw::check {
namespace {

const Cancel kNever;
constexpr int64_t kCount = 700;

// Mostly bytes that make zeros, infinities, NaNs, -1 and the ends of the integers.
Tensor wild(DType dtype) {
  constexpr uint8_t kBytes[] = {0, 0, 0xff, 0xff, 0x7f, 0x80};
  Tensor tensor(dtype, {kCount});
  const int64_t size = tensor.item_size();
  const auto any_byte = [&] {
    return random_below(3) ? kBytes[random_below(6)] : random_below(256);
  };
  for (std::byte* at = tensor.data; at < tensor.data + kCount * size; at += size) {
    std::memset(at, any_byte(), size);
    at[size - 1] = std::byte(any_byte());
  }
  return tensor;
}

Tensor compute(Engine& engine, Op op, const View& a, const View& b) {
  Tensor dst(signatures()[static_cast<int>(op)].gives_bool ? DType::kBool : a.dtype, {kCount});
  const View sources[] = {a, b};
  const Node nodes[] = {{op, dst.dtype, {0, 1}}};
  engine.elementwise({sources, nodes}, dst, kNever);
  return dst;
}

void check_wild_bits(Engine& engine) {
  for (size_t number = static_cast<size_t>(Op::kAdd); number < signatures().size(); ++number) {
    for (int type = 0; type < kDTypeCount; ++type) {
      const Op op = static_cast<Op>(number);
      const DType dtype = static_cast<DType>(type);
      if (!signatures()[number].takes(dtype)) continue;
      const bool has_float32 = op == Op::kPowScalar && is_half(dtype);
      compute(engine, op, wild(dtype), wild(has_float32 ? DType::kFloat32 : dtype));
    }
  }
}

// Some builds meet no other test of their values.
void check_values(Engine& engine) {
  using Reference = double (*)(double, double);
  const std::pair<Op, Reference> cases[] = {
      {Op::kRound, [](double x, double) { return std::nearbyint(x); }},
      {Op::kSqrt, [](double x, double) { return std::sqrt(x); }},
      {Op::kExp, [](double x, double) { return std::exp(x); }},
      {Op::kLog, [](double x, double) { return std::log(x); }},
      {Op::kSin, [](double x, double) { return std::sin(x); }},
      {Op::kTanh, [](double x, double) { return std::tanh(x); }},
      {Op::kErf, [](double x, double) { return std::erf(x); }},
      {Op::kPow, [](double x, double y) { return std::pow(x, y); }},
      {Op::kRemainder, [](double x, double y) { return std::fmod(x, y); }},
  };
  for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
    const Tensor a(dtype, {kCount}), b(dtype, {kCount});
    for (int64_t i = 0; i < kCount; ++i) {
      a.set(i, (i + 1) / 37.0);
      b.set(i, (random_below(999) + 1) / 99.0);
    }
    const double tolerance = 4 * (dtype == DType::kFloat32 ? 0x1p-23 : 0x1p-52);
    for (const auto& [op, reference] : cases) {
      const Tensor actual = compute(engine, op, a, b);
      for (int64_t i = 0; i < kCount; ++i) {
        const double expected = reference(a.get(i), b.get(i));
        expect(std::abs(actual.get(i) - expected) <= tolerance * std::abs(expected));
      }
    }
  }
}

const KernelCheck wild_bits(check_wild_bits), values(check_values);

}  // namespace
}  // namespace kw::check
