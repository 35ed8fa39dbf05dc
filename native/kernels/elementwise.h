// Runs a loop over whole tensors, on as many threads as their size deserves.
#pragma once

#include <initializer_list>

#include "kernels/source.h"

namespace kw::KW_ISA {

// There is a source for each of the loop's inputs, and `dst` is contiguous.
void map_elements(const Context& context, const Loop& loop,
                  std::initializer_list<const Source*> sources, const View& dst);

// The same for a few elements, where planning would cost more than the work. False, with nothing
// done, unless each source is contiguous or one element that is broadcast.
bool map_few(const Loop& loop, std::initializer_list<const View*> sources, const View& dst);

}  // namespace kw::KW_ISA
