// The inner loops of one reduction in one working dtype. Each lane of a vector is a partial result
// of its own, so the loops don't know whether neighbouring lanes belong to one line or to several.
#pragma once

#include "core/expression.h"
#include "kernels/simd.h"

namespace kw::KW_ISA {

inline constexpr int kMostFields = 4;
// The most values that a partial result takes one after another. The rounding error grows with it.
inline constexpr int64_t kRun = 32;

// Partial results, with an array for each field. Field 0 is the answer so far. The loops use whole
// vectors, so each array needs room for one more.
struct Partials {
  std::byte* data;
  int64_t pitch;  // In bytes, from a field to the next.

  Partials after(int64_t bytes) const { return {data + bytes, pitch}; }
};

// What a fold makes of its operands, in registers. Each step rounds as a chain's would.
enum class Term { kValue, kProduct, kSquaredDifference };

// `groups` adjoining ranges of `count` values, each laid out in rows of `width`. A group's last row
// may be short. Only if the width is whole vectors may a group have more than one.
struct Rows {
  const std::byte* values;
  const std::byte* partners;  // The second operands of a term, laid out alike.
  int64_t groups, count, width;
  int64_t first;    // How many rows of the run came before. With none, the partials start empty.
  int64_t spacing;  // The positions in the line from a row to the next.
  int64_t ahead;    // In bytes, to the values that are worth prefetching. Or 0.
  // A group may be several chunks of kRun rows, each with partials of its own. Their number is a
  // power of two, so the last may be empty.
  int64_t chunks = 1;
  int64_t columns = width;  // Only so many of each row are taken, by one group of one chunk.
};

struct Fold {
  DType dtype;  // Of the values. Every field has its size.
  DType answer;
  int fields;
  // Takes each column of each group into a partial result.
  void (*take)(Partials partials, const Rows& rows);
  // Of `pairs` × 2 × `width` partials, joins each `width` with the next, whose positions in the
  // line start `distance` later.
  void (*halve)(Partials to, Partials from, int64_t pairs, int64_t width, int64_t distance);
  // The same for one pair that lies apart, in place.
  void (*join)(Partials earlier, Partials later, int64_t width, int64_t distance);
};

// The fold for lines of `length` values of this dtype. Only a float32 sum takes another term.
Fold fold_for(Reduction op, Term term, DType dtype, int64_t length);

}  // namespace kw::KW_ISA
