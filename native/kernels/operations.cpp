// The loop of each op.
#include <stdexcept>

#include "kernels/loop.h"

namespace kw::KW_ISA {
namespace {

// Integers arrive unsigned, so they wrap. `0u +` keeps narrow ones from being promoted to int.
constexpr auto add = [](auto a, auto b) { return a + b; };
constexpr auto subtract = [](auto a, auto b) { return a - b; };
constexpr auto multiply = [](auto a, auto b) { return a * b; };
constexpr auto multiply_wrapping = [](auto a, auto b) { return (0u + a) * b; };
constexpr auto divide = [](auto a, auto b) { return a / b; };
constexpr auto either = [](auto a, auto b) { return a | b; };
constexpr auto both = [](auto a, auto b) { return a & b; };
constexpr auto equal = [](auto a, auto b) { return a == b; };
constexpr auto unequal = [](auto a, auto b) { return a != b; };
constexpr auto less = [](auto a, auto b) { return a < b; };
constexpr auto at_most = [](auto a, auto b) { return a <= b; };
constexpr auto greater = [](auto a, auto b) { return a > b; };
constexpr auto at_least = [](auto a, auto b) { return a >= b; };
constexpr auto blend = [](uint8_t condition, auto a, auto b) { return condition ? a : b; };

template <class T>
Loop comparison_loop(Op op) {
  if (op == Op::kEq) return make_loop<uint8_t, equal, T, T>();
  if (op == Op::kNe) return make_loop<uint8_t, unequal, T, T>();
  if (op == Op::kLt) return make_loop<uint8_t, less, T, T>();
  if (op == Op::kGt) return make_loop<uint8_t, greater, T, T>();
  if (op == Op::kGe) return make_loop<uint8_t, at_least, T, T>();
  return make_loop<uint8_t, at_most, T, T>();
}

template <class T>
Loop arithmetic_loop(Op op, DType right) {
  if constexpr (std::is_same_v<T, Bool>) {
    return op == Op::kAdd ? make_loop<uint8_t, either, T, T>() : make_loop<uint8_t, both, T, T>();
  } else if constexpr (std::is_signed_v<T> && !Floating<T>) {
    return arithmetic_loop<std::make_unsigned_t<T>>(op, right);
  } else {
    if (op == Op::kAdd) return make_loop<T, add, T, T>();
    if (op == Op::kSub) return make_loop<T, subtract, T, T>();
    if constexpr (Half<T>) {
      if (right == DType::kFloat32) {
        return op == Op::kMul ? make_loop<T, multiply, T, float>()
                              : make_loop<T, divide, T, float>();
      }
    }
    if constexpr (Floating<T>) {
      return op == Op::kMul ? make_loop<T, multiply, T, T>() : make_loop<T, divide, T, T>();
    } else {
      return make_loop<T, multiply_wrapping, T, T>();
    }
  }
}

}  // namespace

Loop loop_for(Op op, DType a, DType b) {
  if (op == Op::kWhere) {
    return visit_bits(size_of(b),
                      []<class Bits>() { return make_loop<Bits, blend, uint8_t, Bits, Bits>(); });
  }
  return visit(a, [&]<class T>() -> Loop {
    if constexpr (!std::is_unsigned_v<T> || sizeof(T) == 1) {
      if (op <= Op::kDiv) return arithmetic_loop<T>(op, b);
      if (Op::kEq <= op && op <= Op::kGe) return comparison_loop<T>(op);
    }
    throw std::logic_error("this op has no loop yet");
  });
}

}  // namespace kw::KW_ISA
