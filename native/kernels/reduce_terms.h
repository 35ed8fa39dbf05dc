// Finds the sums that need no chain: of products, of squares and of squared differences. A chain
// leaves memory idle while its later steps run, and so takes twice as long over them.
#pragma once

#include "kernels/reduce_fold.h"

namespace kw::KW_ISA {

struct Terms {
  Term term;
  Expression values;
  Expression partners = {};  // It has no source if `values` serves as both operands.
};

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
  const size_t a = nodes.back().operands[0], b = nodes.back().operands[1];
  const bool multiplies = nodes.back().op == Op::kMul;
  const bool squares = multiplies ? a == b
                                  : nodes.back().op == Op::kPowScalar && b < sources.size() &&
                                        load<float>(sources[b].data) == 2;
  if (nodes.size() == 1 && (squares || multiplies))
    return direct(Term::kProduct, a, squares ? a : b);
  if (squares && a == sources.size() && nodes[0].op == Op::kSub) {
    return direct(Term::kSquaredDifference, nodes[0].operands[0], nodes[0].operands[1]);
  }
  return chained;
}

}  // namespace kw::KW_ISA
