#include "python/operand.h"

#include <pybind11/numpy.h>

#include <string>

namespace py = pybind11;

namespace kw {
namespace {

// In DType's order, and never released: a daemon thread may need them while Python exits.
py::handle numpy_dtypes[kDTypeCount];

[[noreturn]] void refuse(const char* name, const char* problem) {
  throw py::value_error(std::string(name) + " " + problem);
}

int64_t read_int(PyObject* number) {
  const int64_t value = PyLong_AsLongLong(number);
  if (value == -1 && PyErr_Occurred()) {
    if (!PyErr_ExceptionMatches(PyExc_OverflowError)) throw py::error_already_set();
    PyErr_Clear();
    throw py::value_error("a view's sizes, strides and offset must fit in int64");
  }
  return value;
}

DType read_dtype(py::handle dtype, const char* name) {
  for (int i = 0; i < kDTypeCount; ++i) {
    if (dtype.is(numpy_dtypes[i])) return static_cast<DType>(i);
  }
  for (int i = 0; i < kDTypeCount; ++i) {
    if (numpy_dtypes[i].equal(dtype)) return static_cast<DType>(i);
  }
  refuse(name, "has a dtype that is not supported");
}

Extent extent_of(const py::array& array) {
  if (array.size() == 0) return {};
  Extent extent{0, array.itemsize()};
  for (int d = 0; d < array.ndim(); ++d) extent.widen(array.shape()[d], array.strides()[d]);
  return extent;
}

}  // namespace

bool Extent::widen(int64_t size, int64_t stride) {
  int64_t reach;
  if (__builtin_mul_overflow(size - 1, stride, &reach)) return false;
  int64_t& end = reach < 0 ? low : high;
  return !__builtin_add_overflow(end, reach, &end);
}

void load_dtypes() {
  py::module_::import("ml_dtypes");  // Registers the name "bfloat16".
  int i = 0;
  for (const char* name : {"bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32",
                           "int64", "float16", "bfloat16", "float32", "float64"}) {
    numpy_dtypes[i++] = py::dtype(name).release();
  }
}

py::handle numpy_dtype(DType dtype) { return numpy_dtypes[static_cast<int>(dtype)]; }

Layout::Layout(py::handle view, const char* name) {
  if (!PyTuple_Check(view.ptr()) || PyTuple_GET_SIZE(view.ptr()) != 5) {
    throw py::type_error(std::string(name) + " must be a View");
  }
  const auto field = [&](int i) { return PyTuple_GET_ITEM(view.ptr(), i); };
  PyObject *sizes = field(2), *steps = field(3);
  if (!PyTuple_Check(sizes) || !PyTuple_Check(steps) ||
      PyTuple_GET_SIZE(sizes) != PyTuple_GET_SIZE(steps) || PyTuple_GET_SIZE(sizes) > kMaxRank) {
    refuse(name, "must have a shape and strides that are tuples of one length, at most 32");
  }
  data = nullptr;
  dtype = read_dtype(field(1), name);
  rank = static_cast<int>(PyTuple_GET_SIZE(sizes));
  offset = read_int(field(4));

  bool empty = false, too_large = false;
  int64_t widest_bytes = sizeof(int64_t);
  for (int d = 0; d < rank; ++d) {
    shape[d] = read_int(PyTuple_GET_ITEM(sizes, d));
    if (shape[d] < 0) refuse(name, "has a negative size");
    empty |= shape[d] == 0;
    too_large |= __builtin_mul_overflow(widest_bytes, shape[d], &widest_bytes);
  }
  if (too_large && !empty) refuse(name, "has too many elements");
  // A stride that is never taken may be anything, and would only invite overflow.
  for (int d = 0; d < rank; ++d) {
    strides[d] = empty || shape[d] == 1 ? 0 : read_int(PyTuple_GET_ITEM(steps, d));
  }
}

Extent Layout::extent(const char* name) const {
  Extent extent;
  if (size() == 0) return extent;
  int64_t stride;
  bool fits = !__builtin_mul_overflow(offset, item_size(), &extent.low) &&
              !__builtin_add_overflow(extent.low, item_size(), &extent.high);
  for (int d = 0; fits && d < rank; ++d) {
    fits =
        !__builtin_mul_overflow(strides[d], item_size(), &stride) && extent.widen(shape[d], stride);
  }
  if (!fits) refuse(name, "reaches outside its storage");
  return extent;
}

void Layout::check_inside(const Extent& storage, const char* name) const {
  const auto [low, high] = extent(name);
  if (low < high && (low < storage.low || high > storage.high)) {
    refuse(name, "reaches outside its storage");
  }
}

View Layout::on(std::byte* storage) const {
  View view = *this;
  view.data = size() == 0 ? storage : storage + offset * item_size();
  return view;
}

Operand::Operand(py::handle view, const char* name, Access access) {
  const Layout layout(view, name);
  const py::handle storage = PyTuple_GET_ITEM(view.ptr(), 0);
  Extent extent;
  if (py::isinstance<py::array>(storage)) {
    const auto array = py::reinterpret_borrow<py::array>(storage);
    if (access == Access::kWrite && !array.writeable()) refuse(name, "is read-only");
    data = static_cast<std::byte*>(const_cast<void*>(array.data()));
    extent = extent_of(array);
  } else if (py::detail::make_caster<Buffer> caster; caster.load(storage, false)) {
    Buffer& buffer = py::detail::cast_op<Buffer&>(caster);
    pin_.emplace(buffer);
    data = buffer.data();
    extent.high = buffer.size();
  } else {
    throw py::type_error(std::string(name) + "'s storage must be a Buffer or a NumPy array");
  }
  layout.check_inside(extent, name);
  View::operator=(layout.on(data));
}

}  // namespace kw
