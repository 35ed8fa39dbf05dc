#include <stdexcept>

#include "kernels/kernels.h"

namespace kw::KW_ISA {

void search(const Context&, const View&, const View&, const View&, bool) {
  throw std::logic_error("search has no kernel yet");
}

}  // namespace kw::KW_ISA
