#include "kernels/copy/shuffle.h"

#include <algorithm>

#include "kernels/memory.h"

namespace kw::KW_ISA {
namespace {

using Window = Vec<uint8_t, Shuffle::kWidth>;

// Picks a zero on both x86 and Arm.
constexpr uint8_t kPickNothing = 0x80;

#if defined(__SSSE3__)
constexpr bool kHasByteShuffle = true;
Window pick(Window bytes, Window picks) {
  return Window(_mm_shuffle_epi8(__m128i(bytes), __m128i(picks)));
}
#elif defined(__aarch64__)
constexpr bool kHasByteShuffle = true;
Window pick(Window bytes, Window picks) { return vqtbl1q_u8(bytes, picks); }
#else
constexpr bool kHasByteShuffle = false;
Window pick(Window, Window) { __builtin_unreachable(); }
#endif

}  // namespace

Shuffle::Shuffle(const CellLayout& layout) : cell_bytes_(layout.run * layout.item_size) {
  if (!kHasByteShuffle) return;
  // A group costs a load for each window and one store; an element by itself, one of each.
  double best_cost = 1.5;
  for (int group = 1; group * cell_bytes_ <= kWidth; ++group) {
    const int windows = cover(layout, group);
    if (windows > kMostWindows) break;
    const double cost = (windows + 1.0) / (group * layout.run);
    if (cost > best_cost) continue;
    best_cost = cost;
    group_ = group;
  }
  if (group_ == 0) return;
  windows_ = cover(layout, group_);
  group_step_ = group_ * layout.step;
}

// Starts each window at the lowest byte that is still missing. Returns how many that takes.
int Shuffle::cover(const CellLayout& layout, int group) {
  int64_t offsets[kWidth];
  int elements = 0;
  for (int cell = 0; cell < group; ++cell) {
    for (int i = 0; i < layout.run; ++i)
      offsets[elements++] = cell * layout.step + i * layout.stride;
  }
  std::memset(picks_, kPickNothing, sizeof picks_);
  int64_t covered = INT64_MIN;
  for (int window = 0;; ++window) {
    int64_t start = INT64_MAX;
    for (int i = 0; i < elements; ++i) {
      if (offsets[i] >= covered) start = std::min(start, offsets[i]);
    }
    if (start == INT64_MAX) return window;
    if (window == kMostWindows) return window + 1;
    starts_[window] = start;
    covered = start + kWidth;
    for (int i = 0; i < elements; ++i) {
      if (offsets[i] < start || offsets[i] >= covered) continue;
      for (int byte = 0; byte < layout.item_size; ++byte) {
        picks_[window][i * layout.item_size + byte] = offsets[i] - start + byte;
      }
    }
  }
}

int64_t Shuffle::gather(const std::byte* from, const std::byte* limit, int64_t cells,
                        std::byte* to) const {
  const int64_t spare_input = limit - from - starts_[windows_ - 1] - kWidth;
  const int64_t spare_output = cells * cell_bytes_ - kWidth;
  if (spare_input < 0 || spare_output < 0) return 0;
  int64_t groups = spare_output / (group_ * cell_bytes_) + 1;
  if ((groups - 1) * group_step_ > spare_input) groups = spare_input / group_step_ + 1;
  if (windows_ == 1) gather_groups<1>(from, groups, to);
  if (windows_ == 2) gather_groups<2>(from, groups, to);
  if (windows_ == 3) gather_groups<3>(from, groups, to);
  if (windows_ == 4) gather_groups<4>(from, groups, to);
  return groups * group_;
}

template <int kWindows>
void Shuffle::gather_groups(const std::byte* from, int64_t groups, std::byte* to) const {
  const int64_t step = group_step_, group_bytes = group_ * cell_bytes_;
  const std::byte* starts[kWindows];
  Window picks[kWindows];
  for (int w = 0; w < kWindows; ++w) {
    starts[w] = from + starts_[w];
    picks[w] = load<Window>(picks_[w]);
  }
  const auto gather_group = [&](int64_t group) {
    Window picked{};
    for (int w = 0; w < kWindows; ++w) {
      picked |= pick(load<Window>(starts[w] + group * step), picks[w]);
    }
    store(to + group * group_bytes, picked);
  };
  constexpr int kUnroll = 4;
  const int64_t ahead = step * 128;
  int64_t group = 0;
  for (; group + kUnroll <= groups; group += kUnroll) {
    // Adjacent windows take turns to fetch the lines, and distant ones each fetch their own.
    for (int w = 0; w < kWindows; ++w)
      prefetch(starts[w], (group + w * kUnroll / kWindows) * step + ahead, 1);
    for (int i = 0; i < kUnroll; ++i) gather_group(group + i);
  }
  for (; group < groups; ++group) gather_group(group);
}

}  // namespace kw::KW_ISA
