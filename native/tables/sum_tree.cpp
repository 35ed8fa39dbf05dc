#include "tables/sum_tree.h"

#include <algorithm>
#include <utility>

#include "tables/tables.h"

namespace kw::tables {

SumTree::SumTree(const View& priorities, const View& sums, int64_t first, int64_t levels)
    : priorities_(priorities),
      sums_(sums),
      levels_(levels),
      first_(first),
      end_(checked_sum(first, priorities_.size())) {
  require(0 <= levels && levels <= kMostLevels && 0 <= first && end_ < INT64_MAX / 2,
          "a tree's levels or keys are out of range");
  forgotten_nodes_ = nodes_within(end_) - sums_.size();
}

int64_t SumTree::nodes_within(int64_t rows) const {
  int64_t nodes = 0;
  for (int level = 1; level <= levels_; ++level) nodes += rows >> level * kBits;
  return nodes;
}

bool SumTree::holds(Node node) const {
  const int shift = node.level * kBits;
  return node.number << shift >= first_ && (node.number + 1) << shift <= end_;
}

int64_t SumTree::place_of(Node node) const {
  if (node.level == 0) return node.number - first_;
  const int64_t last_key = ((node.number + 1) << node.level * kBits) - 1;
  return nodes_within(last_key) + node.level - 1 - forgotten_nodes_;
}

// Between two children lie the nodes under the second.
Vector<double> SumTree::children_of(Node node) const {
  const Node first{node.level - 1, node.number << kBits};
  if (first.level == 0) return priorities_.part(place_of(first), kChildren, 1);
  return sums_.part(place_of(first), kChildren, nodes_within(int64_t{1} << first.level * kBits));
}

void SumTree::prefetch_children(Node node) const {
  if (node.level == 1 || node.level == 2) children_of(node).prefetch();
}

std::array<double, SumTree::kChildren> SumTree::weights_of_children(Node node, double scale) const {
  auto weights = children_of(node).first<kChildren>();
  for (double& each : weights) each = weight_of(node.level - 1, each, scale);
  return weights;
}

double SumTree::sum_of_children(Node node) const {
  const auto sum = [&](double scale) {
    auto parts = weights_of_children(node, scale);
    for (int half = kChildren / 2; half > 0; half /= 2) {
      for (int i = 0; i < half; ++i) parts[i] += parts[half + i];
    }
    return parts[0];
  };
  const double plain = sum(1);
  return plain < INFINITY ? plain : -sum(kSmallScale);
}

// A bisection with no branch to mispredict, through the sums of pairs, of fours and so on.
void SumTree::descend(Node& node, double& offset, double scale) const {
  double sums[2 * kChildren];
  std::ranges::copy(weights_of_children(node, scale), sums + kChildren);
  for (int i = kChildren - 1; i > 1; --i) sums[i] = sums[2 * i] + sums[2 * i + 1];
  int at = 1;
  while (at < kChildren) {
    const double left = sums[2 * at], right = sums[2 * at + 1];
    const bool goes_right = (offset >= left) & (right > 0);
    offset -= goes_right * left, at = 2 * at + goes_right;
  }
  node = {node.level - 1, (node.number << kBits) + at - kChildren};
}

void store_priorities(Engine&, Views views, Options options, const Cancel& cancel) {
  const Vector<int64_t> keys(views[0]);
  const Vector<double> given(views[1]);
  const int64_t first = options[0];
  require(first >= 0, "a key is negative");
  Editor<double> priorities(views);
  for_each(keys.size(), cancel, [&](int64_t i) {
    if (keys[i] >= first) priorities.set(keys[i] - first, given[i]);
  });
}

void append_sums(Engine&, Views views, Options options, const Cancel& cancel) {
  const SumTree tree(views[0], views[1], options[0], options[1]);
  const Vector<double> sums(views[1]);
  const int64_t old_end = std::clamp(options[2], tree.first(), tree.end());
  for (int level = 1; level <= tree.levels(); ++level) {
    const int64_t begin = old_end >> level * SumTree::kBits;
    for_each((tree.end() >> level * SumTree::kBits) - begin, cancel, [&](int64_t i) {
      const SumTree::Node node{level, begin + i};
      if (tree.holds(node)) sums.set(tree.place_of(node), tree.sum_of_children(node));
    });
  }
}

void update_sums(Engine&, Views views, Options options, const Cancel& cancel) {
  const SumTree tree(views[0], views.back(), options[0], options[1]);
  const Vector<int64_t> keys(views[1]);
  Editor<double> sums(views);
  for (int level = 1; level <= tree.levels(); ++level) {
    // Near the root most keys share their nodes. A repeat that slips through only costs time.
    int64_t done[256];
    std::ranges::fill(done, -1);
    const auto node_above = [&](int64_t i) -> std::optional<SumTree::Node> {
      if (i >= keys.size() || keys[i] < tree.first() || keys[i] >= tree.end()) return std::nullopt;
      const SumTree::Node node{level, keys[i] >> level * SumTree::kBits};
      return tree.holds(node) ? std::optional(node) : std::nullopt;
    };
    for_each(keys.size(), cancel, [&](int64_t i) {
      constexpr int kAhead = 6;
      if (const auto later = node_above(i + kAhead)) tree.prefetch_children(*later);
      const auto node = node_above(i);
      if (!node ||
          std::exchange(done[node->number % std::size(done)], node->number) == node->number)
        return;
      sums.set(tree.place_of(*node), tree.sum_of_children(*node));
    });
  }
}

}  // namespace kw::tables
