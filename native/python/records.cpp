#include "python/records.h"

#include <pybind11/stl.h>

#include "core/clock.h"

namespace py = pybind11;

namespace kw {
namespace {

// It is looked up at its first use, since its module may import this one, and never released.
class NamedTuple {
 public:
  constexpr NamedTuple(const char* module, const char* name) : module_(module), name_(name) {}

  template <class... Fields>
  py::object operator()(Fields&&... fields) {
    if (!type_) type_ = py::object(py::module_::import(module_).attr(name_)).release().ptr();
    const py::tuple arguments = py::make_tuple(py::make_tuple(std::forward<Fields>(fields)...));
    // As `tuple.__new__`, which runs no Python.
    PyObject* made =
        PyTuple_Type.tp_new(reinterpret_cast<PyTypeObject*>(type_), arguments.ptr(), nullptr);
    if (!made) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(made);
  }

 private:
  const char *module_, *name_;
  PyObject* type_ = nullptr;
};

NamedTuple view_type("kernelwire_server.devices.view", "View");
NamedTuple spec_type("kernelwire_server.devices.records", "TensorSpec");
NamedTuple receipt_type("kernelwire_server.devices.records", "Receipt");

}  // namespace

py::tuple tuple_of(std::span<const int64_t> numbers) {
  py::tuple tuple(numbers.size());
  for (size_t i = 0; i < numbers.size(); ++i) {
    PyTuple_SET_ITEM(tuple.ptr(), i, py::int_(numbers[i]).release().ptr());
  }
  return tuple;
}

py::object make_view(py::object storage, DType dtype, std::span<const int64_t> shape,
                     std::span<const int64_t> strides, int64_t offset) {
  return view_type(std::move(storage), numpy_dtype(dtype), tuple_of(shape), tuple_of(strides),
                   offset);
}

py::object make_view(py::object storage, DType dtype, std::span<const int64_t> shape,
                     int64_t offset) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t d = shape.size(); d-- > 1;) {
    strides[d - 1] = checked_product(strides[d], std::max<int64_t>(shape[d], 1));
  }
  return make_view(std::move(storage), dtype, shape, strides, offset);
}

py::object make_spec(const Spec& spec) {
  return spec_type(spec.name, numpy_dtype(spec.dtype), tuple_of(spec.shape), spec.device,
                   spec.texture, spec.max_rows, spec.keep_last, spec.first_index, spec.model,
                   spec.table);
}

Spec read_spec(py::handle spec) {
  Spec read{spec.attr("name").cast<std::string>(), read_dtype(spec.attr("dtype")), {}, {}};
  const auto take = [&]<class T>(T& field, const char* name) { field = spec.attr(name).cast<T>(); };
  take(read.shape, "shape"), take(read.device, "device"), take(read.texture, "texture");
  take(read.max_rows, "max_rows"), take(read.keep_last, "keep_last");
  take(read.first_index, "first_index"), take(read.model, "model"), take(read.table, "table");
  return read;
}

py::object make_receipt(const Receipt& receipt) {
  if (!receipt.reply) return receipt_type(receipt.id, receipt.fingerprint, py::none());
  py::list outputs;
  for (const auto& [spec, data] : *receipt.reply) {
    outputs.append(py::make_tuple(make_spec(spec), py::bytes(data)));
  }
  return receipt_type(receipt.id, receipt.fingerprint, outputs);
}

Receipt read_receipt(py::handle receipt) {
  const auto [id, fingerprint, outputs] =
      receipt.cast<std::tuple<std::string, int64_t, py::object>>();
  if (outputs.is_none()) return {id, fingerprint, nullptr, now()};
  auto reply = std::make_shared<Reply>();
  for (const py::handle output : outputs) {
    const auto [spec, data] = output.cast<std::pair<py::object, std::string>>();
    reply->emplace_back(read_spec(spec), data);
  }
  // The store doesn't say which replies must stay, so they all do.
  return {id, fingerprint, std::move(reply), now(), true};
}

}  // namespace kw
