#include "kernels/gemm/finish.h"

#include <algorithm>

namespace kw::KW_ISA {
namespace {

std::span<const int8_t> operands_of(const Node& node) {
  return {node.operands, size_t(signatures()[static_cast<int>(node.op)].operands)};
}

bool reads(std::span<const Node> nodes, int value) {
  return std::ranges::any_of(
      nodes, [&](const Node& node) { return std::ranges::count(operands_of(node), value) > 0; });
}

bool is_one_row(const View& view) {
  const int last = view.rank - 1;
  return view.strides[last] == 1 && view.unbroadcast().size(0, last) == 1;
}

// `collapse`, for all the dimensions but the last.
void collapse_rows(View* views, size_t count) {
  const int64_t columns = views[0].shape[views[0].rank - 1];
  int64_t steps[kMostSources];
  for (size_t s = 0; s < count; ++s) steps[s] = views[s].strides[--views[s].rank];
  collapse(views, count);
  for (size_t s = 0; s < count; ++s) {
    views[s].shape[views[s].rank] = columns;
    views[s].strides[views[s].rank++] = steps[s];
  }
}

}  // namespace

Finisher::Finisher(const Expression* then, const View& dst) {
  const int64_t columns = dst.shape[dst.rank - 1];
  result_ = {dst.data, dst.size() / columns, columns, columns * dst.item_size(), dst.item_size()};
  if (!then) return;
  if (const size_t taken = take_steps(*then); taken < then->nodes.size()) keep_steps(*then, taken);
}

// Gives the number of nodes that `finish_` now stands for.
size_t Finisher::take_steps(const Expression& then) {
  enum { kBias, kAddend, kLow, kHigh, kDone };
  int next = kBias;
  for (size_t n = 0; n < then.nodes.size(); ++n) {
    const auto& [op, dtype, operands] = then.nodes[n];
    const int value = n == 0 ? 0 : then.sources.size() + n - 1;  // The product, so far.
    const bool swapped = op == Op::kAdd && operands[1] == value;
    if (operands[swapped] != value || reads(then.nodes.subspan(n + 1), value)) return n;
    if (op == Op::kRelu && next <= kLow) {
      finish_.low = 0, next = kHigh;
      continue;
    }
    const size_t source = operands[!swapped];
    const bool is_bound = op == Op::kMaximum || op == Op::kMinimum;
    if ((op != Op::kAdd && !is_bound) || source == 0 || source >= then.sources.size()) return n;
    const View& other = then.sources[source];
    if (is_bound) {
      const float bound = load<float>(other.data);
      const int step = op == Op::kMaximum ? kLow : kHigh;
      if (other.unbroadcast().size() > 1 || bound != bound || next > step) return n;
      (step == kLow ? finish_.low : finish_.high) = bound, next = step + 1;
    } else if (next <= kBias && is_one_row(other)) {
      finish_.bias = other.data, next = kAddend;
    } else if (next <= kAddend && other.is_contiguous()) {
      finish_.to_addend = uintptr_t(other.data) - uintptr_t(result_.data), next = kLow;
    } else {
      return n;
    }
  }
  return then.nodes.size();
}

// The nodes from `first` on become an expression of their own, on the sources that they read.
void Finisher::keep_steps(const Expression& then, size_t first) {
  const std::span<const Node> nodes = then.nodes.subspan(first);
  int8_t numbers[kMostSources + kMostNodes] = {};  // What ran in registers is now source 0.
  size_t count = 0;
  for (size_t s = 0; s < then.sources.size(); ++s) {
    if (s > 0 && !reads(nodes, s)) continue;
    sources_[count] = then.sources[s];
    numbers[s] = count++;
  }
  for (size_t n = 0; n < nodes.size(); ++n) {
    numbers[then.sources.size() + first + n] = count + n;
    nodes_[n] = nodes[n];
    for (size_t i = 0; i < operands_of(nodes[n]).size(); ++i) {
      nodes_[n].operands[i] = numbers[nodes[n].operands[i]];
    }
  }
  collapse_rows(sources_, count);
  rest_.emplace(Expression{{sources_, count}, {nodes_, nodes.size()}}, false);
}

void Finisher::complete(const Matrix& block) const {
  if (!rest_) return;
  // An epilogue takes one matrix of a batch at a time.
  const int64_t height = sources_[0].shape[sources_[0].rank - 2];
  const int64_t top = (block.data - result_.data) / result_.row_step;
  for (int64_t i = 0; i < block.rows;) {
    const Matrix part = block.row_range(i, height - (top + i) % height);
    rest_->apply(part);
    i += part.rows;
  }
}

}  // namespace kw::KW_ISA
