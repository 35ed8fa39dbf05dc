// Sorts 64-bit words that hold a key above a position. No two are equal, and they come in the order
// of their positions, so a stable sort need not look at those bits.
#pragma once

#include <algorithm>

#include "core/context.h"
#include "kernels/simd.h"

namespace kw::KW_ISA {

using Word = int64_t;

// The threads that work on one line.
struct Team {
  // A thread goes through this many words in well under a millisecond.
  static constexpr int64_t kPiece = 1 << 15;

  const Context& context;
  int workers;

  Team alone() const { return {context, 1}; }

  // Calls `body(begin, end)` for ranges that start at the multiples of kPiece.
  template <class Body>
  void for_each_piece(int64_t count, const Body& body) const {
    if (count <= kPiece) return body(0, count);
    context.parallel_for(ceil_div(count, kPiece), workers, [&](int64_t piece, int) {
      body(piece * kPiece, std::min(count, (piece + 1) * kPiece));
    });
  }
};

// What is known of some numbers, to leave out the bits in which they can't differ.
struct Spread {
  int64_t least = INT64_MAX;
  int64_t most = INT64_MIN;
  int64_t ones = 0;   // The bits that are set in any of them.
  int64_t zeros = 0;  // And those that are clear in any.

  void include(const Spread& other) {
    least = other.least < least ? other.least : least;
    most = other.most > most ? other.most : most;
    ones |= other.ones;
    zeros |= other.zeros;
  }

  // Of `number(i)` for each `i` below `count`.
  template <class Number>
  static Spread of(Team team, int64_t count, const Number& number) {
    const auto of_range = [&](int64_t begin, int64_t end) {
      Spread spread;
      for (int64_t i = begin; i < end; ++i) {
        const int64_t value = number(i);
        spread.include({value, value, value, ~value});
      }
      return spread;
    };
    if (count <= Team::kPiece) return of_range(0, count);
    const int64_t pieces = ceil_div(count, Team::kPiece);
    const Buffer memory = team.context.scratch(pieces * sizeof(Spread));
    Spread* const parts = reinterpret_cast<Spread*>(memory.data());
    team.for_each_piece(count, [&](int64_t begin, int64_t end) {
      parts[begin / Team::kPiece] = of_range(begin, end);
    });
    for (int64_t i = 1; i < pieces; ++i) parts[0].include(parts[i]);
    return parts[0];
  }

  // The numbers, less the least, have only the bits from `low_bit()` to `high_bit() - 1`.
  int low_bit() const { return std::countr_zero<uint64_t>(ones & zeros); }
  int high_bit() const { return std::bit_width(uint64_t(most) - uint64_t(least)); }
};

// `spare` has room for as many words.
void sort_words(Team team, Word* words, Word* spare, int64_t count, int position_bits);

}  // namespace kw::KW_ISA
