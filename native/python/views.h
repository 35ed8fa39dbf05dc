// Between Python's views, dtypes and storage, and ours.
#pragma once

#include <pybind11/numpy.h>

#include <optional>

#include "runtime/primitives.h"

namespace kw {

// Looks up NumPy's dtypes. Call it once, at import.
void load_dtypes();
pybind11::handle numpy_dtype(DType dtype);

DType read_dtype(pybind11::handle dtype);

// An integer past int64 becomes the nearest one, which no budget or storage can hold either.
int64_t saturated(pybind11::handle number);

// Calls `take` with each option, those in tuples too. Names and dtypes become their numbers.
template <class Take>
void for_each_option(pybind11::handle option, Take&& take) {
  if (PyTuple_Check(option.ptr())) {
    for (const pybind11::handle each : pybind11::reinterpret_borrow<pybind11::tuple>(option)) {
      for_each_option(each, take);
    }
  } else if (PyUnicode_Check(option.ptr())) {
    take(pybind11::int_(option_named(option.cast<std::string_view>())));
  } else if (!PyLong_Check(option.ptr()) && pybind11::isinstance<pybind11::dtype>(option)) {
    take(pybind11::int_(static_cast<int>(read_dtype(option))));
  } else {
    take(option);
  }
}

// A Python View's fields, borrowed.
struct ViewFields {
  explicit ViewFields(pybind11::handle view);

  pybind11::handle size(int d) const { return PyTuple_GET_ITEM(shape.ptr(), d); }
  pybind11::handle stride(int d) const { return PyTuple_GET_ITEM(strides.ptr(), d); }

  pybind11::handle storage, shape, strides, offset;
  DType dtype;
  int rank;
};

// The memory of a Buffer, a NumPy array or bytes, kept alive and in place.
class Borrowed {
 public:
  explicit Borrowed(pybind11::handle storage);

  const pybind11::object& owner() const { return owner_; }
  const Region& region() const { return region_; }

 private:
  pybind11::object owner_;
  std::optional<Buffer::Pin> pin_;
  Region region_;
};

// The bytes of a buffer, which `owner` keeps alive.
pybind11::array bytes_of(const Buffer& buffer, const pybind11::capsule& owner);

}  // namespace kw
