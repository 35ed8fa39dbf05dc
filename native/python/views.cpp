#include "python/views.h"

namespace py = pybind11;

namespace kw {
namespace {

// In DType's order, and never released: a daemon thread may need them while Python exits.
py::handle numpy_dtypes[kDTypeCount];

}  // namespace

DType read_dtype(py::handle dtype) {
  for (int i = 0; i < kDTypeCount; ++i) {
    if (dtype.is(numpy_dtypes[i])) return static_cast<DType>(i);
  }
  for (int i = 0; i < kDTypeCount; ++i) {
    if (numpy_dtypes[i].equal(dtype)) return static_cast<DType>(i);
  }
  throw py::value_error("a view has a dtype that is not supported");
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

int64_t saturated(py::handle number) {
  int overflow;
  const int64_t value = PyLong_AsLongLongAndOverflow(number.ptr(), &overflow);
  if (value == -1 && PyErr_Occurred()) throw py::error_already_set();
  return overflow > 0 ? INT64_MAX : overflow < 0 ? INT64_MIN : value;
}

ViewFields::ViewFields(py::handle view) {
  if (!PyTuple_Check(view.ptr()) || PyTuple_GET_SIZE(view.ptr()) != 5) {
    throw py::type_error("a view must be a View");
  }
  const auto field = [&](int i) { return PyTuple_GET_ITEM(view.ptr(), i); };
  if (!PyTuple_Check(field(2)) || !PyTuple_Check(field(3)) ||
      PyTuple_GET_SIZE(field(2)) != PyTuple_GET_SIZE(field(3)) ||
      PyTuple_GET_SIZE(field(2)) > kMaxRank) {
    throw py::value_error("a view's shape and strides must be tuples of one length, at most 32");
  }
  storage = field(0), shape = field(2), strides = field(3), offset = field(4);
  dtype = read_dtype(field(1));
  rank = static_cast<int>(PyTuple_GET_SIZE(field(2)));
}

Borrowed::Borrowed(py::handle storage) : owner_(py::reinterpret_borrow<py::object>(storage)) {
  if (PyBytes_Check(storage.ptr())) {
    region_ = {reinterpret_cast<std::byte*>(PyBytes_AS_STRING(storage.ptr())), 0,
               PyBytes_GET_SIZE(storage.ptr()), false};
  } else if (py::isinstance<py::array>(storage)) {
    const auto array = py::reinterpret_borrow<py::array>(storage);
    region_.origin = static_cast<std::byte*>(const_cast<void*>(array.data()));
    region_.writable = array.writeable();
    if (array.size() == 0) return;
    region_.high = array.itemsize();
    for (int d = 0; d < array.ndim(); ++d) region_.widen(array.shape()[d], array.strides()[d]);
  } else if (py::detail::make_caster<Buffer> caster; caster.load(storage, false)) {
    Buffer& buffer = py::detail::cast_op<Buffer&>(caster);
    pin_.emplace(buffer);
    region_ = Region::of(buffer);
  } else {
    throw py::type_error("a view's storage must be a Buffer, a NumPy array or bytes");
  }
}

py::array bytes_of(const Buffer& buffer, const py::capsule& owner) {
  return py::array_t<uint8_t>(buffer.size(), reinterpret_cast<uint8_t*>(buffer.data()), owner);
}

}  // namespace kw
