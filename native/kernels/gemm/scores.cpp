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

constexpr int kRows = 4, kMostQueries = kVectorRegisters / 8;
// Outside these, a sum of squares may have overflowed or lost its small terms.
constexpr float kLeastSquares = 1e-30f, kMostSquares = 1e30f;

enum class Term { kProduct, kSquaredDifference, kSquare };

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
KW_INLINE Four totals(const Floats (&sums)[kRows]) {
  const Floats low = interleave<1, 4, 0>(sums[0], sums[1]) + interleave<1, 4, 1>(sums[0], sums[1]);
  const Floats high = interleave<1, 4, 0>(sums[2], sums[3]) + interleave<1, 4, 1>(sums[2], sums[3]);
  return folded(interleave<2, 4, 0>(low, high) + interleave<2, 4, 1>(low, high));
}

template <class T, Term kTerm, int kQueries>
KW_INLINE void sum_terms(const Tile& tile, const float* const* queries, float* out, int64_t step) {
  Floats sums[kQueries][kRows] = {};
  const auto add = [&](int64_t at, int64_t lanes) __attribute__((always_inline)) {
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) {
      prefetch<2>(tile.next[r], at * sizeof(T), 1);
      const Floats row = load_lanes<Floats, T>(tile.rows[r] + at * sizeof(T), lanes);
#pragma GCC unroll 4
      for (int q = 0; q < kQueries; ++q) {
        const Floats other = kTerm == Term::kSquare ? row : load<Floats>(queries[q] + at);
        sums[q][r] = kTerm == Term::kSquaredDifference ? fma(row - other, row - other, sums[q][r])
                                                       : fma(row, other, sums[q][r]);
      }
    }
  };
  int64_t at = 0;
  for (; at + kLanes<float> <= tile.width; at += kLanes<float>) add(at, kLanes<float>);
  if (at < tile.width) add(at, tile.width - at);
#pragma GCC unroll 4
  for (int q = 0; q < kQueries; ++q) store(out + q * step, totals(sums[q]));
}

template <class T, Term kTerm>
void score_tile(const Tile& tile, std::span<const float* const> queries, float* out, int64_t step) {
  size_t q = 0;
  for (; q + kMostQueries <= queries.size(); q += kMostQueries) {
    sum_terms<T, kTerm, kMostQueries>(tile, &queries[q], out + q * step, step);
  }
  for (; q < queries.size(); ++q) sum_terms<T, kTerm, 1>(tile, &queries[q], out + q * step, step);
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
  sum_terms<T, Term::kSquare, 1>(tile, nullptr, squares, 0);
  for (int r = 0; r < kRows; ++r) {
    const bool is_ordinary = kLeastSquares < squares[r] && squares[r] < kMostSquares;
    const float inverse = 1 / std::sqrt(squares[r]);
    for (size_t q = 0; q < scoring.queries.size(); ++q) {
      float& score = out[q * scoring.scores_per_query + r];
      score = is_ordinary ? score * inverse
                          : careful_cosine<T>(tile.rows[r], scoring.queries[q], tile.width);
    }
  }
}

template <class T>
void score_rows(const Scoring& scoring) {
  const auto& [dtype, metric, width, rows, queries, scores, step] = scoring;
  const auto row = [&](size_t i) { return scoring.rows[std::min(i, scoring.rows.size() - 1)]; };
  for (size_t first = 0; first < rows.size(); first += kRows) {
    Tile tile{{}, {}, width};
    for (int r = 0; r < kRows; ++r) {
      tile.rows[r] = row(first + r), tile.next[r] = row(first + kRows + r);
    }
    if (metric == Metric::kSquaredDistance) {
      score_tile<T, Term::kSquaredDifference>(tile, queries, scores + first, step);
    } else {
      score_tile<T, Term::kProduct>(tile, queries, scores + first, step);
    }
    if (metric == Metric::kCosine) divide_by_lengths<T>(tile, scoring, scores + first);
  }
}

}  // namespace

void score(const Scoring& scoring) {
  if (scoring.dtype == DType::kFloat16) return score_rows<Float16>(scoring);
  if (scoring.dtype == DType::kBFloat16) return score_rows<BFloat16>(scoring);
  score_rows<float>(scoring);
}

}  // namespace kw::KW_ISA
