// The module kernelwire_server._native, which `_native.pyi` documents.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "core/cpus.h"
#include "core/engine.h"
#include "core/pages.h"
#include "python/calling.h"
#include "python/operand.h"
#include "python/routine.h"

namespace py = pybind11;
using namespace py::literals;

namespace kw {
namespace {

// A size past int64 is over any budget, and not a TypeError.
int64_t byte_count(py::handle number) {
  int overflow;
  const int64_t bytes = PyLong_AsLongLongAndOverflow(number.ptr(), &overflow);
  if (PyErr_Occurred()) throw py::error_already_set();
  return overflow > 0 ? INT64_MAX : bytes;
}

py::array array_on(const py::object& owner) {
  struct Lease {
    py::object owner;
    Buffer::Pin pin;
  };
  Buffer& buffer = owner.cast<Buffer&>();
  const py::capsule lease(new Lease{owner, Buffer::Pin(buffer)},
                          [](void* held) { delete static_cast<Lease*>(held); });
  return py::array_t<uint8_t>(buffer.size(), reinterpret_cast<uint8_t*>(buffer.data()), lease);
}

int sealed_memory(int64_t bytes) {
  const int descriptor = pages::sealed(bytes);
  if (descriptor >= 0) return descriptor;
  PyErr_SetFromErrno(PyExc_OSError);
  throw py::error_already_set();
}

void bind_errors(py::module_& module) {
  py::register_local_exception<Stopped>(module, "Stopped");
  static const py::handle over_budget =
      py::exception<OverBudget>(module, "OverBudget", PyExc_MemoryError).release();
  py::register_local_exception_translator([](std::exception_ptr error) {
    try {
      std::rethrow_exception(error);
    } catch (const OverBudget& refusal) {
      py::set_error(over_budget, py::int_(refusal.requested));
    }
  });
}

void bind_cancel(py::module_& module) {
  py::class_<Cancel>(module, "Cancel")
      .def(py::init<std::optional<double>>(), "timeout"_a = py::none())
      .def("cancel", &Cancel::cancel)
      .def_property_readonly("stopped", &Cancel::stopped)
      .def_property_readonly("remaining", &Cancel::remaining);
}

void bind_memory(py::module_& module) {
  using Pool = std::shared_ptr<BufferPool>;
  py::class_<Reservation>(module, "Reservation");
  py::class_<Buffer>(module, "Buffer")
      .def_property_readonly("nbytes", &Buffer::size)
      .def("array", array_on)
      .def(
          "resize",
          [](Buffer& buffer, py::handle bytes) { return buffer.resize(byte_count(bytes)); },
          "nbytes"_a);
  py::class_<BufferPool, Pool>(module, "BufferPool")
      .def(py::init(
               [](py::handle limit) { return std::make_shared<BufferPool>(byte_count(limit)); }),
           "limit"_a)
      .def(
          "allocate",
          [](const Pool& pool, py::handle bytes) {
            return std::make_unique<Buffer>(pool, byte_count(bytes));
          },
          "nbytes"_a)
      .def(
          "reserve",
          [](const Pool& pool, py::handle bytes) {
            return std::make_unique<Reservation>(pool, byte_count(bytes));
          },
          "nbytes"_a)
      .def("trim", &BufferPool::trim, "idle_seconds"_a = 0.0)
      .def_property_readonly("limit", &BufferPool::limit)
      .def_property_readonly("in_use", &BufferPool::in_use)
      .def_property_readonly("pooled", &BufferPool::pooled);
}

void copy(Engine& engine, py::handle src, py::handle dst, const Cancel& cancel) {
  const Operand in(src, "src"), out(dst, "dst", Access::kWrite);
  without_gil(out.size(), [&] { engine.copy(in, out, cancel); });
}

void scan(Engine& engine, py::handle src, py::handle dst, int axis, const Cancel& cancel) {
  const Operand in(src, "src"), out(dst, "dst", Access::kWrite);
  without_gil(out.size(), [&] { engine.scan(in, out, axis, cancel); });
}

void select(Engine& engine, py::handle condition, py::handle a, py::handle b, py::handle dst,
            const Cancel& cancel) {
  const Operand mask(condition, "condition"), left(a, "a"), right(b, "b");
  const Operand out(dst, "dst", Access::kWrite);
  without_gil(out.size(), [&] { engine.select(mask, left, right, out, cancel); });
}

void gemm(Engine& engine, py::handle a, py::handle b, py::handle dst, const Cancel& cancel) {
  const Operand left(a, "a"), right(b, "b"), out(dst, "dst", Access::kWrite);
  const double depth = left.rank > 0 ? left.shape[left.rank - 1] : 0;
  without_gil(out.size() * (depth + 1), [&] { engine.gemm(left, right, out, cancel); });
}

void binary(Engine& engine, py::handle a, py::handle b, py::handle dst, std::string_view name,
            const Cancel& cancel) {
  const Operand left(a, "a"), right(b, "b"), out(dst, "dst", Access::kWrite);
  const BinaryOp op = binary_op(name);
  without_gil(out.size(), [&] { engine.binary(left, right, out, op, cancel); });
}

void softmax(Engine& engine, py::handle src, py::handle dst, int axis, const Cancel& cancel) {
  const Operand in(src, "src"), out(dst, "dst", Access::kWrite);
  without_gil(out.size(), [&] { engine.softmax(in, out, axis, cancel); });
}

void topk(Engine& engine, py::handle src, py::handle values, py::handle indices, int axis,
          bool largest, const Cancel& cancel) {
  const Operand in(src, "src"), best(values, "values", Access::kWrite);
  const Operand places(indices, "indices", Access::kWrite);
  without_gil(in.size(), [&] { engine.topk(in, best, places, axis, largest, cancel); });
}

void bind_engine(py::module_& module, const Kernels* kernels) {
  py::class_<Engine>(module, "Engine")
      .def(py::init([kernels](int threads, std::shared_ptr<BufferPool> pool,
                              std::optional<int64_t> cache_bytes) {
             return std::make_unique<Engine>(*kernels, threads, std::move(pool),
                                             cache_bytes.value_or(last_level_cache_bytes()));
           }),
           "threads"_a, "pool"_a.none(false), "cache_bytes"_a = py::none())
      .def_property_readonly("threads", &Engine::threads)
      .def("copy", copy, "src"_a, "dst"_a, "cancel"_a)
      .def("scan", scan, "src"_a, "dst"_a, "axis"_a, "cancel"_a)
      .def("select", select, "condition"_a, "a"_a, "b"_a, "dst"_a, "cancel"_a)
      .def("gemm", gemm, "a"_a, "b"_a, "dst"_a, "cancel"_a)
      .def("binary", binary, "a"_a, "b"_a, "dst"_a, "op"_a, "cancel"_a)
      .def("softmax", softmax, "src"_a, "dst"_a, "axis"_a, "cancel"_a)
      .def("topk", topk, "src"_a, "values"_a, "indices"_a, "axis"_a, "largest"_a, "cancel"_a);
}

void bind_routine(py::module_& module) {
  py::class_<Routine>(module, "Routine")
      .def(py::init<Engine&, py::list, std::vector<int64_t>, py::list, py::list>(), "engine"_a,
           "inputs"_a, "block_bytes"_a, "steps"_a, "outputs"_a, py::keep_alive<1, 2>())
      .def("run", &Routine::run, "inputs"_a);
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
  kw::bind_routine(module);
}
