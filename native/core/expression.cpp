#include "core/expression.h"

#include <stdexcept>
#include <string>

namespace kw {
namespace {

constexpr bool any(DType) { return true; }
constexpr bool number_or_bool(DType dtype) { return !is_wide_unsigned(dtype); }
constexpr bool whole(DType dtype) { return number_or_bool(dtype) && !is_float(dtype); }
constexpr bool int64(DType dtype) { return dtype == DType::kInt64; }

// clang-format off
constexpr Signature kSignatures[] = {
  {"cast", 1, any}, {"where", 3, any},
  {"add", 2, number_or_bool}, {"sub", 2, is_number}, {"mul", 2, number_or_bool}, {"div", 2, is_float},
  {"maximum", 2, number_or_bool}, {"minimum", 2, number_or_bool},
  {"bitwise_and", 2, whole}, {"bitwise_or", 2, whole}, {"bitwise_xor", 2, whole},
  {"eq", 2, number_or_bool, true}, {"ne", 2, number_or_bool, true}, {"lt", 2, number_or_bool, true},
  {"le", 2, number_or_bool, true}, {"gt", 2, number_or_bool, true}, {"ge", 2, number_or_bool, true},
  {"abs", 1, is_number}, {"neg", 1, is_number}, {"sign", 1, is_number}, {"relu", 1, is_number},
  {"bitwise_not", 1, whole}, {"isnan", 1, is_float, true}, {"isinf", 1, is_float, true},
  {"floor", 1, is_float}, {"ceil", 1, is_float}, {"round", 1, is_float}, {"trunc", 1, is_float},
  {"reciprocal", 1, is_float}, {"sqrt", 1, is_float}, {"rsqrt", 1, is_float},
  {"pow_scalar", 2, is_float},
  {"exp", 1, is_float}, {"expm1", 1, is_float}, {"log", 1, is_float}, {"log1p", 1, is_float},
  {"log2", 1, is_float}, {"sin", 1, is_float}, {"cos", 1, is_float}, {"tanh", 1, is_float},
  {"erf", 1, is_float}, {"sigmoid", 1, is_float}, {"gelu", 1, is_float}, {"gelu_tanh", 1, is_float},
  {"silu", 1, is_float},
  {"pow", 2, is_number}, {"remainder", 2, is_number}, {"floor_divide", 2, is_number},
  {"random", 2, int64},
};
// clang-format on
static_assert(std::size(kSignatures) == static_cast<size_t>(Op::kRandom) + 1);

bool fits(const Node& node, const Signature& signature, const DType* operands) {
  const DType a = operands[0], b = operands[1];
  if (node.op == Op::kCast) return true;
  if (node.op == Op::kWhere) {
    return (a == DType::kBool || a == DType::kUInt8) && b == node.dtype && b == operands[2];
  }
  if (!signature.takes(a) || node.dtype != (signature.gives_bool ? DType::kBool : a)) return false;
  if (signature.operands == 1) return true;
  if (is_half(a) && node.op == Op::kPowScalar) return b == DType::kFloat32;
  const bool scales_half = is_half(a) && (node.op == Op::kMul || node.op == Op::kDiv);
  return b == a || (scales_half && b == DType::kFloat32);
}

}  // namespace

std::span<const Signature> signatures() { return kSignatures; }

void check_nodes(const Expression& expression) {
  for (size_t value = expression.sources.size(); const Node& node : expression.nodes) {
    const Signature& signature = kSignatures[static_cast<int>(node.op)];
    DType operands[kMostOperands] = {};
    for (int i = 0; i < signature.operands; ++i) {
      if (static_cast<size_t>(node.operands[i]) >= value) {
        throw std::invalid_argument("a node must read earlier values");
      }
      operands[i] = expression.dtype_of(node.operands[i]);
    }
    if (!fits(node, signature, operands)) {
      throw std::invalid_argument(std::string(signature.name) + " doesn't take these dtypes");
    }
    ++value;
  }
}

}  // namespace kw
