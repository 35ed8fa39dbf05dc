// Reads a Python View, and checks that it lies inside its storage.
#pragma once

#include <pybind11/pybind11.h>

#include <optional>

#include "core/buffer_pool.h"
#include "core/view.h"

namespace kw {

enum class Access { kRead, kWrite };

// The tuple keeps the storage alive, and the operand keeps a Buffer in place.
class Operand : public View {
 public:
  Operand(pybind11::handle view, const char* name, Access access = Access::kRead);

 private:
  std::optional<Buffer::Pin> pin_;
};

// Looks up NumPy's dtypes. Call it once, at import.
void load_dtypes();

}  // namespace kw
