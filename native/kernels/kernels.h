// The entry points of one instruction set; core/isa.h says what they may assume.
//
// Everything in this folder is compiled once per instruction set, inside the namespace KW_ISA.
// Nothing here may run at load time, which rules out globals with constructors.
#pragma once

#include "core/isa.h"

namespace kw::KW_ISA {

void copy(const Context& context, const View& src, const View& dst);
void elementwise(const Context& context, const Expression& expression, const View& dst);
void reduce(const Context& context, const Expression& expression, const View& dst, Reduction op,
            int count);
void scan(const Context& context, const View& src, const View& dst, int axis, bool multiplies);
void softmax(const Context& context, const View& src, const View& dst, int axis);
void normalize(const Context& context, const View& src, const View& weight, const View& bias,
               const View& eps, const View& dst, int count, bool centred);
void gemm(const Context& context, const View& a, const View& b, const View& dst,
          const Expression* then);
void quantized_gemm(const Context& context, const View& a, const QuantizedWeight& weight,
                    const View& dst, const Expression* then);
void convolve(const Context& context, const Convolution& convolution, const View& src,
              const View& dst, const Expression* then);
void attention(const Context& context, const View& q, const View& k, const View& v,
               const View& mask, const View& scale, const View& dst, bool causal);
void gather(const Context& context, const View& src, const View& index, const View& dst, int axis);
void scatter(const Context& context, const View& index, const View& src, const View& dst, int axis,
             bool adds);
void topk(const Context& context, const View& src, const View& values, const View& indices,
          int axis, bool largest);
void sort(const Context& context, const View& src, const View& values, const View& indices,
          int axis, bool descending);
void search(const Context& context, const View& sorted, const View& values, const View& dst,
            bool right);
void require(const Context& context, const View& values, int64_t low, int64_t high, int64_t tag);
void score(const Scoring& scoring);

}  // namespace kw::KW_ISA
