#include <stdexcept>

#include "kernels/kernels.h"

namespace kw::KW_ISA {

void scatter(const Context&, const View&, const View&, const View&, int, bool) {
  throw std::logic_error("scatter has no kernel yet");
}

}  // namespace kw::KW_ISA
