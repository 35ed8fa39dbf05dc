// Scans a few wide slices on many threads, each of which takes a band of whole rows.
#pragma once

#include "kernels/scan/state.h"

namespace kw::KW_ISA {

// Contiguous, and of one dtype on both sides.
struct WideSlices {
  const std::byte* in;
  std::byte* out;
  int64_t item_size, count, rows, width;
};

// Cuts each slice into `bands`. Throws OverBudget before it writes anything.
void scan_row_bands(const Context& context, const BlockKernels& kernels, const WideSlices& slices,
                    int64_t bands, int workers);

}  // namespace kw::KW_ISA
