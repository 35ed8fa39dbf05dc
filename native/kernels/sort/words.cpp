// A few words are ranked by comparing every pair. Those that fit the cache get a radix sort from
// the lowest digit up. More are first dealt into buckets by their highest digit.
#include "kernels/sort/words.h"

#include "kernels/memory.h"

namespace kw::KW_ISA {
namespace {

// Ranking takes count² / lanes steps, and a radix sort about a thousand before it starts.
constexpr int64_t kMostRanked = 16 * kLanes<Word>;
constexpr int64_t kMostCached = 1 << 17;
constexpr int kNarrowestDigit = 8, kWidestDigit = 11;
constexpr int64_t kBuckets = 1 << kWidestDigit;

// `to` may be `from`.
template <int kWidth = kLanes<Word>>
void sort_by_rank(const Word* from, Word* to, int64_t count) {
  if constexpr (kWidth > 1) {
    if (count < kWidth) return sort_by_rank<kWidth / 2>(from, to, count);
  }
  using Words = Vec<Word, kWidth>;
  Word words[kMostRanked], ranks[kMostRanked];
  for (int64_t i = 0; i < count; i += kWidth) {
    const int64_t first = std::min(i, count - kWidth);
    const Words some = load<Words>(from + first);
    Words below{};
#pragma GCC unroll 4
    for (int64_t j = 0; j < count; ++j) {
      if constexpr (sizeof(Words) == 64) {  // There a comparison gives a mask, not a vector.
        below = some > from[j] ? below + 1 : below;
      } else {
        below -= some > from[j];
      }
    }
    store(words + first, some);
    store(ranks + first, below);
  }
  for (int64_t i = 0; i < count; ++i) to[ranks[i]] = words[i];
}

struct Digit {
  uint64_t least;
  int shift;
  uint64_t mask;

  KW_INLINE uint64_t of(Word word) const { return (word - least) >> shift & mask; }

  template <class Count>
  void tally(const Word* words, int64_t count, Count* __restrict counts) const {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) ++counts[of(words[i])];
  }

  template <class Count>
  void deal(const Word* from, int64_t count, Count* __restrict next, Word* __restrict to) const {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) {
      const Word word = from[i];
      Word* const place = to + next[of(word)]++;
      *place = word;
      prefetch(place, 2 * sizeof(Word), 1);  // Stores that miss the cache wait in line.
    }
  }
};

// Words that move back and forth between two arrays. In the end they belong in `home`, one of them.
struct Pile {
  Word *words, *spare, *home;
  int64_t count;

  Pile part(int64_t begin, int64_t end) const {
    return {words + begin, spare + begin, home + begin, end - begin};
  }
};

void sort_pile(Team team, Pile pile, int position_bits);

// Returns where the words are.
Word* sort_by_low_digits(Pile pile, uint64_t least, int low_bit, int high_bit) {
  const int widest =
      std::clamp<int>(std::bit_width<uint64_t>(pile.count), kNarrowestDigit, kWidestDigit);
  const int bits = high_bit - low_bit, width = ceil_div(bits, ceil_div(bits, widest));
  uint32_t next[kBuckets];
  for (int shift = low_bit; shift < high_bit; shift += width) {
    const Digit digit{least, shift, (uint64_t{1} << width) - 1};
    std::fill_n(next, digit.mask + 1, 0);
    digit.tally(pile.words, pile.count, next);
    uint32_t before = 0;
#pragma GCC unroll 4
    for (uint64_t i = 0; i <= digit.mask; ++i) before += std::exchange(next[i], before);
    digit.deal(pile.words, pile.count, next, pile.spare);
    std::swap(pile.words, pile.spare);
  }
  return pile.words;
}

void sort_by_high_digit(Team team, Pile pile, Digit digit, int position_bits) {
  const Context& context = team.context;
  const int64_t share = ceil_div(pile.count, team.workers), shares = ceil_div(pile.count, share);
  const Buffer memory = context.scratch(shares * kBuckets * sizeof(int64_t));
  int64_t* const next = reinterpret_cast<int64_t*>(memory.data());
  const auto for_each_share = [&](auto body) {
    context.parallel_for(shares, team.workers, [&](int64_t i, int) {
      const int64_t end = std::min(pile.count, (i + 1) * share);
      for (int64_t first = i * share; first < end; first += Team::kPiece) {
        context.throw_if_stopped();
        body(pile.words + first, std::min(Team::kPiece, end - first), next + i * kBuckets);
      }
    });
  };
  std::fill_n(next, shares * kBuckets, 0);
  for_each_share([=](Word* words, int64_t count, int64_t* own) { digit.tally(words, count, own); });
  for (int64_t bucket = 0, before = 0; bucket < kBuckets; ++bucket) {
    for (int64_t i = 0; i < shares; ++i) {
      before += std::exchange(next[i * kBuckets + bucket], before);
    }
  }
  for_each_share(
      [=](Word* words, int64_t count, int64_t* own) { digit.deal(words, count, own, pile.spare); });
  std::swap(pile.words, pile.spare);

  const int64_t* const ends = next + (shares - 1) * kBuckets;
  const auto bucket = [&](int64_t i) { return pile.part(i > 0 ? ends[i - 1] : 0, ends[i]); };
  const auto needs_team = [&](int64_t i) {
    return bucket(i).count > std::max(share / 2, 2 * Team::kPiece);
  };
  // A task takes the buckets that end in its piece of the pile.
  team.for_each_piece(pile.count, [&](int64_t begin, int64_t end) {
    for (int64_t i = std::upper_bound(ends, ends + kBuckets, begin) - ends;
         i < kBuckets && ends[i] <= end; ++i) {
      if (!needs_team(i)) sort_pile(team.alone(), bucket(i), position_bits);
    }
  });
  for (int64_t i = 0; i < kBuckets; ++i) {
    if (needs_team(i)) sort_pile(team, bucket(i), position_bits);
  }
}

void sort_pile(Team team, Pile pile, int position_bits) {
  if (pile.count <= kMostRanked) return sort_by_rank(pile.words, pile.home, pile.count);
  const Word* words = pile.words;
  const Word key_mask = Word{-1} << position_bits;
  const Spread keys = Spread::of(team, pile.count, [=](int64_t i) { return words[i] & key_mask; });
  if (keys.least != keys.most) {
    if (pile.count > std::max(kMostCached / team.workers, Team::kPiece)) {
      const int shift = std::max(keys.high_bit() - kWidestDigit, keys.low_bit());
      return sort_by_high_digit(team, pile, {uint64_t(keys.least), shift, kBuckets - 1},
                                position_bits);
    }
    words = sort_by_low_digits(pile, keys.least, keys.low_bit(), keys.high_bit());
  }
  if (words == pile.home) return;
  team.for_each_piece(pile.count, [&](int64_t begin, int64_t end) {
    std::copy(words + begin, words + end, pile.home + begin);
  });
}

}  // namespace

void sort_words(Team team, Word* words, Word* spare, int64_t count, int position_bits) {
  sort_pile(team, {words, spare, words, count}, position_bits);
}

}  // namespace kw::KW_ISA
