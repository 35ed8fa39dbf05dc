// Runs native work without the GIL.
#pragma once

#include <pybind11/pybind11.h>
#include <unistd.h>

namespace kw {

template <class Work>
void without_gil(Work work) {
  std::exception_ptr error;
  PyThreadState* state = PyEval_SaveThread();
  try {
    work();
  } catch (...) {
    error = std::current_exception();
  }
  // While Python exits, asking for the GIL ends a daemon thread by unwinding its stack, which would
  // release our callers' objects without the GIL. Such a thread waits here for the end instead.
  struct Guard {
    bool has_gil = false;
    ~Guard() {
      while (!has_gil) pause();
    }
  } guard;
  PyEval_RestoreThread(state);
  guard.has_gil = true;
  if (error) std::rethrow_exception(error);
}

}  // namespace kw
