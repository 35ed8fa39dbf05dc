// The vocabulary of attention. attention.cpp chooses a method from the shape of one head.
//
// Both methods take the keys a block at a time. For each query they keep its largest score so far
// (the peak), and two sums that are relative to it: of the weights, and of the weighted values.
// Blocks lie at fixed positions, so threads and batch sizes never change a result.
//
// Peaks skip NaN and start from the lowest finite number. NaN and +inf then spoil the sums, and a
// query with nothing to attend to keeps sums of zero.
#pragma once

#include <algorithm>
#include <limits>

#include "kernels/gemm/gemm.h"
#include "kernels/reduce/softmax_vectors.h"

namespace kw::KW_ISA {

struct Head {
  Matrix queries, keys, values, mask, out;
  double scale;
  bool masked;  // False if the mask is one broadcast True.
};

// The operands of one call.
class Attention {
 public:
  Attention(const View& q, const View& k, const View& v, const View& mask, const View& scale,
            const View& dst, bool causal);

  Head head(int64_t number) const;
  // Of one head, in the unit of `workers_for`.
  double cost() const;
  // Only a bool's being zero matters, and an integer is the quicker to cast.
  Factor mask_reader() const {
    return {mask_dtype == DType::kBool ? DType::kInt8 : mask_dtype, sum_dtype};
  }

  const DType dtype, mask_dtype;
  const DType sum_dtype;  // Of the arithmetic.
  const bool causal;
  const int64_t heads, queries;
  const int64_t keys;  // Leaves out those that causality hides from every query.
  const int64_t key_width, value_width;

 private:
  const View* views_[6];
};

// For any shape.
void attend_in_blocks(const Context& context, const Attention& attention, int workers);
// For a few queries, without causality. The keys must not be empty.
void attend_few_queries(const Context& context, const Attention& attention, int workers);

// Runs `body(item, worker)` for each item, in tasks that are worth their overhead.
template <class Body>
void for_each_item(const Context& context, int64_t items, double cost, int workers, Body body) {
  const int64_t group = std::max((128 << 10) / cost, 1.0);
  context.parallel_for(ceil_div(items, group), workers, [&](int64_t task, int worker) {
    const int64_t end = std::min(items, (task + 1) * group);
    for (int64_t item = task * group; item < end; ++item) body(item, worker);
  });
}

template <class F>
inline constexpr F kHidden = -std::numeric_limits<F>::infinity();

template <class F>
std::byte* bytes_of(F* numbers) {
  return reinterpret_cast<std::byte*>(numbers);
}

// Whether a bool mask's rows are alike, as a broadcast one's are, though each has its own bytes.
inline bool repeats_first_row(const Matrix& mask, DType dtype) {
  if (mask.row_step == 0) return true;
  if (dtype != DType::kBool || mask.column_step != 1) return false;
  for (int64_t row = 1; row < mask.rows; ++row) {
    if (std::memcmp(mask.data, mask.at(row, 0), mask.columns) != 0) return false;
  }
  return true;
}

// Turns `count` packed vectors of a mask, `step` elements apart, into what is added to the scores.
// Says whether any lane is left to attend to.
template <class F>
bool mask_to_bias(DType mask_dtype, F* first, int64_t count, int64_t step) {
  using V = Vec<F>;
  const V hidden = splat<V>(kHidden<F>);
  decltype(hidden != hidden) visible{};
  for (; count > 0; --count, first += step) {
    V bias = load<V>(first);
    if (mask_dtype == DType::kBool) store(first, bias = bias == 0 ? hidden : V{});
    visible |= bias != hidden;
  }
  return lane_mask(visible) != 0;
}

// The largest in each lane of `peak` and `count` vectors, `step` elements apart.
template <class V>
KW_INLINE V raise_peak(V peak, const LaneOf<V>* first, int64_t count, int64_t step) {
  V peaks[4] = {peak, peak, peak, peak};
  for (; count >= 4; count -= 4) {
    for (V& each : peaks) each = larger(load<V>(first), each), first += step;
  }
  for (; count > 0; --count, first += step) peaks[0] = larger(load<V>(first), peaks[0]);
  return larger(larger(peaks[0], peaks[1]), larger(peaks[2], peaks[3]));
}

// What makes sums that were relative to `old_peak` relative to `peak`.
template <class V>
KW_INLINE V rescaling(V old_peak, V peak) {
  LaneOf<V> lanes[kLanesOf<V>];
  store(lanes, old_peak);
  return exponentiate_together<1, Subnormals::kFlush>(lanes, 0, peak);
}

// What the weighted values are divided by.
template <class V>
KW_INLINE V divisor(V weights) {
  return weights == 0 ? splat<V>(1) : weights;
}

}  // namespace kw::KW_ISA
