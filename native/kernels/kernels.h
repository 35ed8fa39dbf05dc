// The entry points of one instruction set; core/isa.h says what they may assume.
//
// Everything in this folder is compiled once per instruction set, inside the namespace KW_ISA.
// Nothing here may run at load time, which rules out globals with constructors.
#pragma once

#include "core/isa.h"

namespace kw::KW_ISA {

void copy(const Context& context, const View& src, const View& dst);
void scan(const Context& context, const View& src, const View& dst, int axis);
void select(const Context& context, const View& condition, const View& a, const View& b,
            const View& dst);
void gemm(const Context& context, const View& a, const View& b, const View& dst);
void binary(const Context& context, const View& a, const View& b, const View& dst, BinaryOp op);
void softmax(const Context& context, const View& src, const View& dst, int axis);
void topk(const Context& context, const View& src, const View& values, const View& indices,
          int axis, bool largest);

}  // namespace kw::KW_ISA
