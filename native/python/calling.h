// What every call of a primitive from Python needs.
#pragma once

#include <pybind11/pybind11.h>

#include <algorithm>
#include <string>

#include "core/isa.h"

namespace kw {

// Less work than this takes microseconds, and getting the GIL back can take milliseconds.
inline constexpr double kBriefWork = 4096;

// The GIL is taken back outside any destructor: while Python exits, that ends a daemon thread by
// unwinding its stack, which would abort the process from a destructor. The unwinding runs without
// the GIL, so callers must own no Python object meanwhile, as a parameter or otherwise.
template <class Kernel>
void without_gil(double work, Kernel kernel) {
  if (work < kBriefWork) return kernel();
  std::exception_ptr error;
  PyThreadState* state = PyEval_SaveThread();
  try {
    kernel();
  } catch (...) {
    error = std::current_exception();
  }
  PyEval_RestoreThread(state);
  if (error) std::rethrow_exception(error);
}

inline BinaryOp binary_op(std::string_view name) {
  static constexpr std::string_view kNames[] = {"add", "sub", "mul", "div", "eq",
                                                "ne",  "lt",  "le",  "gt",  "ge"};
  const auto found = std::ranges::find(kNames, name);
  if (found == std::end(kNames)) {
    throw pybind11::value_error("binary: unknown op " + std::string(name));
  }
  return static_cast<BinaryOp>(found - kNames);
}

}  // namespace kw
