// One call's search of a column: its queries, and the best rows so far for each.
#pragma once

#include <algorithm>
#include <mutex>

#include "runtime/primitives.h"

namespace kw::tables {

// Rows are numbered by their addresses, so that two versions of a turning ring agree.
struct Rows {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
  Rows within(Rows other) const { return {std::max(begin, other.begin), std::min(end, other.end)}; }
  bool operator==(const Rows&) const = default;
};

class Search {
 public:
  static constexpr size_t kMostTogether = 64;

  Search(Engine& engine, const View& column, const View& mask, const View& queries, Metric metric,
         int64_t wanted);

  Rows rows() const { return rows_; }
  int64_t row_bytes() const { return row_bytes_; }
  int64_t queries() const { return queries_; }
  // How many rows the mask lets through.
  int64_t selected() const { return selected_; }
  bool reads_same_column(const Search& other) const;

  // Scores these rows for each search, which all read one column. Threads may call it at once, and
  // it doesn't throw.
  static void scan(std::span<Search* const> searches, Rows rows);
  // Writes each query's best first. The places after them repeat its best.
  void finish(std::byte* scores, std::byte* places, const Cancel& cancel);

 private:
  struct Hit {
    float merit;  // The score, negated if less is better.
    int64_t place;

    bool beats(const Hit& other) const;
  };

  const std::byte* mask_at(int64_t row) const { return mask_ + (row - rows_.begin); }
  bool scans_alike(const Search& other, Rows rows) const;
  static void scan_alike(std::span<Search* const> searches, Rows rows);
  static void score(std::span<Search* const> searches, std::span<const int64_t> rows);
  float* query(int64_t number) const;
  Hit* hits(int64_t number) const {
    return reinterpret_cast<Hit*>(hits_.data()) + number * wanted_;
  }
  int64_t& held(int64_t number) const { return reinterpret_cast<int64_t*>(held_.data())[number]; }
  void offer(int64_t number, std::span<const int64_t> rows, const float* scores);

  const Kernels& kernels_;
  const std::byte *const data_, *mask_ = nullptr;
  const DType dtype_;
  const Metric metric_;
  const int64_t width_, row_bytes_, queries_, wanted_;
  const Rows rows_;
  int64_t selected_;
  // For each query: its elements, a heap with its worst hit on top, and the size of that.
  const Buffer padded_, hits_, held_;
  std::mutex locks_[16];  // Query `q` has lock `q % 16`.
};

}  // namespace kw::tables
