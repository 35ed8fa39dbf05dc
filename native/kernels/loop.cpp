#include "kernels/padding.h"

namespace kw::KW_ISA {

void Loop::operator()(const std::byte* const* inputs, std::byte* out, int64_t count,
                      bool stream) const {
  run_ragged<kMostOperands>(*this, inputs, out, count, stream);
}

}  // namespace kw::KW_ISA
