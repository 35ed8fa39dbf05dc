// Reads a Python View, and checks that it lies inside its storage.
#pragma once

#include <pybind11/pybind11.h>

#include <optional>

#include "core/buffer_pool.h"
#include "core/view.h"

namespace kw {

enum class Access { kRead, kWrite };

// Bytes relative to some origin, from `low` up to but excluding `high`.
struct Extent {
  int64_t low = 0;
  int64_t high = 0;

  // Takes in one more dimension. False on overflow.
  bool widen(int64_t size, int64_t stride);
};

// All of a Python View but its storage, and so without `data`.
struct Layout : View {
  Layout(pybind11::handle view, const char* name);

  // From the start of the storage.
  Extent extent(const char* name) const;
  void check_inside(const Extent& storage, const char* name) const;
  View on(std::byte* storage) const;

  int64_t offset;
};

// The tuple keeps the storage alive, and the operand keeps a Buffer in place.
class Operand : public View {
 public:
  Operand(pybind11::handle view, const char* name, Access access = Access::kRead);

 private:
  std::optional<Buffer::Pin> pin_;
};

// Looks up NumPy's dtypes. Call it once, at import.
void load_dtypes();
pybind11::handle numpy_dtype(DType dtype);

}  // namespace kw
