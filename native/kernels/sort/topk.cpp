// The k best of each row.
//
// Elements become integer keys on which larger is better, whatever the dtype and the direction.
#include <algorithm>

#include "kernels/copy/source.h"
#include "kernels/kernels.h"
#include "kernels/sort/keys.h"
#include "kernels/split.h"

namespace kw::KW_ISA {
namespace {

// Up to this many are kept in order by insertion, and more are kept in no order and thinned out.
constexpr int64_t kMostInserted = 32;
constexpr int64_t kStepsBetweenChecks = 1 << 16;

template <class Key>
struct Entry {
  Key key;
  int64_t index;

  bool beats(const Entry& other) const {
    return key != other.key ? key > other.key : index < other.index;
  }
};

// The k best of the keys offered so far, which come in the order of their indices.
template <class Key>
class Leaders {
 public:
  static int64_t capacity(int64_t k, int64_t length) {
    return k <= kMostInserted ? k : std::min(2 * k, length);
  }

  Leaders(const Context& context, int64_t k, Entry<Key>* entries)
      : context_(context), k_(k), entries_(entries) {}

  void offer(const std::byte* keys, int64_t count, int64_t first_index) {
    constexpr int64_t kBatch = 4 * kLanes<Key>;
    const auto key = [&](int64_t i) { return load<Key>(keys + i * sizeof(Key)); };
    int64_t i = 0;
    for (; i < count && size_ < k_; ++i) admit({key(i), first_index + i});
    // Soon nearly every key is under the bar, and a batch of them is passed over with one branch.
    for (; i + kBatch <= count; i += kBatch) {
      uint64_t above = 0;
      for (int64_t j = 0; j < kBatch; j += kLanes<Key>) {
        above |= lane_mask(load<Vec<Key>>(keys + (i + j) * sizeof(Key)) > bar_) << j;
      }
      for (; above != 0; above &= above - 1) {
        const int64_t at = i + std::countr_zero(above);
        if (key(at) > bar_) admit({key(at), first_index + at});
      }
    }
    for (; i < count; ++i) {
      if (key(i) > bar_) admit({key(i), first_index + i});
    }
  }

  // Leaves the best in order at the start of the entries, and gets ready for another row.
  void finish() {
    if (k_ > kMostInserted) {
      if (size_ > k_) thin_out();
      std::sort(entries_, entries_ + size_, order());
    }
    size_ = 0;
  }

 private:
  void admit(Entry<Key> entry) {
    if (k_ > kMostInserted) {
      if (size_ == 2 * k_) thin_out();
      if (size_ < k_) bar_ = size_ == 0 ? entry.key : std::min(bar_, entry.key);
      entries_[size_++] = entry;
      return;
    }
    int64_t place = size_ < k_ ? size_++ : k_ - 1;
    for (; place > 0 && entry.key > entries_[place - 1].key; --place) {
      entries_[place] = entries_[place - 1];
    }
    entries_[place] = entry;
    bar_ = entries_[size_ - 1].key;
  }

  void thin_out() {
    std::nth_element(entries_, entries_ + k_ - 1, entries_ + size_, order());
    size_ = k_;
    bar_ = entries_[k_ - 1].key;
  }

  // A sort can take seconds, and its comparisons are the only way into it.
  auto order() {
    return [this](const Entry<Key>& a, const Entry<Key>& b) {
      if (++comparisons_ % kStepsBetweenChecks == 0) context_.throw_if_stopped();
      return a.beats(b);
    };
  }

  const Context& context_;
  const int64_t k_;
  Entry<Key>* const entries_;
  int64_t size_ = 0;
  Key bar_ = 0;  // Once there are k entries, k of them are at least this good.
  uint32_t comparisons_ = 0;
};

// The views have the axis last.
template <class Key>
class TopK {
 public:
  TopK(const Context& context, const View& src, const View& values, const View& indices,
       bool largest)
      : context_(context),
        src_(src),
        values_(values),
        indices_(indices),
        keys_(context, src, key_loop(src.dtype, largest)),
        last_(src.rank - 1),
        rows_(src.size(0, last_)),
        length_(src.shape[last_]),
        k_(values.shape[last_]),
        row_cost_(length_ * (keys_.cost() + 2.0) + k_ * kCostPerResult) {}

  void run() const {
    const int workers = workers_for(context_, row_cost_);
    if (workers > 1 && rows_ < 2 * context_.threads() && rows_ % context_.threads() != 0) {
      return share_each_row(workers);
    }
    share_rows();
  }

 private:
  using Result = Entry<Key>;
  static constexpr double kCostPerResult = 1024;

  void share_rows() const {
    const Split split(context_, rows_, row_cost_);
    const WorkerScratch scratch(context_, split.workers(),
                                Leaders<Key>::capacity(k_, length_) * sizeof(Result));
    split.run([&](int64_t begin, int64_t end, int worker) {
      Result* entries = scratch.as<Result>(worker);
      Leaders<Key> leaders(context_, k_, entries);
      int64_t row = begin, column = 0;
      for_each_block(begin * length_, end * length_, [&](const std::byte* keys, int64_t count) {
        for (int64_t done = 0; done < count;) {
          const int64_t part = std::min(count - done, length_ - column);
          leaders.offer(keys + done * sizeof(Key), part, column);
          done += part;
          if ((column += part) < length_) continue;
          leaders.finish();
          write_row(row++, [next = entries]() mutable { return next++->index; });
          column = 0;
        }
      });
    });
  }

  // Each worker ranks a segment of the row, and the rankings are merged.
  void share_each_row(int workers) const {
    struct Ranking {
      const Result *next, *end;
    };
    const int64_t step = ceil_div(length_, workers);
    const int segments = static_cast<int>(ceil_div(length_, step));
    const WorkerScratch scratch(context_, segments,
                                Leaders<Key>::capacity(k_, step) * sizeof(Result));
    const Buffer memory = context_.scratch(segments * sizeof(Ranking));
    Ranking* rankings = reinterpret_cast<Ranking*>(memory.data());
    for (int64_t row = 0; row < rows_; ++row) {
      context_.parallel_for(segments, segments, [&](int64_t segment, int) {
        Result* entries = scratch.as<Result>(static_cast<int>(segment));
        Leaders<Key> leaders(context_, k_, entries);
        const int64_t begin = segment * step, end = std::min(begin + step, length_);
        int64_t column = begin;
        for_each_block(row * length_ + begin, row * length_ + end,
                       [&](const std::byte* keys, int64_t count) {
                         leaders.offer(keys, count, std::exchange(column, column + count));
                       });
        leaders.finish();
        rankings[segment] = {entries, entries + std::min(k_, end - begin)};
      });
      write_row(row, [&] {
        Ranking* best = nullptr;
        for (Ranking* each = rankings; each < rankings + segments; ++each) {
          if (each->next != each->end && (!best || each->next->beats(*best->next))) best = each;
        }
        return best->next++->index;
      });
    }
  }

  template <class Visitor>
  void for_each_block(int64_t begin, int64_t end, Visitor visitor) const {
    Reader reader(keys_);
    for (int64_t first = begin; first < end; first += keys_.block()) {
      if (first != begin && (first - begin) % kStepsBetweenChecks == 0) context_.throw_if_stopped();
      const int64_t count = std::min(keys_.block(), end - first);
      visitor(reader.read(first, count), count);
    }
  }

  // Values come from the source, because keys have lost the signs of zeros and the bits of NaNs.
  template <class NextIndex>
  void write_row(int64_t row, NextIndex next_index) const {
    int64_t from = 0, to = 0;
    for (int d = last_ - 1; d >= 0; row /= src_.shape[d--]) {
      from += row % src_.shape[d] * src_.strides[d];
      to += row % src_.shape[d] * values_.strides[d];
    }
    const int64_t size = src_.item_size();
    for (int64_t i = 0; i < k_; ++i, to += values_.strides[last_]) {
      if (i % kStepsBetweenChecks == kStepsBetweenChecks - 1) context_.throw_if_stopped();
      const int64_t index = next_index();
      store(indices_.data + to * sizeof index, index);
      copy_bytes<8>(values_.data + to * size,
                    src_.data + (from + index * src_.strides[last_]) * size, size);
    }
  }

  const Context& context_;
  const View &src_, &values_, &indices_;
  const Source keys_;
  const int last_;
  const int64_t rows_, length_, k_;
  const double row_cost_;
};

}  // namespace

void topk(const Context& context, const View& src, const View& values, const View& indices,
          int axis, bool largest) {
  const View rows = src.with_axis_last(axis), best = values.with_axis_last(axis);
  const View places = indices.with_axis_last(axis);
  if (src.item_size() == 8) return TopK<int64_t>(context, rows, best, places, largest).run();
  TopK<int32_t>(context, rows, best, places, largest).run();
}

}  // namespace kw::KW_ISA
