// The innermost loops of a convolution: a tile of sums in registers, a few pixels high and a few
// vectors of channels wide.
#pragma once

#include "kernels/gemm/finish.h"

namespace kw::KW_ISA {

inline constexpr int64_t kTileColumns = kMostPanelVectors * kLanes<float>;
// One step of the depth, in a panel of a packed weight.
inline constexpr int64_t kPanelStep = Convolution::kPanel * sizeof(float);

// Some pixels times the filters of one tile, over some of the taps and channels.
struct Block {
  const std::byte* const* inputs;  // Where each pixel's channels lie, tap after tap.
  int64_t tap_step;                // In `inputs`.
  int64_t taps;
  int64_t first_channel, channels;
  const std::byte* weight;  // At the first filter, tap and channel.
  int64_t panel_bytes;
  Matrix out;
  bool adds = false;  // To what an earlier block left in `out`.
  Finish finish = {};
  const std::byte* next_weight = nullptr;  // As much of it is fetched meanwhile, if it is set.
  int64_t next_panel_bytes = panel_bytes;
};

void multiply(const Block& block);

}  // namespace kw::KW_ISA
