// Shows a view of any layout and dtype to a kernel as contiguous blocks of the dtype that it wants.
#pragma once

#include <optional>

#include "core/context.h"
#include "kernels/copy/strided.h"
#include "kernels/loop.h"

namespace kw::KW_ISA {

// Most reads of a longer period lie inside it, and need no staging.
inline constexpr int64_t kMostPeriodBlocks = 4;

// The plan for one operand, which all tasks share.
class Source {
 public:
  Source(const Context& context, const View& view, DType as);
  Source(const Context& context, const View& view, std::optional<Loop> conversion = std::nullopt);

  // The most elements that one read may ask for.
  int64_t block() const { return block_; }
  // The memory traffic for one element, in bytes.
  int64_t cost() const { return elements_.cost(); }
  int64_t footprint() const { return elements_.footprint(); }
  const Strided& elements() const { return elements_; }

  // For a kernel that reads this alone, and fills a contiguous `dst`.
  bool worth_streaming_to(const Context& context, const View& dst) const {
    return context.worth_streaming(footprint() + dst.size() * dst.item_size());
  }

  // All of the elements, if they can be read in place as one range. Otherwise null.
  const std::byte* dense() const { return find_contiguous(0, size_); }
  // The same for some of them.
  const std::byte* find_contiguous(int64_t first, int64_t count) const {
    return conversion_ ? nullptr : elements_.find_contiguous(first, count);
  }

  // Starts fetching a range that will be read soon. It may lie past the end.
  void prefetch(int64_t first, int64_t count) const {
    if (first + count > size_) return;
    if (const std::byte* start = elements_.find_contiguous(first, count)) {
      KW_ISA::prefetch(start, 0, count * stored_size_);
    }
  }

  // For a kernel that prefetches a range itself, in step with its input: where the range is, if it
  // will be read in place. Otherwise it is prefetched now, and the result is `harmless`.
  const std::byte* prefetch_target(int64_t first, int64_t count, const std::byte* harmless) const {
    if (conversion_ || first + count > size_) {
      prefetch(first, count);
      return harmless;
    }
    const std::byte* start = elements_.find_contiguous(first, count);
    return start ? start : harmless;
  }

 private:
  friend class Reader;

  View untransposed(const Context& context, const View& view);

  std::optional<Buffer> copy_;
  Strided elements_;
  std::optional<Loop> conversion_;
  int64_t size_;
  int64_t stored_size_;
  int64_t item_size_;
  int64_t block_;
  int64_t short_period_;  // 0 unless the view repeats itself within kMostPeriodBlocks.
};

// One task's buffers for a source.
class Reader {
 public:
  explicit Reader(const Source& source) : source_(source) {}

  // Elements `first` to `first + count - 1`, valid until the next read. They are read in place if
  // they can be, so they may change meanwhile and have any alignment.
  const std::byte* read(int64_t first, int64_t count) {
    const std::byte* found = source_.find_contiguous(first, count);
    return found ? found : stage(first, count);
  }

 private:
  const std::byte* stage(int64_t first, int64_t count);
  void convert(int64_t first, int64_t count, std::byte* to);

  const Source& source_;
  int64_t repeated_ = 0;  // How many of a repeating view's first elements `staged_` holds.
  alignas(kCacheLine) std::byte staged_[(kMostPeriodBlocks + 1) * kBlockBytes];
  alignas(kCacheLine) std::byte gathered_[kBlockBytes];
};

}  // namespace kw::KW_ISA
