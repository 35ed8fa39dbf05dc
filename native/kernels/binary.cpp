// Arithmetic and comparisons.
#include "kernels/elementwise.h"
#include "kernels/kernels.h"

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

template <class T>
Loop comparison_loop(BinaryOp op) {
  if (op == BinaryOp::kEq) return make_loop<uint8_t, equal, T, T>();
  if (op == BinaryOp::kNe) return make_loop<uint8_t, unequal, T, T>();
  if (op == BinaryOp::kLt) return make_loop<uint8_t, less, T, T>();
  return make_loop<uint8_t, at_most, T, T>();
}

template <class T>
Loop arithmetic_loop(BinaryOp op, DType right) {
  if constexpr (std::is_same_v<T, Bool>) {
    return op == BinaryOp::kAdd ? make_loop<uint8_t, either, T, T>()
                                : make_loop<uint8_t, both, T, T>();
  } else if constexpr (std::is_signed_v<T> && !Floating<T>) {
    return arithmetic_loop<std::make_unsigned_t<T>>(op, right);
  } else {
    if (op == BinaryOp::kAdd) return make_loop<T, add, T, T>();
    if (op == BinaryOp::kSub) return make_loop<T, subtract, T, T>();
    if constexpr (Half<T>) {
      if (right == DType::kFloat32) {
        return op == BinaryOp::kMul ? make_loop<T, multiply, T, float>()
                                    : make_loop<T, divide, T, float>();
      }
    }
    if constexpr (Floating<T>) {
      return op == BinaryOp::kMul ? make_loop<T, multiply, T, T>() : make_loop<T, divide, T, T>();
    } else {
      return make_loop<T, multiply_wrapping, T, T>();
    }
  }
}

}  // namespace

void binary(const Context& context, const View& a, const View& b, const View& dst, BinaryOp op) {
  if (op == BinaryOp::kGt) return binary(context, b, a, dst, BinaryOp::kLt);
  if (op == BinaryOp::kGe) return binary(context, b, a, dst, BinaryOp::kLe);
  const Loop loop = visit(a.dtype, [&]<class T>() -> Loop {
    if constexpr (std::is_unsigned_v<T> && sizeof(T) > 1) {
      __builtin_unreachable();
    } else {
      return is_comparison(op) ? comparison_loop<T>(op) : arithmetic_loop<T>(op, b.dtype);
    }
  });
  if (map_few(loop, {&a, &b}, dst)) return;
  const Source left(context, a), right(context, b);
  map_elements(context, loop, {&left, &right}, dst);
}

}  // namespace kw::KW_ISA
