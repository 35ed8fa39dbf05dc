#include "python/operand.h"

#include <pybind11/numpy.h>

#include <string>

namespace py = pybind11;

namespace kw {
namespace {

// In DType's order, and never released: a daemon thread may need them while Python exits.
py::handle numpy_dtypes[kDTypeCount];

// Bytes relative to some origin, from `low` up to but excluding `high`.
struct Extent {
  int64_t low = 0;
  int64_t high = 0;

  // Takes in one more dimension. False on overflow.
  bool widen(int64_t size, int64_t stride) {
    int64_t reach;
    if (__builtin_mul_overflow(size - 1, stride, &reach)) return false;
    int64_t& end = reach < 0 ? low : high;
    return !__builtin_add_overflow(end, reach, &end);
  }
};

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

bool lies_within(const View& view, int64_t offset, const Extent& storage) {
  int64_t start, stride;
  if (__builtin_mul_overflow(offset, view.item_size(), &start)) return false;
  Extent extent{start, start};
  for (int d = 0; d < view.rank; ++d) {
    if (__builtin_mul_overflow(view.strides[d], view.item_size(), &stride)) return false;
    if (!extent.widen(view.shape[d], stride)) return false;
  }
  return storage.low <= extent.low && extent.high <= storage.high - view.item_size();
}

}  // namespace

void load_dtypes() {
  py::module_::import("ml_dtypes");  // Registers the name "bfloat16".
  int i = 0;
  for (const char* name : {"bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32",
                           "int64", "float16", "bfloat16", "float32", "float64"}) {
    numpy_dtypes[i++] = py::dtype(name).release();
  }
}

Operand::Operand(py::handle view, const char* name, Access access) {
  if (!PyTuple_Check(view.ptr()) || PyTuple_GET_SIZE(view.ptr()) != 5) {
    throw py::type_error(std::string(name) + " must be a View");
  }
  const auto field = [&](int i) { return PyTuple_GET_ITEM(view.ptr(), i); };
  const py::handle storage = field(0);
  PyObject *sizes = field(2), *steps = field(3);
  if (!PyTuple_Check(sizes) || !PyTuple_Check(steps) ||
      PyTuple_GET_SIZE(sizes) != PyTuple_GET_SIZE(steps) || PyTuple_GET_SIZE(sizes) > kMaxRank) {
    refuse(name, "must have a shape and strides that are tuples of one length, at most 32");
  }
  dtype = read_dtype(field(1), name);
  rank = static_cast<int>(PyTuple_GET_SIZE(sizes));
  const int64_t offset = read_int(field(4));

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
  if (empty) return;
  if (!lies_within(*this, offset, extent)) refuse(name, "reaches outside its storage");
  data += offset * item_size();
}

}  // namespace kw
