#include "kernels/kernels.h"

namespace kw::KW_ISA {

extern constinit const Kernels kKernels = {
    copy,      elementwise, reduce,  scan, softmax, normalize, gemm,    quantized_gemm, convolve,
    attention, gather,      scatter, topk, sort,    search,    require, score};

}  // namespace kw::KW_ISA
