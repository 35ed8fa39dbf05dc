// Compiled code, as Python sees it: `Code` and `Job` in `_native.pyi`.
#pragma once

#include <deque>

#include "python/views.h"
#include "state/executable.h"

namespace kw {

// An executable, with the Python objects that it needs.
struct Program {
  Program(const pybind11::list& tape, const pybind11::list& slots,
          const pybind11::list& instructions, const pybind11::list& inputs,
          const pybind11::list& results, const pybind11::dict& constants,
          const pybind11::dict& size_slots, pybind11::handle effects, pybind11::object accelerator);

  std::optional<Executable> executable;
  std::vector<Place> inputs;
  std::deque<Borrowed> constants;
};

// A program with its sizes worked out.
struct Job {
  std::shared_ptr<const Program> program;
  Sizes sizes;
};

void bind_runtime(pybind11::module_& module);
void bind_state(pybind11::module_& module);
void bind_shortcut(pybind11::module_& module);

}  // namespace kw
