#include <stdexcept>

#include "kernels/kernels.h"

namespace kw::KW_ISA {

void gemm(const Context&, const View&, const View&, const View&) {
  throw std::logic_error("gemm is not written yet");
}

}  // namespace kw::KW_ISA
