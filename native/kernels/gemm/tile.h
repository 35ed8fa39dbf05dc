// The innermost loop of the general product: a tile of sums in registers, a few rows of `a` high
// and one panel of `b` wide.
#pragma once

#include "kernels/gemm/gemm.h"

namespace kw::KW_ISA {

// Some rows of `a` and `c`, and the panels of `b`, which are padded to whole vectors. All three
// hold the sum type.
struct Band {
  const std::byte* a;
  const std::byte* b;
  std::byte* c;
  int64_t a_step, b_step, c_step, panel_step;
  int64_t rows, depth;
  bool adds;                          // To what an earlier block left in `c`.
  const std::byte* next_a = nullptr;  // The rows to fetch during the last strip, if any.
};

// A run of panels of one width.
struct PanelRun {
  int64_t first, count;
  int64_t c_offset;
  int64_t last_lanes;
};

// Some columns, cut into panels of one width and perhaps a narrower last one.
template <class Sum>
class Panels {
 public:
  explicit Panels(int64_t columns) {
    const int64_t total = ceil_div(columns, kLanes<Sum>), last_lanes = columns % kLanes<Sum>;
    vectors_ = even_piece(total, kMostPanelVectors, 1);
    const int64_t whole = total / vectors_;
    last_vectors_ = total % vectors_;
    whole_ = {0, whole, 0, last_vectors_ == 0 ? last_lanes : 0};
    last_ = {whole, 1, whole * row_bytes(), last_lanes};
  }

  int64_t vectors() const { return vectors_; }
  int64_t row_bytes() const { return vectors_ * kVectorBytes; }

  void multiply(const Band& band) const;
  // The same where `a` and `b` hold pairs (pairs.h), of which there are `band.depth`.
  void multiply_pairs(const Band& band) const;

 private:
  int64_t vectors_, last_vectors_;
  PanelRun whole_, last_;
};

}  // namespace kw::KW_ISA
