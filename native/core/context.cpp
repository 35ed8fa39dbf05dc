#include "core/context.h"

namespace kw {

Buffer Context::scratch(int64_t bytes) const { return Buffer(memory_, bytes, Use::kBrief); }

}  // namespace kw
