// Sizes that are known only at run time: a tape of integer arithmetic, with guards.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace kw {

// A place in `Sizes`.
using Register = uint32_t;
using Sizes = std::vector<int64_t>;

// In the order of `Op` in `operators/sizes.py`. Division rounds down, and the last four are guards.
enum class SizeOp : uint8_t {
  kArgument,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kMin,
  kMax,
  kEqual,
  kUnequal,
  kLess,
  kAtMost,
};

struct Tape {
  struct Step {
    SizeOp op;
    Register left, right;
  };

  // Step `i` fills register `i`. The constants follow the steps' registers.
  std::vector<Step> steps;
  Sizes constants;

  size_t registers() const { return steps.size() + constants.size(); }
  // Nothing if a guard fails or a size overflows.
  std::optional<Sizes> evaluate(std::span<const int64_t> arguments) const;
};

}  // namespace kw
