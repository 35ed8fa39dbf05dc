// Shows an expression's values to a kernel as contiguous blocks, as Source does a view's elements.
// The steps between the sources and the result stay in the first-level cache.
#pragma once

#include <memory>

#include "kernels/copy/source.h"

namespace kw::KW_ISA {

// Each node runs over this much of its widest operand before the next does.
inline constexpr int64_t kStripBytes = kVectorBytes == 64 ? 2048 : 1024;

// An expression's loops as one Loop. An input of size 0 is a strip of one repeated element.
struct ChainSteps {
  struct Step {
    Loop loop;
    int8_t operands[kMostOperands];
    int8_t temporary;
    uint8_t cached = 0;  // As in Traffic.
  };

  // The values are cast to `as` last.
  ChainSteps(const Expression& expression, DType as);

  void run_pieces(const std::byte* const* inputs, std::byte* out, int64_t pieces,
                  Traffic traffic) const;
  void assign_temporaries();
  // A bit for each source that lies in the cache before the first step.
  void find_cached(uint64_t sources);

  int8_t out_size, input_count, input_sizes[kMostSources];
  int count = 0;
  int64_t widest, strip_pieces;
  int64_t cost = 0;  // Of its arithmetic, as in Chain.
  Step all[kMostNodes + 1];
};

// The plan, which all tasks share.
class Chain {
 public:
  Chain(const Context& context, const Expression& expression, DType as);

  // The most elements that one read may ask for: a power of two, from 512 up.
  int64_t block() const { return block_; }
  // The memory traffic for one element, in bytes, and as many as its arithmetic is worth.
  int64_t cost() const { return cost_; }
  int64_t footprint() const { return footprint_; }
  // All of the values, if they can be read in place as one range. Otherwise null.
  const std::byte* dense() const {
    return steps_.count == 0 ? in_place_[steps_.input_count - 1] : nullptr;
  }

 private:
  friend class ChainReader;

  ChainSteps steps_;
  int64_t block_, cost_, footprint_ = 0;
  const std::byte* in_place_[kMostSources];  // Null where there is a Source.
  std::unique_ptr<Source> sources_[kMostSources];
  alignas(kCacheLine) std::byte gathered_[kMostSources][kBlockBytes];
};

// One task's buffers for a chain.
class ChainReader {
 public:
  explicit ChainReader(const Chain& chain);

  // Values `first` to `first + count - 1`, as Reader::read gives them.
  const std::byte* read(int64_t first, int64_t count);
  // The same, computed straight into `out`. The chain must have a node or a cast.
  void write(int64_t first, int64_t count, std::byte* out, bool stream);

 private:
  const std::byte* input(int source, int64_t first, int64_t count);

  const Chain& chain_;
  alignas(kCacheLine) std::byte values_[kBlockBytes];
  std::unique_ptr<Reader> readers_[kMostSources];  // Twelve would take 288 KiB of stack.
};

}  // namespace kw::KW_ISA
