// A program with its sizes: runs it from arrays to arrays, or walks it for another device.
#include <pybind11/stl.h>

#include "python/gil.h"
#include "python/program.h"
#include "python/records.h"
#include "runtime/run.h"
#include "state/cpu.h"

namespace py = pybind11;
using namespace py::literals;

namespace kw {
namespace {

// The fields of a View, with a slot's number for its storage.
py::list views_of(const Cursor& cursor, const std::vector<Place>& places) {
  py::list views;
  for (const Place& place : places) {
    View view;
    const auto [slot, offset] = cursor.resolve(place, view);
    views.append(py::make_tuple(
        slot, numpy_dtype(view.dtype), tuple_of({view.shape, view.shape + view.rank}),
        tuple_of({view.strides, view.strides + view.rank}), view.size() ? offset : 0));
  }
  return views;
}

bool has_layout(py::handle object, const View& layout) {
  if (Py_TYPE(object.ptr()) != py::detail::npy_api::get().PyArray_Type_) return false;
  const auto array = py::reinterpret_borrow<py::array>(object);
  if (array.ndim() != layout.rank || !array.dtype().equal(numpy_dtype(layout.dtype))) return false;
  for (int d = 0; d < layout.rank; ++d) {
    if (array.shape()[d] != layout.shape[d]) return false;
    const bool steps = layout.shape[d] > 1 && layout.size() > 0;
    if (steps && array.strides()[d] != layout.strides[d] * layout.item_size()) return false;
  }
  return true;
}

py::array array_owning(std::unique_ptr<Buffer> block, const View& view) {
  if (!block || block->size() != checked_product(view.size(), view.item_size())) {
    throw py::value_error("a result must be all of a block of its own");
  }
  const py::capsule owner(block.get(), [](void* held) { delete static_cast<Buffer*>(held); });
  const Buffer& buffer = *block.release();
  // NumPy lets a read-only array be made writable again only if its base is an array.
  return py::array(py::reinterpret_borrow<py::dtype>(numpy_dtype(view.dtype)),
                   py::array::ShapeContainer(view.shape, view.shape + view.rank), buffer.data(),
                   bytes_of(buffer, owner));
}

py::object call_job(const Job& job, Engine& engine, const py::tuple& arrays) {
  static const Cancel never;
  const std::vector<Place>& inputs = job.program->inputs;
  if (arrays.size() != inputs.size()) return py::none();
  const Executable& executable = *job.program->executable;
  Run run(engine, executable.code, job.sizes);
  View view;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const py::handle array = PyTuple_GET_ITEM(arrays.ptr(), i);
    run.cursor().resolve(inputs[i], view);
    if (!has_layout(array, view)) return py::none();
    run.give(inputs[i].slot, Borrowed(array).region());  // The tuple keeps it alive.
  }
  executable.give_constants(run, job.sizes);
  if (!run.resume(never, kQuickWork)) without_gil([&] { run.resume(never); });
  const std::vector<Place>& results = executable.code.results();
  const auto array_at = [&](size_t i) {
    run.cursor().resolve(results[i], view);
    return array_owning(run.take(results[i].slot), view);
  };
  if (results.size() == 1) return array_at(0);
  py::tuple all(results.size());
  for (size_t i = 0; i < results.size(); ++i) all[i] = array_at(i);
  return all;
}

py::tuple next_step(Cursor& cursor) {
  if (cursor.done()) throw py::stop_iteration();
  const Instruction& step = cursor.instruction();
  py::dict born;
  for (const uint32_t slot : step.born) born[py::int_(slot)] = cursor.bytes(slot);
  const bool is_branch = step.kind == Instruction::Kind::kBranch;
  const py::list views = step.primitive || is_branch ? views_of(cursor, step.places) : py::list();
  Sizes options;
  for (const Register option : step.options) options.push_back(cursor.size(option));
  const py::tuple next = py::make_tuple(cursor.position(), born, views, options, step.dead);
  if (!is_branch) cursor.advance();
  return next;
}

void decide(Cursor& cursor, bool predicate) {
  require(!cursor.done() && cursor.instruction().kind == Instruction::Kind::kBranch,
          "the cursor is at no branch");
  cursor.advance(predicate);
}

}  // namespace

void bind_runtime(py::module_& module) {
  using List = const py::list&;
  using Dict = const py::dict&;
  py::class_<Program, std::shared_ptr<Program>>(module, "Code")
      .def(py::init<List, List, List, List, List, Dict, Dict, py::handle, py::object>(), "tape"_a,
           "slots"_a, "instructions"_a, "inputs"_a, "results"_a, "constants"_a, "size_slots"_a,
           "effects"_a, "accelerator"_a)
      .def_property_readonly("nbytes", [](const Program& self) { return self.executable->bytes(); })
      .def("job", [](std::shared_ptr<Program> program, const Sizes& arguments) {
        std::optional<Sizes> sizes = program->executable->code.tape().evaluate(arguments);
        return sizes ? py::cast(Job{std::move(program), std::move(*sizes)}) : py::none();
      });
  py::class_<Job>(module, "Job")
      .def("call", call_job)
      .def(
          "__iter__",
          [](const Job& job) { return Cursor(job.program->executable->code, job.sizes); },
          py::keep_alive<0, 1>());
  py::class_<Cursor>(module, "Cursor")
      .def("__iter__", [](py::object self) { return self; })
      .def("__next__", next_step)
      .def("decide", decide);
}

}  // namespace kw
