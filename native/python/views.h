// Between Python's views, dtypes and storage, and ours.
#pragma once

#include <pybind11/numpy.h>

#include <optional>

#include "runtime/region.h"

namespace kw {

// Looks up NumPy's dtypes. Call it once, at import.
void load_dtypes();
pybind11::handle numpy_dtype(DType dtype);

// An integer past int64 becomes the nearest one, which no budget or storage can hold either.
int64_t saturated(pybind11::handle number);

// A Python View's fields, borrowed.
struct ViewFields {
  explicit ViewFields(pybind11::handle view);

  pybind11::handle size(int d) const { return PyTuple_GET_ITEM(shape.ptr(), d); }
  pybind11::handle stride(int d) const { return PyTuple_GET_ITEM(strides.ptr(), d); }

  pybind11::handle storage, shape, strides, offset;
  DType dtype;
  int rank;
};

// The memory of a Buffer or a NumPy array, kept alive and in place.
class Storage {
 public:
  explicit Storage(pybind11::handle storage);

  const Region& region() const { return region_; }

 private:
  pybind11::object owner_;
  std::optional<Buffer::Pin> pin_;
  Region region_;
};

// The bytes of a buffer, which `owner` keeps alive.
pybind11::array bytes_of(const Buffer& buffer, const pybind11::capsule& owner);

}  // namespace kw
