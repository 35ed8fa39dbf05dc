// What the ways of dividing a scan share: its block kernels, and the sums that they carry.
#pragma once

#include <atomic>

#include "core/context.h"
#include "kernels/scan/block.h"

namespace kw::KW_ISA {

inline constexpr int64_t kWidestTile = 4096;

// A BlockScan or a ByteScan, without its type.
struct BlockKernels {
  DType input;
  int64_t (*state_bytes)(int64_t width);
  void (*clear)(std::byte* state, int64_t bytes);
  void (*scan_slices)(ScanBlock block, int64_t slices);
  void (*scan)(const ScanBlock& block, std::byte* state);
  void (*add_rows)(const std::byte* in, std::byte* out, int64_t rows, int64_t width, int64_t step,
                   std::byte* state);
  // Null for products, which can't be cut into chunks.
  void (*total)(const std::byte* in, int64_t rows, int64_t width, std::byte* state) = nullptr;
  void (*add_totals)(const std::byte* totals, int64_t bytes, std::byte* state) = nullptr;
};

// The sums so far of up to `kColumns` columns.
template <int64_t kColumns>
struct State {
  alignas(kCacheLine) std::byte sums[kColumns * sizeof(uint64_t)];
};

// An array of states, each with a counter that starts at 0, and on cache lines of its own.
class Tally {
 public:
  Tally(const Context& context, int64_t count, int64_t state_bytes)
      : state_bytes_(state_bytes),
        step_(round_up(state_bytes + sizeof(Mark), kCacheLine)),
        memory_(context.scratch(count * step_)) {
    for (int64_t i = 0; i < count; ++i) new (sums(i) + state_bytes_) Mark(0);
  }

  using Mark = std::atomic<int64_t>;

  std::byte* sums(int64_t i) const { return memory_.data() + i * step_; }
  Mark& mark(int64_t i) const { return *reinterpret_cast<Mark*>(sums(i) + state_bytes_); }

  // Whether the mark is set within about the time that totalling a chunk takes. If not, its thread
  // has probably lost its CPU, and doing its work is quicker than waiting.
  bool await(int64_t i) const {
    for (int tries = 0; tries < 20'000; ++tries) {
      if (mark(i).load(std::memory_order_acquire)) return true;
    }
    return false;
  }

 private:
  const int64_t state_bytes_, step_;
  const Buffer memory_;
};

}  // namespace kw::KW_ISA
