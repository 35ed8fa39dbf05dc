// A program with its sizes: runs it on the CPU, or walks it for another device.
#include <pybind11/stl.h>

#include "python/gil.h"
#include "python/program.h"
#include "runtime/run.h"

namespace py = pybind11;
using namespace py::literals;

namespace kw {
namespace {

py::tuple tuple_of(const int64_t* numbers, int count) {
  py::tuple tuple(count);
  for (int i = 0; i < count; ++i)
    PyTuple_SET_ITEM(tuple.ptr(), i, py::int_(numbers[i]).release().ptr());
  return tuple;
}

// The fields of a View, with a slot's number for its storage.
py::list views_of(const Cursor& cursor, const std::vector<Place>& places) {
  py::list views;
  for (const Place& place : places) {
    View view;
    const auto [slot, offset] = cursor.resolve(place, view);
    views.append(py::make_tuple(slot, numpy_dtype(view.dtype), tuple_of(view.shape, view.rank),
                                tuple_of(view.strides, view.rank), view.size() ? offset : 0));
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

struct Job {
  std::shared_ptr<const Program> program;
  Sizes sizes;

  const Code& code() const { return *program->code; }
  Cursor cursor() const { return Cursor(code(), sizes); }

  Sizes exports() const {
    Sizes values;
    for (const Register where : program->exports) values.push_back(sizes.at(where));
    return values;
  }

  std::pair<int64_t, size_t> peak(const py::dict& storages) const {
    std::vector<bool> given(code().slots().size());
    for (const auto [slot, storage] : storages) given.at(saturated(slot)) = true;
    const auto [bytes, position] = code().peak(sizes, given);
    return {bytes, position};
  }

  void finish(Run& run, const Cancel& cancel, py::handle reclaim) const {
    for (const auto& [slot, storage] : program->constants) run.give(slot, storage.region());
    while (true) {
      try {
        if (!run.resume(cancel, kBriefWork)) without_gil([&] { run.resume(cancel); });
        return;
      } catch (const OverBudget& refusal) {
        if (!reclaim) throw;
        reclaim(refusal.requested, run.cursor().position());
      }
    }
  }

  std::vector<double> execute(Engine& engine, const py::dict& storages, const Cancel& cancel,
                              py::handle reclaim, bool timed) const {
    std::deque<Storage> given;
    Run run(engine, code(), sizes);
    if (timed) run.start_timing();
    for (const auto [slot, storage] : storages) {
      run.give(saturated(slot), given.emplace_back(storage).region());
    }
    finish(run, cancel, reclaim);
    for (const Place& result : code().results()) {
      if (auto block = run.take(result.slot)) storages[py::int_(result.slot)] = std::move(block);
    }
    return run.seconds();
  }

  py::object call(Engine& engine, const py::tuple& arrays) const {
    static const Cancel never;
    const std::vector<Place>& inputs = program->inputs;
    if (arrays.size() != inputs.size()) return py::none();
    Run run(engine, code(), sizes);
    View view;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const py::handle array = PyTuple_GET_ITEM(arrays.ptr(), i);
      run.cursor().resolve(inputs[i], view);
      if (!has_layout(array, view)) return py::none();
      run.give(inputs[i].slot, Storage(array).region());  // The tuple keeps it alive.
    }
    finish(run, never, {});
    const std::vector<Place>& results = code().results();
    const auto array_at = [&](size_t i) {
      run.cursor().resolve(results[i], view);
      return array_owning(run.take(results[i].slot), view);
    };
    if (results.size() == 1) return array_at(0);
    py::tuple all(results.size());
    for (size_t i = 0; i < results.size(); ++i) all[i] = array_at(i);
    return all;
  }
};

py::tuple next_step(Cursor& cursor) {
  if (cursor.done()) throw py::stop_iteration();
  const Instruction& step = cursor.instruction();
  py::dict born;
  for (const uint32_t slot : step.born) born[py::int_(slot)] = cursor.bytes(slot);
  const py::list views = step.primitive ? views_of(cursor, step.places) : py::list();
  Sizes options;
  for (const Register option : step.options) options.push_back(cursor.size(option));
  const py::tuple next = py::make_tuple(cursor.position(), born, views, options, step.dead);
  cursor.advance();
  return next;
}

}  // namespace

void bind_runtime(py::module_& module) {
  using List = const py::list&;
  py::class_<Program, std::shared_ptr<Program>>(module, "Code")
      .def(py::init<List, List, List, List, List, List, const py::dict&>(), "tape"_a, "slots"_a,
           "instructions"_a, "inputs"_a, "results"_a, "exports"_a, "constants"_a)
      .def_property_readonly("nbytes", [](const Program& self) { return self.code->bytes(); })
      .def("job", [](std::shared_ptr<Program> program, const Sizes& arguments) {
        std::optional<Sizes> sizes = program->code->tape().evaluate(arguments);
        return sizes ? py::cast(Job{std::move(program), std::move(*sizes)}) : py::none();
      });
  py::class_<Job>(module, "Job")
      .def("exports", &Job::exports)
      .def("results", [](const Job& job) { return views_of(job.cursor(), job.code().results()); })
      .def("peak", &Job::peak)
      .def("execute", &Job::execute, "engine"_a, "storages"_a, "cancel"_a, "reclaim"_a,
           "timed"_a = false)
      .def("call", &Job::call)
      .def("__iter__", &Job::cursor, py::keep_alive<0, 1>());
  py::class_<Cursor>(module, "Cursor").def("__next__", next_step);
}

}  // namespace kw
