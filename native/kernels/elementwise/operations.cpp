// The loop of each op. Those here are one-line functions, which the compiler vectorises.
#include <limits>

#include "kernels/elementwise/operations_math.h"

namespace kw::KW_ISA {
namespace {

// Integers arrive unsigned, so they wrap. `0u +` keeps narrow ones from being promoted to int.
constexpr auto add = [](auto a, auto b) { return a + b; };
constexpr auto subtract = [](auto a, auto b) { return a - b; };
constexpr auto multiply = [](auto a, auto b) { return a * b; };
constexpr auto multiply_wrapping = [](auto a, auto b) { return (0u + a) * b; };
constexpr auto divide = [](auto a, auto b) { return a / b; };
constexpr auto negate = [](auto a) { return -a; };
constexpr auto either = [](auto a, auto b) { return a | b; };
constexpr auto both = [](auto a, auto b) { return a & b; };
constexpr auto one_of = [](auto a, auto b) { return a ^ b; };
constexpr auto invert = [](auto a) { return ~a; };
constexpr auto is_zero = [](auto a) { return a == 0; };

constexpr auto equal = [](auto a, auto b) { return a == b; };
constexpr auto unequal = [](auto a, auto b) { return a != b; };
constexpr auto less = [](auto a, auto b) { return a < b; };
constexpr auto at_most = [](auto a, auto b) { return a <= b; };
constexpr auto blend = [](uint8_t condition, auto a, auto b) { return condition ? a : b; };

// NaN wins, and of 0 and -0 the first.
constexpr auto maximum = [](auto a, auto b) { return (a < b) | (b != b) ? b : a; };
constexpr auto minimum = [](auto a, auto b) { return (b < a) | (b != b) ? b : a; };
constexpr auto rectify = []<class T>(T a) { return a < T{} ? T{} : a; };
constexpr auto sign = []<class T>(T a) { return a > T{} ? T{1} : a < T{} ? T(-1) : T{}; };
constexpr auto magnitude = []<class T>(T a) {
  const std::make_unsigned_t<T> bits = a;
  return a < T{} ? -bits : +bits;
};

// These see a float's bits.
template <class Bits>
constexpr Bits kAllButSign = std::numeric_limits<Bits>::max() / 2;
constexpr auto clear_sign = []<class Bits>(Bits a) { return a & kAllButSign<Bits>; };
constexpr auto flip_sign = []<class Bits>(Bits a) { return a ^ ~kAllButSign<Bits>; };

constexpr auto is_nan = [](auto a) { return a != a; };
constexpr auto is_infinite = [](auto a) { return (a == a) & (a - a != 0); };

// Threefry-2x32 with 20 rounds (Salmon et al., 2011). Each first word is a number's low half.
constexpr auto threefry = [](uint64_t key, uint64_t counter) __attribute__((always_inline)) {
  constexpr int kRotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  const uint32_t low = key, high = key >> 32, keys[] = {low, high, low ^ high ^ 0x1bd11bda};
  uint32_t a = uint32_t(counter) + low, b = uint32_t(counter >> 32) + high;
#pragma GCC unroll 20
  for (int round = 0; round < 20; ++round) {
    a += b;
    b = (b << kRotations[round % 8] | b >> (32 - kRotations[round % 8])) ^ a;
    if (const int injection = round / 4 + 1; round % 4 == 3) {
      a += keys[injection % 3];
      b += keys[(injection + 1) % 3] + injection;
    }
  }
  return uint64_t{b} << 32 | a;
};

template <class T, auto function>
void run_swapped(const std::byte* const* inputs, std::byte* out, int64_t pieces, Traffic traffic) {
  const std::byte* const swapped[] = {inputs[1], inputs[0]};
  static constexpr Loop kLoop = make_loop<uint8_t, function, T, T>();
  if (traffic.fetches(0) != traffic.fetches(1)) traffic.cached ^= 3;
  kLoop.run_pieces(swapped, out, pieces, traffic);
}

// Ops that are the same for signed and unsigned integers.
template <class T>
Loop wrapping_loop(Op op) {
  // clang-format off
  switch (op) {
    case Op::kAdd: return make_loop<T, add, T, T>();
    case Op::kSub: return make_loop<T, subtract, T, T>();
    case Op::kMul: return make_loop<T, multiply_wrapping, T, T>();
    case Op::kNeg: return make_loop<T, negate, T>();
    case Op::kBitwiseAnd: return make_loop<T, both, T, T>();
    case Op::kBitwiseOr: return make_loop<T, either, T, T>();
    case Op::kBitwiseXor: return make_loop<T, one_of, T, T>();
    case Op::kBitwiseNot: return make_loop<T, invert, T>();
    case Op::kEq: return make_loop<uint8_t, equal, T, T>();
    default: return make_loop<uint8_t, unequal, T, T>();
  }
  // clang-format on
}

Loop bool_loop(Op op) {
  // clang-format off
  switch (op) {
    case Op::kAdd: case Op::kMaximum: case Op::kBitwiseOr: return make_loop<uint8_t, either, Bool, Bool>();
    case Op::kMul: case Op::kMinimum: case Op::kBitwiseAnd: return make_loop<uint8_t, both, Bool, Bool>();
    case Op::kBitwiseNot: return make_loop<uint8_t, is_zero, uint8_t>();
    case Op::kEq: return make_loop<uint8_t, equal, Bool, Bool>();
    default: return make_loop<uint8_t, one_of, Bool, Bool>();
  }
  // clang-format on
}

template <class T>
Loop float_loop(Op op, DType right) {
  using Bits =
      std::conditional_t<Half<T>, uint16_t, std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>;
  if constexpr (Half<T>) {
    if (right == DType::kFloat32) {
      return op == Op::kMul ? make_loop<T, multiply, T, float>() : make_loop<T, divide, T, float>();
    }
  }
  // clang-format off
  switch (op) {
    case Op::kAdd: return make_loop<T, add, T, T>();
    case Op::kSub: return make_loop<T, subtract, T, T>();
    case Op::kMul: return make_loop<T, multiply, T, T>();
    case Op::kDiv: return make_loop<T, divide, T, T>();
    case Op::kAbs: return make_loop<Bits, clear_sign, Bits>();
    case Op::kNeg: return make_loop<Bits, flip_sign, Bits>();
    case Op::kIsNan: return make_loop<uint8_t, is_nan, T>();
    case Op::kIsInf: return make_loop<uint8_t, is_infinite, T>();
    case Op::kEq: return make_loop<uint8_t, equal, T, T>();
    default: return make_loop<uint8_t, unequal, T, T>();
  }
  // clang-format on
}

template <class T>
Loop typed_loop(Op op, DType right) {
  if (op == Op::kLt) return make_loop<uint8_t, less, T, T>();
  if (op == Op::kLe) return make_loop<uint8_t, at_most, T, T>();
  if (op == Op::kGt || op == Op::kGe) {
    const auto run = op == Op::kGt ? run_swapped<T, less> : run_swapped<T, at_most>;
    return {run, 1, 2, {sizeof(T), sizeof(T)}};
  }
  if constexpr (std::is_same_v<T, Bool>) {
    return bool_loop(op);
  } else {
    if (op == Op::kMaximum) return make_loop<T, maximum, T, T>();
    if (op == Op::kMinimum) return make_loop<T, minimum, T, T>();
    if (op == Op::kRelu) return make_loop<T, rectify, T>();
    if (op == Op::kSign) return make_loop<T, sign, T>();
    if constexpr (Floating<T>) {
      return float_loop<T>(op, right);
    } else {
      using Unsigned = std::make_unsigned_t<T>;
      return op == Op::kAbs ? make_loop<Unsigned, magnitude, T>() : wrapping_loop<Unsigned>(op);
    }
  }
}

}  // namespace

Loop loop_for(Op op, DType a, DType b) {
  if (op == Op::kWhere) {
    return visit_bits(size_of(b),
                      []<class Bits>() { return make_loop<Bits, blend, uint8_t, Bits, Bits>(); });
  }
  if (op == Op::kRandom) return make_loop<uint64_t, threefry, uint64_t, uint64_t>();
  if (op >= Op::kFloor) return math_loop(op, a);
  return visit(a, [&]<class T>() -> Loop {
    if constexpr (std::is_unsigned_v<T> && sizeof(T) > 1) {
      __builtin_unreachable();
    } else {
      return typed_loop<T>(op, b);
    }
  });
}

}  // namespace kw::KW_ISA
