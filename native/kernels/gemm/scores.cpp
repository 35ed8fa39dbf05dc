// Scores rows that may lie anywhere against a few queries, with nothing packed.
//
// Each pair has one vector of sums, so its score is the same in any tile.
#include <algorithm>
#include <cmath>

#include "kernels/gemm/vectors.h"
#include "kernels/kernels.h"
#include "kernels/memory.h"

namespace kw::KW_ISA {
namespace {

using Floats = Vec<float>;
using Four = Vec<float, 4>;

// Sums are kept for four rows of each of so many queries, or for so many fours of rows of one.
constexpr int kFours = kVectorRegisters / 8, kRows = 4 * kFours;
// Outside these, a sum of squares may have overflowed or lost its small terms.
constexpr float kLeastSquares = 1e-30f, kMostSquares = 1e30f;

enum class Term { kProduct, kSquaredDifference, kSquare };

// Its rows lie far apart, and each is followed by the row in `next`. A core reads memory a quarter
// faster in many such streams than in one.
struct Tile {
  const std::byte *rows[kRows], *next[kRows];
  int64_t width;
};

template <class V>
KW_INLINE Four folded(V sums) {
  if constexpr (kLanesOf<V> == 4) {
    return sums;
  } else {
    return folded(low_half(sums) + high_half(sums));
  }
}

// Lane `i` is the sum of the lanes of `sums[i]`.
KW_INLINE Four totals(const Floats (&sums)[4]) {
  const Floats low = interleave<1, 4, 0>(sums[0], sums[1]) + interleave<1, 4, 1>(sums[0], sums[1]);
  const Floats high = interleave<1, 4, 0>(sums[2], sums[3]) + interleave<1, 4, 1>(sums[2], sums[3]);
  return folded(interleave<2, 4, 0>(low, high) + interleave<2, 4, 1>(low, high));
}

// For each query, `out` has the sums of all the tile's rows. This fills those from `first` on.
// Meanwhile it fetches kFetched of the next rows, from `fetched` on.
template <class T, Term kTerm, int kQueries, int kFetched>
KW_INLINE void sum_terms(const Tile& tile, int first, int fetched, const float* const* queries,
                         float* out) {
  constexpr int kCount = kRows / kQueries;
  Floats sums[kQueries][kCount / 4][4] = {};
  const auto add = [&](int64_t at, int64_t lanes) __attribute__((always_inline)) {
#pragma GCC unroll 16
    for (int r = 0; r < kCount; ++r) {
      if (r < kFetched) prefetch<kQueries == 1 ? 1 : 2>(tile.next[fetched + r], at * sizeof(T), 1);
      const Floats row = load_lanes<Floats, T>(tile.rows[first + r] + at * sizeof(T), lanes);
#pragma GCC unroll 4
      for (int q = 0; q < kQueries; ++q) {
        const Floats other = kTerm == Term::kSquare ? row : load<Floats>(queries[q] + at);
        Floats& sum = sums[q][r / 4][r % 4];
        sum = kTerm == Term::kSquaredDifference ? fma(row - other, row - other, sum)
                                                : fma(row, other, sum);
      }
    }
  };
  int64_t at = 0;
  for (; at + kLanes<float> <= tile.width; at += kLanes<float>) add(at, kLanes<float>);
  if (at < tile.width) add(at, tile.width - at);
#pragma GCC unroll 4
  for (int q = 0; q < kQueries; ++q) {
#pragma GCC unroll 4
    for (int r = 0; r < kCount; r += 4) store(out + q * kRows + first + r, totals(sums[q][r / 4]));
  }
}

template <class T, Term kTerm>
void score_tile(const Tile& tile, std::span<const float* const> queries, float* out) {
  const size_t whole = queries.size() / kFours * kFours;
  for (int first = 0; first < kRows; first += 4) {
    for (size_t q = 0; q < whole; q += kFours) {
      // With enough arithmetic, fetches that are spread over it take no time of their own.
      if (whole >= 4 * kFours) {
        sum_terms<T, kTerm, kFours, 1>(tile, first, first + q / kFours % 4, &queries[q],
                                       out + q * kRows);
      } else {
        sum_terms<T, kTerm, kFours, 4>(tile, first, first, &queries[q], out + q * kRows);
      }
    }
  }
  for (size_t q = whole; q < queries.size(); ++q) {
    sum_terms<T, kTerm, 1, kRows>(tile, 0, 0, &queries[q], out + q * kRows);
  }
}

// For a row of zeros, or of very large or small elements.
template <class T>
float careful_cosine(const std::byte* row, const float* query, int64_t width) {
  double product = 0, squares = 0;
  for (int64_t at = 0; at < width; ++at) {
    const double element = load_lanes<Floats, T>(row + at * sizeof(T), 1)[0];
    product += element * query[at], squares += element * element;
  }
  return squares == 0 ? product : product / std::sqrt(squares);
}

template <class T>
void divide_by_lengths(const Tile& tile, const Scoring& scoring, float* out) {
  float squares[kRows];
  sum_terms<T, Term::kSquare, 1, 0>(tile, 0, 0, nullptr, squares);
  for (int r = 0; r < kRows; ++r) {
    const bool is_ordinary = kLeastSquares < squares[r] && squares[r] < kMostSquares;
    const float inverse = 1 / std::sqrt(squares[r]);
    for (size_t q = 0; q < scoring.queries.size(); ++q) {
      float& score = out[q * kRows + r];
      score = is_ordinary ? score * inverse
                          : careful_cosine<T>(tile.rows[r], scoring.queries[q], tile.width);
    }
  }
}

template <class T>
void score_rows(const Scoring& scoring) {
  const auto& [dtype, metric, width, rows, queries, scores] = scoring;
  const size_t count = rows.size(), tiles = ceil_div(count, kRows);
  for (size_t step = 0; step < tiles; ++step) {
    Tile tile{{}, {}, width};
    for (size_t r = 0, at = step; r < kRows; ++r, at += tiles) {
      tile.rows[r] = rows[std::min(at, count - 1)],
      tile.next[r] = rows[std::min(at + 1, count - 1)];
    }
    float out[Scoring::kMostQueries * kRows];
    if (metric == Metric::kSquaredDistance) {
      score_tile<T, Term::kSquaredDifference>(tile, queries, out);
    } else {
      score_tile<T, Term::kProduct>(tile, queries, out);
    }
    if (metric == Metric::kCosine) divide_by_lengths<T>(tile, scoring, out);
    for (size_t q = 0; q < queries.size(); ++q) {
      for (size_t r = 0, at = step; at < count; ++r, at += tiles) {
        scores[q * count + at] = out[q * kRows + r];
      }
    }
  }
}

}  // namespace

void score(const Scoring& scoring) {
  if (scoring.dtype == DType::kFloat16) return score_rows<Float16>(scoring);
  if (scoring.dtype == DType::kBFloat16) return score_rows<BFloat16>(scoring);
  score_rows<float>(scoring);
}

}  // namespace kw::KW_ISA
