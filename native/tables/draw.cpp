// Draws windows of consecutive rows of one episode, uniformly or by their last rows' priorities.
//
// A run is the rows that one write added to one episode. The rows of a run that can end a window
// are a range of keys. So a draw picks a run by its weight, and then a row of it.
#include <algorithm>
#include <utility>
#include <vector>

#include "tables/sum_tree.h"
#include "tables/tables.h"

namespace kw::tables {
namespace {

// Below this, the product of a sum and a random share would lose bits.
constexpr double kTinySum = 0x1p-900, kLargeScale = 0x1p128;
constexpr int64_t kDrawsAtOnce = 32, kRunsAhead = 4;

// Of the rows that the table still holds.
struct Run {
  int64_t begin, end;
  int64_t previous = -1;  // The key of the row that it follows in its episode.
  Run* parent = nullptr;  // The run that has that row, unless the row was written by itself.
  int64_t rows_before = 0;
  double weight_so_far = 0;  // Of the windows that end in it, or in an earlier run.

  int64_t first_to_end(int64_t length) const {
    return begin + std::clamp<int64_t>(length - 1 - rows_before, 0, end - begin);
  }
};

// Among the runs before `next`. It is seldom far back.
Run* run_with(int64_t key, Run* first, Run* next) {
  int64_t reach = 1;
  while (reach < next - first && (next - reach)->begin > key) reach *= 2;
  Run* const from = next - std::min(reach, next - first);
  Run* const found = std::partition_point(from, next, [&](Run& run) { return run.end <= key; });
  return found != next && found->begin <= key ? found : nullptr;
}

// The stored runs, which are three numbers each. Restored ones may hold anything.
class Episodes {
 public:
  Episodes(const View& stored, int64_t first, int64_t end)
      : stored_(stored), first_(first), end_(end) {
    for (int64_t high = stored_.size() / 3; forgotten_ < high;) {
      const int64_t middle = (forgotten_ + high) / 2;
      if (stored_[3 * middle + 1] <= first) {
        forgotten_ = middle + 1;
      } else {
        high = middle;
      }
    }
  }

  int64_t runs() const { return stored_.size() / 3 - forgotten_; }

  void read(std::span<Run> runs, const Cancel& cancel) const {
    for_each(std::ssize(runs), cancel, [&](int64_t i) {
      const int64_t at = 3 * (forgotten_ + i), previous = stored_[at + 2];
      const int64_t begin = std::clamp(stored_[at], i ? runs[i - 1].end : first_, end_);
      Run& run = runs[i] = {begin, std::clamp(stored_[at + 1], begin, end_)};
      if (previous < first_ || previous >= begin) return;
      run.previous = previous, run.parent = run_with(previous, runs.data(), &run);
      run.rows_before =
          1 + (run.parent ? run.parent->rows_before + previous - run.parent->begin : 0);
    });
  }

 private:
  const Vector<int64_t> stored_;
  const int64_t first_, end_;
  int64_t forgotten_ = 0;
};

// The item in which `offset` falls, which has some weight, and the weight before it.
template <class Item>
std::pair<const Item*, double> locate(std::span<const Item> items, double offset) {
  offset = std::min(offset, std::nextafter(items.back().weight_so_far, 0));
  const auto found = std::ranges::upper_bound(items, offset, {}, &Item::weight_so_far);
  require(found != items.end(), "there is no weight to draw by");
  return {&*found, found == items.begin() ? 0 : (found - 1)->weight_so_far};
}

struct Draw {
  const Run* run;
  SumTree::Node node;  // It ends as the last row of the window.
  double offset;       // Into the node's weight.
};

// The nodes that cover a run's windows. The next draw is often from the same run.
class Cover {
 public:
  Cover(const SumTree& tree, int64_t length, double scale)
      : tree_(tree), length_(length), scale_(scale) {}

  Draw enter(const Run* run, double offset) {
    if (std::exchange(run_, run) != run) {
      nodes_.clear();
      double total = 0;
      tree_.cover(run->first_to_end(length_), run->end, [&](SumTree::Node node) {
        nodes_.push_back({node, total += tree_.weight(node, scale_)});
      });
    }
    const auto [found, before] = locate<Weighed>(nodes_, offset);
    return {run, found->node, offset - before};
  }

 private:
  struct Weighed {
    SumTree::Node node;
    double weight_so_far;
  };

  const SumTree& tree_;
  const int64_t length_;
  const double scale_;
  const Run* run_ = nullptr;
  std::vector<Weighed> nodes_;
};

// A level at a time for them all, so that their cache misses overlap.
void descend(const SumTree& tree, std::span<Draw> draws, double scale) {
  for (int level = tree.levels(); level > 0; --level) {
    for (auto& [run, node, offset] : draws) {
      if (node.level != level) continue;
      tree.descend(node, offset, scale);
      tree.prefetch_children(node);
    }
  }
}

void write_window(const Draw& draw, int64_t first_key, const Vector<int64_t>& places) {
  const Run* run = draw.run;
  for (int64_t key = draw.node.number, at = places.size() - 1;; --at) {
    places.set(at, key - first_key);
    if (at == 0) return;
    if (key-- == run->begin) key = run->previous, run = run->parent;
  }
}

}  // namespace

void draw(Engine& engine, Views views, Options options, const Cancel& cancel) {
  const SumTree tree(views[0], views[1], options[0], options[1]);
  const Vector<double> shares(views[3]), probabilities(views[4]);
  const Vector<int64_t> places(views[5]);
  const int64_t length = options[2], no_window = options[4], no_priority = options[5];
  const bool by_priority = options[3];
  require(length > 0 && places.size() / length == shares.size(), "draw: places has another size");

  const Episodes episodes(views[2], tree.first(), tree.end());
  const int64_t count = length == 1 ? 1 : episodes.runs();
  const Buffer scratch(engine.memory(), checked_product(count, sizeof(Run)));
  const std::span runs(reinterpret_cast<Run*>(scratch.data()), count);
  if (length == 1) {
    runs[0] = {tree.first(), tree.end()};
  } else {
    episodes.read(runs, cancel);
  }

  const auto weigh = [&](std::optional<double> scale) {
    double total = 0;
    for_each(count, cancel, [&](int64_t i) {
      const int64_t begin = runs[i].first_to_end(length), end = runs[i].end;
      double weight = scale ? 0 : end - begin;
      if (scale) {
        const SumTree::Node later{1,
                                  runs[std::min(i + kRunsAhead, count - 1)].end >> SumTree::kBits};
        if (tree.holds(later)) tree.prefetch_children(later);
        tree.cover(begin, end, [&](auto node) { weight += tree.weight(node, *scale); });
      }
      runs[i].weight_so_far = total += weight;
    });
    return total;
  };
  double scale = 1, total = weigh(std::nullopt);
  if (total == 0) throw OutOfRange{no_window, 0, 0, 0};
  if (by_priority) {
    if ((total = weigh(scale)) == 0) throw OutOfRange{no_priority, 0, 0, 0};
    if (total < kTinySum) total = weigh(scale = kLargeScale);
    if (total == INFINITY) total = weigh(scale = SumTree::kSmallScale);
  }

  Cover cover(tree, length, scale);
  for_each((shares.size() + kDrawsAtOnce - 1) / kDrawsAtOnce, cancel, [&](int64_t group) {
    const int64_t first = group * kDrawsAtOnce,
                  size = std::min(kDrawsAtOnce, shares.size() - first);
    Draw draws[kDrawsAtOnce];
    for (int64_t i = 0; i < size; ++i) {
      const auto [run, before] = locate<Run>(runs, shares[first + i] * total);
      const double offset = std::clamp(shares[first + i] * total - before, 0.0, total);
      if (by_priority) {
        draws[i] = cover.enter(run, offset);
      } else {
        const int64_t key = run->first_to_end(length) + static_cast<int64_t>(offset);
        draws[i] = {run, {0, std::min(key, run->end - 1)}, 0};
      }
    }
    descend(tree, {draws, draws + size}, scale);
    for (int64_t i = 0; i < size; ++i) {
      probabilities.set(first + i, (by_priority ? tree.weight(draws[i].node, scale) : 1) / total);
      write_window(draws[i], tree.first(), places.part((first + i) * length, length, 1));
    }
  });
}

}  // namespace kw::tables
