// Runs a chain over each tile of a product, in place, while the tile is still in its thread's
// cache.
#pragma once

#include "kernels/elementwise/chain.h"
#include "kernels/gemm/gemm.h"

namespace kw::KW_ISA {

class Epilogue {
 public:
  // The first source is the product's destination. With `transposed`, tiles come that way.
  Epilogue(const Expression& expression, bool transposed)
      : sources_(expression.sources),
        steps_(expression, expression.dtype()),
        transposed_(transposed) {}

  void apply(const Matrix& tile) const;

 private:
  const std::span<const View> sources_;
  const ChainSteps steps_;
  const bool transposed_;
};

}  // namespace kw::KW_ISA
