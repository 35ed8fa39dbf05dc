// The runtime, as Python sees it: `Code` and `Job` in `_native.pyi`.
#pragma once

#include <deque>

#include "python/views.h"
#include "runtime/code.h"

namespace kw {

// Code, with what only Python's side of a run needs.
struct Program {
  Program(const pybind11::list& tape, const pybind11::list& slots,
          const pybind11::list& instructions, const pybind11::list& inputs,
          const pybind11::list& results, const pybind11::list& exports,
          const pybind11::dict& constants);

  std::optional<Code> code;
  std::vector<Place> inputs;
  std::vector<Register> exports;
  std::deque<std::pair<uint32_t, Storage>> constants;
};

void bind_runtime(pybind11::module_& module);

}  // namespace kw
