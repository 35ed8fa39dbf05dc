// A chain of elementwise steps over views of one shape, and the ways to fold its values.
#pragma once

#include <span>
#include <string_view>

#include "core/view.h"

namespace kw {

inline constexpr size_t kMostSources = 12;
inline constexpr size_t kMostNodes = 32;
inline constexpr int kMostOperands = 3;

// clang-format off
enum class Op : uint8_t {
  kCast, kWhere,
  kAdd, kSub, kMul, kDiv, kMaximum, kMinimum, kBitwiseAnd, kBitwiseOr, kBitwiseXor,
  kEq, kNe, kLt, kLe, kGt, kGe,
  kAbs, kNeg, kSign, kRelu, kBitwiseNot, kIsNan, kIsInf,
  kFloor, kCeil, kRound, kTrunc, kReciprocal, kSqrt, kRsqrt, kPowScalar,
  kExp, kExpm1, kLog, kLog1p, kLog2, kSin, kCos, kTanh, kErf, kSigmoid, kGelu, kGeluTanh, kSilu,
  kPow, kRemainder, kFloorDivide, kRandom,
};
// clang-format on

// These take longer than their operands take to arrive from memory.
constexpr bool is_costly(Op op) { return op >= Op::kExp; }

enum class Reduction : uint8_t { kSum, kProd, kMax, kMin, kArgmax, kArgmin, kDeviations };

// Values are numbered: an expression's sources, and then its nodes.
struct Node {
  Op op;
  DType dtype;  // Of the result, which is rounded to it.
  int8_t operands[kMostOperands];
};

// The last value is the result.
struct Expression {
  std::span<const View> sources;
  std::span<const Node> nodes;

  size_t values() const { return sources.size() + nodes.size(); }
  DType dtype_of(size_t value) const {
    return value < sources.size() ? sources[value].dtype : nodes[value - sources.size()].dtype;
  }
  DType dtype() const { return dtype_of(values() - 1); }
};

// Each op's name and the dtypes that it takes, in Op's order.
struct Signature {
  std::string_view name;
  int operands;
  bool (*takes)(DType);
  bool gives_bool = false;  // Or else its first operand's dtype.
};
std::span<const Signature> signatures();

// Throws std::invalid_argument unless each node reads earlier values, of dtypes that its op takes.
void check_nodes(const Expression& expression);

}  // namespace kw
