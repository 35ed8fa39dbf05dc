#include <stdexcept>

#include "kernels/kernels.h"

namespace kw::KW_ISA {

[[noreturn]] static void pending() { throw std::logic_error("this kernel is not written yet"); }

void copy(const Context&, const View&, const View&) { pending(); }
void scan(const Context&, const View&, const View&, int) { pending(); }
void select(const Context&, const View&, const View&, const View&, const View&) { pending(); }
void binary(const Context&, const View&, const View&, const View&, BinaryOp) { pending(); }
void softmax(const Context&, const View&, const View&, int) { pending(); }
void topk(const Context&, const View&, const View&, const View&, int, bool) { pending(); }

}  // namespace kw::KW_ISA
