// Sums of a ring's priorities, so that a draw reads only a few of them.
//
// Node `n` of level `l` sums the rows whose keys, divided by 32 to the `l`, are `n`. Level 0 is the
// priorities themselves. The other nodes lie in a ring of their own, in the order in which their
// last rows come, so an append only appends there too. A node counts only while the ring holds all
// its rows, so forgetting changes none. The store keeps this layout.
#pragma once

#include <array>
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
    return weight_of(node.level, (node.level ? sums_ : priorities_)[place_of(node)], scale);
  }
  // What to store for it.
  double sum_of_children(Node node) const;
  // Moves to the child in which `offset` falls, as their weights add up, and takes off the weight
  // before it. However the sums have rounded, that child has some weight if the node has.
  void descend(Node& node, double& offset, double scale) const;
  // The children of two nodes are seldom in the cache, and fetching many at once hides that.
  void prefetch_children(Node node) const;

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
  Vector<double> children_of(Node node) const;
  std::array<double, kChildren> weights_of_children(Node node, double scale) const;

  static double weight_of(int level, double stored, double scale) {
    // Tables from before the server knew them may hold any priority.
    if (level == 0) return (stored > 0 && stored < INFINITY ? stored : 0) * scale;
    return stored * (stored >= 0 ? scale : -scale / kSmallScale);
  }

  const Vector<double> priorities_, sums_;
  const int levels_;
  const int64_t first_, end_;
  int64_t forgotten_nodes_;
};

}  // namespace kw::tables
