// Sums of a ring's priorities, so that a draw reads only a few of them.
//
// Node `n` of level `l` sums the rows whose keys, divided by 32 to the `l`, are `n`. Level 0 is the
// priorities themselves. The other nodes lie in a ring of their own, in the order in which their
// last rows come, so an append only appends there too. A node counts only while the ring holds all
// its rows, so forgetting changes none. The store keeps this layout.
#pragma once

#include <cmath>

#include "tables/vectors.h"

namespace kw::tables {

class SumTree {
 public:
  static constexpr int kBits = 5, kChildren = 1 << kBits, kMostLevels = 11;
  // Scaled by this, no sum overflows. A node whose plain sum would is stored so, and negated.
  static constexpr double kSmallScale = 0x1p-64;

  struct Node {
    int level;
    int64_t number;
  };

  // `first` is the key of the oldest row.
  SumTree(const View& priorities, const View& sums, int64_t first, int64_t levels);

  int levels() const { return levels_; }
  int64_t first() const { return first_; }
  int64_t end() const { return end_; }
  bool holds(Node node) const;
  // Among the priorities for level 0, and else among the sums.
  int64_t place_of(Node node) const;

  // Its sum times `scale`, which is infinite if that overflows.
  double weight(Node node, double scale) const {
    return weight_at(node.level, place_of(node), scale);
  }
  // What to store for it.
  double sum_of_children(Node node) const;
  // The key of the row in which `offset` falls, as the weights of the node's rows add up. That
  // row's weight is positive, however the sums have rounded, if the node's is.
  int64_t descend(Node node, double offset, double scale) const;

  // Calls `visit` for the few nodes that together cover just these keys.
  template <class Visit>
  void cover(int64_t begin, int64_t end, Visit visit) const {
    for (int level = 0; begin < end; ++level, begin >>= kBits, end >>= kBits) {
      while (begin < end && (begin % kChildren || level == levels_)) visit(Node{level, begin++});
      while (begin < end && end % kChildren) visit(Node{level, --end});
    }
  }

 private:
  // How many nodes are complete once there have been so many rows.
  int64_t nodes_within(int64_t rows) const;
  // The places from one of the node's children to the next.
  int64_t child_step(Node node) const;

  double weight_at(int level, int64_t place, double scale) const {
    if (level == 0) {  // Tables from before the server knew them may hold anything.
      const double priority = priorities_[place];
      return priority > 0 && priority < INFINITY ? priority * scale : 0;
    }
    const double sum = sums_[place];
    return sum >= 0 ? sum * scale : -sum * (scale / kSmallScale);
  }

  const Vector<double> priorities_, sums_;
  const int levels_;
  const int64_t first_, end_;
  int64_t forgotten_nodes_;
};

}  // namespace kw::tables
