// Rounds the rows of a product's left operand to int8, a group at a time.
#pragma once

#include <cstdint>

#include "core/isa.h"

namespace kw::KW_ISA {

// `Code` is int8_t or int16_t. Of each four int16s, the first and third come before the other two.
template <class Code>
struct RoundedGroup {
  Code codes[QuantizedWeight::kGroup];  // From -127 to 127.
  float scale;                          // NaN if any of the values isn't finite.
  int32_t correction;  // What makes a dot product with a weight's unsigned codes the true one.
};

// Writes group `g` as RoundedGroup number `g * step` of `to`. `zero` is the weight's code for 0.
template <class Code>
void round_row(const std::byte* row, int64_t size, int zero, std::byte* to, int64_t step);

}  // namespace kw::KW_ISA
