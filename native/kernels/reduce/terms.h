// Finds the sums that need no chain: of products, of squares and of squared differences. A chain
// leaves memory idle while its later steps run, and so takes twice as long over them.
#pragma once

#include "kernels/reduce/fold.h"

namespace kw::KW_ISA {

struct Terms {
  Term term;
  Expression values;
  Expression partners = {};  // It has no source if `values` serves as both operands.
};

// The node and its operands are float32.
inline bool is_square(const Node& node, std::span<const View> sources) {
  const size_t a = node.operands[0], b = node.operands[1];
  if (node.op == Op::kMul) return a == b;
  return node.op == Op::kPowScalar && b < sources.size() && load<float>(sources[b].data) == 2;
}

inline Terms terms_of(const Expression& expression, Reduction op) {
  const auto& [sources, nodes] = expression;
  const Terms chained = {Term::kValue, expression};
  if (op != Reduction::kSum || nodes.empty() || nodes.size() > 2) return chained;
  for (size_t value = 0; value < expression.values(); ++value) {
    if (expression.dtype_of(value) != DType::kFloat32) return chained;
  }
  const auto direct = [&](Term term, size_t a, size_t b) {
    return Terms{
        term, {expression.sources.subspan(a, 1), {}}, {expression.sources.subspan(b, a != b), {}}};
  };
  const Node& last = nodes.back();
  const size_t a = last.operands[0], b = last.operands[1];
  if (nodes.size() == 1 && last.op == Op::kMul) return direct(Term::kProduct, a, b);
  if (!is_square(last, sources)) return chained;
  if (nodes.size() == 1) return direct(Term::kProduct, a, a);
  if (a == sources.size() && nodes[0].op == Op::kSub) {
    return direct(Term::kSquaredDifference, nodes[0].operands[0], nodes[0].operands[1]);
  }
  return chained;
}

}  // namespace kw::KW_ISA
