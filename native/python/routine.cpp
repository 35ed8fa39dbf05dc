#include "python/routine.h"

#include <pybind11/numpy.h>

#include <algorithm>
#include <memory>

#include "python/calling.h"

namespace py = pybind11;

namespace kw {
namespace {

constexpr size_t kMostViews = 4;
const Cancel kNever;

bool has_layout(py::handle object, const Layout& layout) {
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
  const auto dtype = py::reinterpret_borrow<py::dtype>(numpy_dtype(view.dtype));
  py::array::ShapeContainer shape(view.shape, view.shape + view.rank);
  if (view.size() == 0) return py::array(dtype, std::move(shape));
  const py::capsule owner(block.get(), [](void* held) { delete static_cast<Buffer*>(held); });
  const Buffer& buffer = *block.release();
  // NumPy lets a read-only array be made writable again only if its base is an array.
  const py::array_t<uint8_t> bytes(buffer.size(), reinterpret_cast<uint8_t*>(buffer.data()), owner);
  return py::array(dtype, std::move(shape), buffer.data(), bytes);
}

}  // namespace

Routine::Routine(Engine& engine, const py::list& inputs, const std::vector<int64_t>& block_bytes,
                 const py::list& steps, const py::list& outputs)
    : engine_(engine), block_bytes_(block_bytes) {
  for (const py::handle view : inputs) {
    if (inputs_.emplace_back(view, "an input").offset != 0) {
      throw py::value_error("an input's offset must be 0");
    }
  }
  for (const py::handle step : steps) {
    const py::tuple parts = py::reinterpret_borrow<py::object>(step);
    add_step(parts[0].cast<std::string>(), parts[1], parts[2]);
  }
  for (const py::handle view : outputs) {
    const Place output = place(view, Access::kWrite);
    if (!output.is_contiguous() || (output.offset != 0 && output.size() > 0) ||
        std::ranges::count(outputs_, output.storage, &Place::storage) > 0) {
      throw py::value_error("an output must be contiguous, at the start of a block of its own");
    }
    outputs_.push_back(output);
  }
}

Routine::Place Routine::place(py::handle view, Access access) const {
  const Place found{{view, "a view"}, view[py::int_(0)].cast<size_t>()};
  const bool is_input = found.storage < inputs_.size();
  if (is_input && access == Access::kWrite) throw py::value_error("an input can't be written");
  const Extent storage = is_input ? inputs_[found.storage].extent("an input")
                                  : Extent{0, block_bytes_.at(found.storage - inputs_.size())};
  found.check_inside(storage, "a view");
  return found;
}

void Routine::add_step(std::string_view name, const py::list& views, const py::tuple& options) {
  Engine& e = engine_;
  const auto add = [&](size_t sources, size_t destinations, Primitive primitive) {
    if (views.size() != sources + destinations) throw py::value_error("a step has the wrong views");
    Step& step = steps_.emplace_back(Step{std::move(primitive), {}});
    for (size_t i = 0; i < views.size(); ++i) {
      step.places.push_back(place(views[i], i < sources ? Access::kRead : Access::kWrite));
      work_ = std::max<double>(work_, step.places.back().size());
    }
  };
  if (name == "copy") return add(1, 1, [&e](const View* v) { e.copy(v[0], v[1], kNever); });
  if (name == "gemm") return add(2, 1, [&e](const View* v) { e.gemm(v[0], v[1], v[2], kNever); });
  if (name == "select") {
    return add(3, 1, [&e](const View* v) { e.select(v[0], v[1], v[2], v[3], kNever); });
  }
  if (name == "binary") {
    const BinaryOp op = binary_op(options[0].cast<std::string>());
    return add(2, 1, [&e, op](const View* v) { e.binary(v[0], v[1], v[2], op, kNever); });
  }
  if (name == "scan" || name == "softmax") {
    const auto along = name == "scan" ? &Engine::scan : &Engine::softmax;
    const int axis = options[0].cast<int>();
    return add(1, 1, [&e, along, axis](const View* v) { (e.*along)(v[0], v[1], axis, kNever); });
  }
  if (name != "topk") throw py::value_error("unknown primitive " + std::string(name));
  add(1, 2, [&e, axis = options[0].cast<int>(), largest = options[1].cast<bool>()](const View* v) {
    e.topk(v[0], v[1], v[2], axis, largest, kNever);
  });
}

bool Routine::accepts(std::span<PyObject*> arrays) const {
  return std::ranges::equal(arrays, inputs_, has_layout);
}

py::object Routine::run(py::handle tuple) const {
  if (!PyTuple_Check(tuple.ptr())) throw py::type_error("the inputs must be a tuple");
  const std::span arrays(PySequence_Fast_ITEMS(tuple.ptr()), PyTuple_GET_SIZE(tuple.ptr()));
  if (!accepts(arrays)) return py::none();

  std::vector<std::byte*> storages;
  storages.reserve(inputs_.size() + block_bytes_.size());
  for (PyObject* array : arrays) {
    storages.push_back(reinterpret_cast<std::byte*>(py::detail::array_proxy(array)->data));
  }
  std::vector<std::unique_ptr<Buffer>> blocks;
  for (const int64_t bytes : block_bytes_) {
    blocks.push_back(std::make_unique<Buffer>(engine_.memory(), bytes));
    storages.push_back(blocks.back()->data());
  }
  without_gil(work_, [&] {
    View views[kMostViews];
    for (const auto& [primitive, places] : steps_) {
      std::ranges::transform(places, views,
                             [&](const Place& each) { return each.on(storages[each.storage]); });
      primitive(views);
    }
  });

  const auto result = [&](const Place& output) {
    return array_owning(std::move(blocks[output.storage - inputs_.size()]), output);
  };
  if (outputs_.size() == 1) return result(outputs_[0]);
  py::list results;
  for (const Place& output : outputs_) results.append(result(output));
  return py::tuple(results);
}

}  // namespace kw
