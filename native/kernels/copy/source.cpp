#include "kernels/copy/source.h"

#include <algorithm>

#include "kernels/copy/transpose.h"
#include "kernels/kernels.h"

namespace kw::KW_ISA {

Source::Source(const Context& context, const View& view, DType as)
    : Source(context, view,
             as == view.dtype ? std::nullopt : std::optional(cast_loop(view.dtype, as))) {}

Source::Source(const Context& context, const View& view, std::optional<Loop> conversion)
    : elements_(untransposed(context, view)),
      conversion_(conversion),
      size_(view.size()),
      stored_size_(view.item_size()),
      item_size_(conversion ? conversion->out_size : stored_size_),
      block_(kBlockBytes / std::max(stored_size_, item_size_)) {
  const int64_t period = elements_.period();
  short_period_ = period < size_ && period <= kMostPeriodBlocks * block_ ? period : 0;
}

// Gathering from a transposed view fetches a cache line for every element, so a copy is faster.
View Source::untransposed(const Context& context, const View& view) {
  if (!is_transposed(view)) return view;
  const View stored = view.unbroadcast();
  try {
    copy_.emplace(context.memory(), stored.size() * view.item_size());
  } catch (const OverBudget&) {
    return view;
  }
  View copied = stored.contiguous_at(copy_->data());
  copy(context, stored, copied);
  for (int d = 0; d < view.rank; ++d) {
    copied.shape[d] = view.shape[d];
    if (view.strides[d] == 0) copied.strides[d] = 0;
  }
  return copied;
}

const std::byte* Reader::stage(int64_t first, int64_t count) {
  if (source_.short_period_ == 0) {
    convert(first, count, staged_);
    return staged_;
  }
  const int64_t phase = first % source_.short_period_;
  while (repeated_ < phase + count) {
    const int64_t more = std::min(phase + count - repeated_, source_.block_);
    convert(repeated_, more, staged_ + repeated_ * source_.item_size_);
    repeated_ += more;
  }
  return staged_ + phase * source_.item_size_;
}

void Reader::convert(int64_t first, int64_t count, std::byte* to) {
  const Strided& elements = source_.elements_;
  if (!source_.conversion_) return elements.gather(first, count, to);
  const std::byte* from = elements.find_contiguous(first, count);
  if (!from) {
    elements.gather(first, count, gathered_);
    from = gathered_;
  }
  (*source_.conversion_)(&from, to, count);
}

}  // namespace kw::KW_ISA
