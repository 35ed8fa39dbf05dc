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

int64_t SumTree::child_step(Node node) const {
  return std::max<int64_t>(nodes_within(int64_t{1} << (node.level - 1) * kBits), 1);
}

double SumTree::sum_of_children(Node node) const {
  const int64_t start = place_of({node.level - 1, node.number << kBits}), step = child_step(node);
  const auto sum = [&](double scale) {
    double parts[4] = {};  // So that no addition waits for the one before it.
    for (int i = 0; i < kChildren; ++i) {
      parts[i % 4] += weight_at(node.level - 1, start + i * step, scale);
    }
    return (parts[0] + parts[1]) + (parts[2] + parts[3]);
  };
  const double plain = sum(1);
  return plain < INFINITY ? plain : -sum(kSmallScale);
}

int64_t SumTree::descend(Node node, double offset, double scale) const {
  while (node.level > 0) {
    const int64_t step = child_step(node), start = place_of({node.level - 1, node.number << kBits});
    int chosen = 0;
    double before = 0, total = 0;
    for (int i = 0; i < kChildren && total <= offset; ++i) {
      const double weight = weight_at(node.level - 1, start + i * step, scale);
      if (weight > 0) chosen = i, before = total;
      total += weight;
    }
    node = {node.level - 1, (node.number << kBits) + chosen}, offset -= before;
  }
  return node.number;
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
    for_each(keys.size(), cancel, [&](int64_t i) {
      if (keys[i] < tree.first() || keys[i] >= tree.end()) return;
      const SumTree::Node node{level, keys[i] >> level * SumTree::kBits};
      if (std::exchange(done[node.number % std::size(done)], node.number) == node.number) return;
      if (tree.holds(node)) sums.set(tree.place_of(node), tree.sum_of_children(node));
    });
  }
}

}  // namespace kw::tables
