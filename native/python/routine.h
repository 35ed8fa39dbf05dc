// Primitives that are recorded once and replayed in one call from Python. See `_native.pyi`.
#pragma once

#include <pybind11/pybind11.h>

#include <functional>
#include <span>
#include <vector>

#include "core/engine.h"
#include "python/operand.h"

namespace kw {

class Routine {
 public:
  Routine(Engine& engine, const pybind11::list& inputs, const std::vector<int64_t>& block_bytes,
          const pybind11::list& steps, const pybind11::list& outputs);

  // The tuple is borrowed, for the sake of `without_gil`.
  pybind11::object run(pybind11::handle tuple) const;

 private:
  // A view on the storage with this number: first the inputs, then the blocks.
  struct Place : Layout {
    size_t storage;
  };
  using Primitive = std::function<void(const View*)>;
  struct Step {
    Primitive primitive;
    std::vector<Place> places;
  };

  Place place(pybind11::handle view, Access access) const;
  void add_step(std::string_view name, const pybind11::list& views, const pybind11::tuple& options);
  bool accepts(std::span<PyObject*> arrays) const;

  Engine& engine_;
  std::vector<Layout> inputs_;
  const std::vector<int64_t> block_bytes_;
  std::vector<Step> steps_;
  std::vector<Place> outputs_;
  double work_ = 0;
};

}  // namespace kw
