#include <stdexcept>

#include "kernels/kernels.h"

namespace kw::KW_ISA {

void gather(const Context&, const View&, const View&, const View&, int) {
  throw std::logic_error("gather has no kernel yet");
}

}  // namespace kw::KW_ISA
