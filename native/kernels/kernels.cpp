#include "kernels/kernels.h"

namespace kw::KW_ISA {

extern constinit const Kernels kKernels = {copy, scan, select, gemm, binary, softmax, topk};

}  // namespace kw::KW_ISA
