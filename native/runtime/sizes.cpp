#include "runtime/sizes.h"

#include <algorithm>

namespace kw {
namespace {

bool apply(SizeOp op, int64_t a, int64_t b, std::span<const int64_t> arguments, int64_t& out) {
  switch (op) {
    case SizeOp::kArgument:
      if (static_cast<uint64_t>(a) >= arguments.size()) return false;
      out = arguments[a];
      return true;
    case SizeOp::kAdd:
      return !__builtin_add_overflow(a, b, &out);
    case SizeOp::kSubtract:
      return !__builtin_sub_overflow(a, b, &out);
    case SizeOp::kMultiply:
      return !__builtin_mul_overflow(a, b, &out);
    case SizeOp::kDivide:
      if (b == 0 || (a == INT64_MIN && b == -1)) return false;
      out = a / b - (a % b != 0 && (a < 0) != (b < 0));
      return true;
    case SizeOp::kMin:
    case SizeOp::kMax:
      out = op == SizeOp::kMin ? std::min(a, b) : std::max(a, b);
      return true;
    case SizeOp::kEqual:
      return a == b;
    case SizeOp::kUnequal:
      return a != b;
    case SizeOp::kLess:
      return a < b;
    case SizeOp::kAtMost:
      return a <= b;
  }
  return false;
}

}  // namespace

std::optional<Sizes> Tape::evaluate(std::span<const int64_t> arguments) const {
  Sizes sizes(registers());
  std::ranges::copy(constants, sizes.begin() + steps.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    const auto [op, left, right] = steps[i];
    if (!apply(op, sizes.at(left), sizes.at(right), arguments, sizes[i])) return std::nullopt;
  }
  return sizes;
}

}  // namespace kw
