#pragma once

#include "kernels/loop.h"

namespace kw::KW_ISA {

// The loops of the ops from kFloor to kFloorDivide. Operands narrower than 32 bits are widened.
Loop math_loop(Op op, DType dtype);

}  // namespace kw::KW_ISA
