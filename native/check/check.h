// The self-check's tools. It needs no Python, so it runs under sanitizers and emulators.
#pragma once

#include <cstdint>
#include <memory>
#include <random>
#include <source_location>
#include <vector>

#include "core/engine.h"

namespace kw::check {

using Shape = std::vector<int64_t>;

// Ends the program if `holds` is false.
void expect(bool holds, std::source_location where = std::source_location::current());

template <class Error, class Action>
bool throws(Action action) {
  try {
    action();
  } catch (const Error&) {
    return true;
  }
  return false;
}

enum class Layout { kDense, kAny };

// A view that owns exactly the memory that it spans, so that a sanitizer sees any step outside.
// Elements are read and written one at a time, in row-major order, with none of the kernels' code.
class Tensor : public View {
 public:
  Tensor(DType dtype, const Shape& shape, Layout layout = Layout::kDense);

  // Whole numbers from 0 to `most`, which every dtype holds and sums exactly.
  static Tensor random(DType dtype, const Shape& shape, int most, Layout layout = Layout::kAny);

  double get(int64_t index) const;
  void set(int64_t index, double value) const;
  // What `value` becomes in this dtype: wrapped or rounded.
  double stored(double value) const;

 private:
  std::byte* address(int64_t index) const;

  std::unique_ptr<std::byte[]> memory_;
};

// Seeded, with a sequence for each thread.
int64_t random_below(int64_t limit);
Shape random_shape(int64_t most_elements);

// Adds a file's check to those that run on each instruction set.
struct KernelCheck {
  explicit KernelCheck(void (*check)(Engine&));
};

void check_kernels(Engine& engine);
void check_batches(Engine& engine);
void check_concurrency(Engine& engine);
void check_runtime(Engine& engine);
void check_state(std::shared_ptr<Engine> engine);
void check_memory();
void check_system_files();

}  // namespace kw::check
