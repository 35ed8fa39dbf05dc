// An epilogue for kernels that make whole tiles of float32 rows. Its usual first steps run on the
// sums while they are still in registers, with a chain's bits, and the others on the stored block.
#pragma once

#include <cmath>
#include <optional>

#include "kernels/gemm/epilogue.h"
#include "kernels/gemm/vectors.h"

namespace kw::KW_ISA {

// `clamp(sums + bias + addend, low, high)`. By default it changes nothing.
struct Finish {
  const std::byte* bias = nullptr;  // One value for each column.
  uintptr_t to_addend = 0;          // From a result's address. 0 if there is none.
  float low = -HUGE_VALF, high = HUGE_VALF;

  Finish from_column(int64_t column) const {
    return {bias ? bias + column * sizeof(float) : nullptr, to_addend, low, high};
  }

  const std::byte* addend_of(const std::byte* result) const {
    return reinterpret_cast<const std::byte*>(reinterpret_cast<uintptr_t>(result) + to_addend);
  }

  template <class V>
  KW_INLINE void store(std::byte* to, V sums, int64_t column, int64_t lanes) const {
    if (bias) sums += load_lanes<V, float>(bias + column * sizeof(float), lanes);
    if (to_addend) sums += load_lanes<V, float>(addend_of(to), lanes);
    sums = sums < low ? low : sums;
    store_lanes<float>(to, high < sums ? high : sums, lanes);
  }
};

class Finisher {
 public:
  // `then` may be null. Otherwise its first source is `dst`.
  Finisher(const Expression* then, const View& dst);
  Finisher(const Finisher&) = delete;

  // `dst`, with all its leading dimensions as rows.
  const Matrix& result() const { return result_; }
  const Finish& in_registers() const { return finish_; }
  // Runs the other steps on a block of `result`.
  void complete(const Matrix& block) const;

 private:
  size_t take_steps(const Expression& then);
  void keep_steps(const Expression& then, size_t first);

  Matrix result_;
  Finish finish_;
  View sources_[kMostSources];
  Node nodes_[kMostNodes];
  std::optional<Epilogue> rest_;
};

}  // namespace kw::KW_ISA
