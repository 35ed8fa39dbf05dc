#include <stdexcept>

#include "kernels/kernels.h"

namespace kw::KW_ISA {

void sort(const Context&, const View&, const View&, const View&, int, bool) {
  throw std::logic_error("sort has no kernel yet");
}

}  // namespace kw::KW_ISA
