// Copies between layouts that are contiguous along different dimensions, a tile at a time.
#pragma once

#include "core/context.h"
#include "core/view.h"

namespace kw::KW_ISA {

// Whether reading the view in row-major order would use only a little of each cache line, and
// tiles would do better.
bool is_transposed(const View& view);

// `dst = src`, where `src` is transposed and `dst` is contiguous along its last dimension, which is
// longer than 1.
void transpose(const Context& context, const View& src, const View& dst);

}  // namespace kw::KW_ISA
