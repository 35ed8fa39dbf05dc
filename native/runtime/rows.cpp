#include "runtime/rows.h"

#include <algorithm>
#include <stdexcept>

namespace kw {
namespace {

// Of the largest operand. Its block stays in the second-level cache, and repays starting a kernel.
constexpr int64_t kBlockBytes = 256 << 10;

}  // namespace

RowGroup::RowGroup(std::vector<Step> steps, int64_t rank, const Context& context)
    : steps_(std::move(steps)) {
  const View& first = steps_.at(0).operands.at(0).view;
  double bytes = 0, results = 0;
  for (const Step& step : steps_) {
    for (const Operand& operand : step.operands) {
      const View& view = operand.view;
      if (rank < 0 || rank > std::min(view.rank, first.rank) ||
          !std::equal(view.shape, view.shape + rank, first.shape)) {
        throw std::invalid_argument("the views of a group must have the same rows");
      }
      elements_ += view.size();
      bytes = std::max(bytes, 1.0 * view.size() * view.item_size());
    }
    const View& result = step.operands.back().view;
    results += 1.0 * result.size() * result.item_size();
  }
  if (bytes <= kBlockBytes || !context.worth_streaming(std::min(bytes + results, 0x1p62))) return;
  for (int d = 0; d < rank && axis_ < 0; ++d) {
    bytes /= first.shape[d];
    if (bytes > kBlockBytes) continue;
    axis_ = d, outer_ = first.size(0, d);
    const int64_t most = kBlockBytes / std::max(bytes, 1.0);
    blocks_ = (first.shape[d] + most - 1) / most;
    block_ = (first.shape[d] + blocks_ - 1) / blocks_;
    blocks_ = (first.shape[d] + block_ - 1) / block_;
  }
}

View RowGroup::block_of(const Operand& operand, int64_t task, int worker, Access access) const {
  View view = operand.view;
  const int64_t start = task % blocks_ * block_;
  view.data = view.at(task / blocks_, axis_) + start * view.strides[axis_] * view.item_size();
  std::fill_n(view.shape, axis_, 1);
  view.shape[axis_] = std::min(block_, view.shape[axis_] - start);
  if (operand.is_local) operand.region.place(view, worker * block_ * view.strides[axis_], access);
  return view;
}

void RowGroup::run(Engine& engine, const Cancel& cancel) const {
  const Context context = engine.context(cancel);
  const int64_t whole_blocks = outer_ * steps_[0].operands[0].view.shape[axis_] / block_;
  const int workers = std::min<int64_t>(engine.threads(), whole_blocks);
  context.parallel_for(outer_ * blocks_, workers, [&](int64_t task, int worker) {
    View views[kMostViews];
    for (const auto& [primitive, operands, options, is_read_again] : steps_) {
      const size_t count = operands.size();
      for (size_t i = 0; i < count; ++i) {
        views[i] = block_of(operands[i], task, worker, primitive->access(i, count));
      }
      const View& result = operands.back().view;
      const bool streams =
          !is_read_again && context.worth_streaming(2 * result.size() * result.item_size());
      Engine own = engine.for_one_thread(streams);
      primitive->run(own, {views, count}, options, cancel);
    }
  });
}

}  // namespace kw
