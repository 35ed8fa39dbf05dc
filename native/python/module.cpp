// The module kernelwire_server._native, which `_native.pyi` documents.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "core/cpus.h"
#include "core/engine.h"
#include "core/pages.h"
#include "python/gil.h"
#include "python/program.h"
#include "state/session.h"

namespace py = pybind11;
using namespace py::literals;

namespace kw {
namespace {

py::array array_on(const py::object& owner) {
  struct Lease {
    py::object owner;
    Buffer::Pin pin;
  };
  Buffer& buffer = owner.cast<Buffer&>();
  const py::capsule lease(new Lease{owner, Buffer::Pin(buffer)},
                          [](void* held) { delete static_cast<Lease*>(held); });
  return bytes_of(buffer, lease);
}

int sealed_memory(int64_t bytes) {
  const int descriptor = pages::sealed(bytes);
  if (descriptor >= 0) return descriptor;
  PyErr_SetFromErrno(PyExc_OSError);
  throw py::error_already_set();
}

void bind_errors(py::module_& module) {
  py::register_local_exception<Stopped>(module, "Stopped");
  py::register_local_exception<Closed>(module, "Closed");
  static const py::handle too_many_receipts =
      py::exception<TooManyReceipts>(module, "TooManyReceipts").release();
  static const py::handle over_budget =
      py::exception<OverBudget>(module, "OverBudget", PyExc_MemoryError).release();
  static const py::handle out_of_range =
      py::exception<OutOfRange>(module, "OutOfRange", PyExc_ValueError).release();
  py::register_local_exception_translator([](std::exception_ptr error) {
    try {
      std::rethrow_exception(error);
    } catch (const OverBudget& refusal) {
      py::set_error(over_budget, py::int_(refusal.requested));
    } catch (const TooManyReceipts& refusal) {
      py::set_error(too_many_receipts, py::make_tuple(refusal.room_bytes, refusal.in_session));
    } catch (const OutOfRange& stray) {
      py::set_error(out_of_range, py::make_tuple(stray.tag, stray.value, stray.low, stray.high));
    }
  });
}

void bind_cancel(py::module_& module) {
  py::class_<Cancel>(module, "Cancel")
      .def(py::init<std::optional<double>, const Cancel*>(), "timeout"_a = py::none(),
           "outer"_a = py::none(), py::keep_alive<1, 3>())
      .def("cancel", &Cancel::cancel)
      .def_property_readonly("stopped", &Cancel::stopped)
      .def_property_readonly("remaining", &Cancel::remaining);
}

void bind_memory(py::module_& module) {
  using Pool = std::shared_ptr<BufferPool>;
  py::class_<Reservation>(module, "Reservation");
  py::class_<Buffer, std::shared_ptr<Buffer>>(module, "Buffer")
      .def_property_readonly("nbytes", &Buffer::size)
      .def_property_readonly("capacity", &Buffer::capacity)
      .def("array", array_on)
      .def("tobytes",
           [](const Buffer& buffer) {
             return py::bytes(reinterpret_cast<const char*>(buffer.data()), buffer.size());
           })
      .def(
          "resize",
          [](Buffer& buffer, py::handle bytes) { return buffer.resize(saturated(bytes)); },
          "nbytes"_a);
  py::class_<BufferPool, Pool>(module, "BufferPool")
      .def(
          py::init([](py::handle limit) { return std::make_shared<BufferPool>(saturated(limit)); }),
          "limit"_a)
      .def(
          "allocate",
          [](const Pool& pool, py::handle bytes) {
            return std::make_shared<Buffer>(pool, saturated(bytes));
          },
          "nbytes"_a)
      .def(
          "reserve",
          [](const Pool& pool, py::handle bytes) {
            return std::make_unique<Reservation>(pool, saturated(bytes));
          },
          "nbytes"_a)
      .def("trim", &BufferPool::trim, "idle_seconds"_a = 0.0)
      .def_property_readonly("limit", &BufferPool::limit)
      .def_property_readonly("in_use", &BufferPool::in_use)
      .def_property_readonly("room", &BufferPool::room)
      .def_property_readonly("pooled", &BufferPool::pooled);
}

// The arguments are the views, the options and the Cancel.
void call(const Primitive& primitive, Engine& engine, const py::args& arguments) {
  const bool has_nodes = primitive.sources == Primitive::kExpression;
  const size_t last = arguments.size() - 1, count = last - primitive.options - has_nodes;
  std::vector<int64_t> options;
  for (size_t i = count; i < last; ++i) {
    for_each_option(arguments[i], [&](py::handle option) { options.push_back(saturated(option)); });
  }
  if (!primitive.takes(count, options.size())) {
    throw py::type_error("a primitive takes its views, its options and a Cancel");
  }
  std::optional<Borrowed> storages[kMostViews];
  View views[kMostViews];
  int64_t elements = 0;
  for (size_t i = 0; i < count; ++i) {
    const ViewFields fields(arguments[i]);
    View& view = views[i];
    view.dtype = fields.dtype, view.rank = fields.rank;
    for (int d = 0; d < view.rank; ++d) {
      view.shape[d] = saturated(fields.size(d)), view.strides[d] = saturated(fields.stride(d));
    }
    const Region& region = storages[i].emplace(fields.storage).region();
    region.place(view, saturated(fields.offset), primitive.access(i, count));
    elements = std::max(elements, view.size());
  }
  const Cancel& cancel = arguments[last].cast<const Cancel&>();
  const auto run = [&] { primitive.run(engine, {views, count}, options, cancel); };
  elements < kQuickWork ? run() : without_gil(run);
}

void bind_engine(py::module_& module, const Kernels* kernels) {
  py::class_<Engine, std::shared_ptr<Engine>> engine(module, "Engine");
  engine
      .def(py::init([kernels](int threads, std::shared_ptr<BufferPool> pool,
                              std::optional<int64_t> cache_bytes) {
             return std::make_shared<Engine>(*kernels, threads, std::move(pool),
                                             cache_bytes.value_or(usable_cache_bytes()));
           }),
           "threads"_a, "pool"_a.none(false), "cache_bytes"_a = py::none())
      .def_property_readonly("threads", &Engine::threads);
  for (const Primitive& primitive : primitives()) {
    engine.def(primitive.name.data(), [&primitive](Engine& self, const py::args& arguments) {
      call(primitive, self, arguments);
    });
  }
}

}  // namespace
}  // namespace kw

PYBIND11_MODULE(_native, module) {
  const kw::Isa isa = kw::chosen_isa();
  py::list supported;
  for (const kw::Isa& each : kw::supported_isas()) supported.append(each.name);
  module.attr("ISA") = isa.name;
  module.attr("SUPPORTED_ISAS") = supported;
  module.def("usable_cpus", [] { return kw::usable_cpus(); });
  module.def("usable_memory", [] { return kw::usable_memory(); });
  module.def("sealed_memory", kw::sealed_memory, "nbytes"_a);
  kw::load_dtypes();
  kw::bind_errors(module);
  kw::bind_cancel(module);
  kw::bind_memory(module);
  kw::bind_engine(module, isa.kernels);
  kw::bind_runtime(module);
  kw::bind_state(module);
  kw::bind_shortcut(module);
}
