#include <stdexcept>

#include "kernels/kernels.h"

namespace kw::KW_ISA {

void reduce(const Context&, const Expression&, const View&, Reduction, int) {
  throw std::logic_error("reduce has no kernel yet");
}

}  // namespace kw::KW_ISA
