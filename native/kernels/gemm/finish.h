// An epilogue for kernels that make whole tiles of float32 rows. Its usual first steps run on the
// sums while they are still in registers, with a chain's bits, and the others on the stored block.
#pragma once

#include <cmath>
#include <optional>

#include "kernels/gemm/epilogue.h"
#include "kernels/gemm/vectors.h"

namespace kw::KW_ISA {

template <class V, int kRows, int kVectors>
KW_INLINE void add_rows(V (&sums)[kRows][kVectors], const std::byte* from, int64_t row_step,
                        int64_t lanes) {
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
    const std::byte* row = from + i * row_step;
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      sums[i][v] +=
          load_lanes<V, float>(row + v * sizeof(V), v + 1 < kVectors ? kLanesOf<V> : lanes);
    }
  }
}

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

  // The last vector of each row has only `lanes` results.
  template <class V, int kRows, int kVectors>
  KW_INLINE void store(V (&sums)[kRows][kVectors], std::byte* to, int64_t row_step,
                       int64_t lanes) const {
    if (bias) add_rows(sums, bias, 0, lanes);
    if (to_addend) add_rows(sums, addend_of(to), row_step, lanes);
    const V least = splat<V>(low), most = splat<V>(high);
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      std::byte* row = take(to, row_step);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        const V value = sums[i][v] < least ? least : sums[i][v];
        store_lanes<float>(row + v * sizeof(V), most < value ? most : value,
                           v + 1 < kVectors ? kLanesOf<V> : lanes);
      }
    }
  }

  template <class V>
  KW_INLINE void store(V sum, std::byte* to, int64_t lanes) const {
    V sums[1][1] = {{sum}};
    store(sums, to, 0, lanes);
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
