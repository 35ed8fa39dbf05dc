#include "tables/search.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "tables/vectors.h"

namespace kw::tables {
namespace {

constexpr int64_t kRowsAtOnce = 512, kQueriesAtOnce = Scoring::kMostQueries;

int64_t padded(int64_t width) {
  return (width + Scoring::kPadding - 1) / Scoring::kPadding * Scoring::kPadding;
}

Rows rows_of(const View& column, int64_t row_bytes) {
  const int64_t first = reinterpret_cast<uintptr_t>(column.data) / row_bytes;
  return {first, first + column.shape[0]};
}

// In double precision, since the squares may not fit a float. A vector of zeros stays so.
void normalize(std::span<float> vector) {
  double squares = 0;
  for (const double each : vector) squares += each * each;
  const double length = squares == 0 ? 1 : std::sqrt(squares);
  for (float& each : vector) each /= length;
}

}  // namespace

// A NaN comes last, and of two equals the earlier row comes first.
bool Search::Hit::beats(const Hit& other) const {
  if (merit > other.merit || merit < other.merit) return merit > other.merit;
  if (std::isnan(merit) != std::isnan(other.merit)) return std::isnan(other.merit);
  return place < other.place;
}

Search::Search(Engine& engine, const View& column, const View& mask, const View& queries,
               Metric metric, int64_t wanted)
    : kernels_(engine.kernels()),
      data_(column.data),
      dtype_(column.dtype),
      metric_(metric),
      width_(column.shape[1]),
      row_bytes_(width_ * column.item_size()),
      queries_(queries.shape[0]),
      wanted_(wanted),
      rows_(rows_of(column, row_bytes_)),
      selected_(rows_.size()),
      padded_(engine.memory(), checked_product(queries_, padded(width_) * sizeof(float))),
      hits_(engine.memory(), checked_product(queries_ * wanted, sizeof(Hit))),
      held_(engine.memory(), queries_ * sizeof(int64_t)) {
  if (mask.size() > 0) {
    mask_ = mask.data;
    selected_ -= std::count(mask_, mask_ + mask.size(), std::byte{0});
  }
  for (int64_t q = 0; q < queries_; ++q) {
    std::fill_n(query(q), padded(width_), 0);
    std::memcpy(query(q), queries.data + q * width_ * sizeof(float), width_ * sizeof(float));
    if (metric == Metric::kCosine) normalize({query(q), query(q) + width_});
    held(q) = 0;
  }
}

float* Search::query(int64_t number) const {
  return reinterpret_cast<float*>(padded_.data()) + number * padded(width_);
}

bool Search::reads_same_column(const Search& other) const {
  return dtype_ == other.dtype_ && width_ == other.width_ && rows_.within(other.rows_).size() > 0 &&
         (reinterpret_cast<intptr_t>(data_) - reinterpret_cast<intptr_t>(other.data_)) %
                 row_bytes_ ==
             0;
}

bool Search::scans_alike(const Search& other, Rows rows) const {
  const Rows own = rows.within(rows_);
  if (metric_ != other.metric_ || own != rows.within(other.rows_)) return false;
  if (!mask_ || !other.mask_) return mask_ == other.mask_;
  return own.size() <= 0 || !std::memcmp(mask_at(own.begin), other.mask_at(own.begin), own.size());
}

// Those that differ in their masks or metrics take turns, while the rows are in the cache.
void Search::scan(std::span<Search* const> searches, Rows rows) {
  Search* waiting[kMostTogether];
  Search** const end = std::ranges::copy(searches, waiting).out;
  for (Search** group = waiting; group != end;) {
    const auto is_alike = [&](Search* other) { return (*group)->scans_alike(*other, rows); };
    Search** const rest = std::partition(group + 1, end, is_alike);
    scan_alike({group, rest}, rows.within((*group)->rows_));
    group = rest;
  }
}

void Search::scan_alike(std::span<Search* const> searches, Rows rows) {
  const Search& first = *searches[0];
  int64_t chosen[kRowsAtOnce];
  for (int64_t row = rows.begin; row < rows.end;) {
    size_t count = 0;
    for (; row < rows.end && count < kRowsAtOnce; ++row) {
      if (uint64_t eight; first.mask_) {
        while (row + 8 < rows.end && (std::memcpy(&eight, first.mask_at(row), 8), !eight)) row += 8;
      }
      chosen[count] = row;
      count += !first.mask_ || *first.mask_at(row) != std::byte{0};
    }
    if (count > 0) score(searches, {chosen, count});
  }
}

void Search::score(std::span<Search* const> searches, std::span<const int64_t> rows) {
  const Search& first = *searches[0];
  const std::byte* addresses[kRowsAtOnce];
  for (size_t i = 0; i < rows.size(); ++i) {
    addresses[i] = first.data_ + (rows[i] - first.rows_.begin) * first.row_bytes_;
  }
  std::pair<Search*, int64_t> owners[kQueriesAtOnce];
  const float* queries[kQueriesAtOnce];
  float scores[kQueriesAtOnce * kRowsAtOnce];
  size_t count = 0;
  for (Search* search : searches) {
    for (int64_t q = 0; q < search->queries_; ++q) {
      owners[count] = {search, q}, queries[count++] = search->query(q);
      if (count < kQueriesAtOnce && (search != searches.back() || q + 1 < search->queries_))
        continue;
      first.kernels_.score({first.dtype_,
                            first.metric_,
                            first.width_,
                            {addresses, rows.size()},
                            {queries, count},
                            scores});
      for (; count > 0; --count) {
        const auto [owner, number] = owners[count - 1];
        owner->offer(number, rows, scores + (count - 1) * rows.size());
      }
    }
  }
}

void Search::offer(int64_t number, std::span<const int64_t> rows, const float* scores) {
  const std::lock_guard lock(locks_[number % std::size(locks_)]);
  const float sign = metric_ == Metric::kSquaredDistance ? -1 : 1;
  Hit* const heap = hits(number);
  int64_t size = held(number);
  float bar = size == wanted_ ? heap[0].merit : NAN;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (sign * scores[i] < bar) continue;
    const Hit hit{sign * scores[i], rows[i] - rows_.begin};
    if (size == wanted_) {
      if (!hit.beats(heap[0])) continue;
      std::ranges::pop_heap(heap, heap + size--, &Hit::beats);
    }
    heap[size++] = hit;
    std::ranges::push_heap(heap, heap + size, &Hit::beats);
    if (size == wanted_) bar = heap[0].merit;
  }
  held(number) = size;
}

void Search::finish(std::byte* scores, std::byte* places, const Cancel& cancel) {
  const float sign = metric_ == Metric::kSquaredDistance ? -1 : 1;
  for_each(queries_, cancel, [&](int64_t q) {
    Hit* const heap = hits(q);
    const int64_t size = held(q);
    for_each(size, cancel,
             [&](int64_t i) { std::ranges::pop_heap(heap, heap + size - i, &Hit::beats); });
    for (int64_t i = 0; i < wanted_; ++i) {
      const Hit hit = size ? heap[i < size ? i : 0] : Hit{NAN, 0};
      const float score = sign * hit.merit;
      std::memcpy(scores + (q * wanted_ + i) * sizeof score, &score, sizeof score);
      std::memcpy(places + (q * wanted_ + i) * sizeof hit.place, &hit.place, sizeof hit.place);
    }
  });
}

}  // namespace kw::tables
