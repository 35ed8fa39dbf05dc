// Integer keys that order as the elements do, whatever the dtype. Sorting sees only private copies
// of those, so input that changes meanwhile can't upset it.
#pragma once

#include "kernels/loop.h"

namespace kw::KW_ISA {

// Makes int64 keys of 8-byte elements, and int32 keys of the others. They rise with the elements or
// else fall. NaNs are equal and above infinity, and the two zeros are equal.
Loop key_loop(DType dtype, bool rising);

}  // namespace kw::KW_ISA
