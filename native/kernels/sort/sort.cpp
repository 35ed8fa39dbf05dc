// The stable sort of each line. An element's key and its position share a word, and the words are
// sorted. The values then come from the source, since keys have lost the signs of zeros and the
// bits of NaNs.
#include <algorithm>

#include "kernels/copy/source.h"
#include "kernels/indexing/places.h"
#include "kernels/kernels.h"
#include "kernels/sort/keys.h"
#include "kernels/sort/words.h"
#include "kernels/split.h"

namespace kw::KW_ISA {
namespace {

constexpr double kCostPerElement = 96;
constexpr int64_t kLargestBatch = 256;

// The first element of each row.
View starts_of(View rows) {
  rows.shape[rows.rank - 1] = 1;
  collapse(&rows, 1);
  return rows;
}

// Sorts each row of `src` into contiguous values and indices.
class Sorter {
 public:
  Sorter(const Context& context, const View& src, std::byte* values, std::byte* indices,
         bool descending)
      : context_(context),
        starts_(starts_of(src)),
        values_(values),
        indices_(indices),
        keys_(context, src, key_loop(src.dtype, !descending)),
        length_(src.shape[src.rank - 1]),
        rows_(src.size() / length_),
        stride_(length_ > 1 ? src.strides[src.rank - 1] * src.item_size() : 0),
        batch_(std::clamp<int64_t>(keys_.block() / length_, 1, std::min(rows_, kLargestBatch))),
        // Three digits of a radix sort cover the bits that this leaves.
        position_bits_(std::max<int>(std::bit_width<uint64_t>(length_), 30)),
        has_long_keys_(src.item_size() == 8),
        keys_fit_(!has_long_keys_ && position_bits_ <= 32) {}

  void run() const {
    const int threads = context_.threads();
    const int64_t bytes = (keys_fit_ ? 2 : 3) * batch_ * length_ * sizeof(Word);
    const bool uneven = rows_ < 2 * threads && rows_ % threads != 0;
    const int sharers = static_cast<int>(std::min<int64_t>(threads, length_ / Team::kPiece));
    if (uneven && sharers > rows_) {
      const WorkerScratch scratch(context_, 1, bytes);
      return sort_rows({context_, sharers}, 0, rows_, scratch.as<Word>(0));
    }
    const Split split(context_, rows_, length_ * kCostPerElement, batch_);
    const WorkerScratch scratch(context_, split.workers(), bytes);
    split.run([&](int64_t begin, int64_t end, int worker) {
      sort_rows({context_, 1}, begin, end, scratch.as<Word>(worker));
    });
  }

 private:
  void sort_rows(Team team, int64_t begin, int64_t end, Word* scratch) const {
    const int64_t length = length_, room = batch_ * length;
    const auto write =
        visit_bits(starts_.item_size(), []<class T>() { return &Sorter::write_rows<T>; });
    Word *const words = scratch, *const spare = words + room, *const keys = spare + room;
    for (int64_t row = begin; row < end; row += batch_) {
      const int64_t total = std::min(batch_, end - row) * length;
      team.for_each_piece(
          total, [&](int64_t from, int64_t to) { read_keys(row * length, from, to, words, keys); });
      for (int64_t start = 0; start < total; start += length) {
        if (keys_fit_) {
          sort_words(team, words + start, spare, length, position_bits_);
        } else {
          sort_by_keys(team, keys, words + start, spare, length);
        }
      }
      team.for_each_piece(length, [&](int64_t from, int64_t to) {
        (this->*write)(words, row, total / length, from, to);
      });
    }
  }

  // Writes the columns from `begin` to `end - 1` of a sorted batch.
  template <class T>
  void write_rows(const Word* words, int64_t first_row, int64_t rows, int64_t begin,
                  int64_t end) const {
    const int64_t length = length_, stride = stride_, mask = position_mask();
    std::byte* const values = values_ + first_row * length * sizeof(T);
    std::byte* const indices = indices_ + first_row * length * sizeof(int64_t);
    int64_t offsets[kLargestBatch];
    find_offsets(starts_, first_row, rows, offsets);
    for (int64_t row = 0, start = 0; row < rows; ++row, start += length) {
      const std::byte* const src = starts_.data + offsets[row];
      for (int64_t i = start + begin; i < start + end; ++i) {
        const int64_t index = (words[i] & mask) - start;
        prefetch(indices, i * sizeof index + kPrefetchDistance, 1);
        store(indices + i * sizeof index, index);
        store(values + i * sizeof(T), load<T>(src + index * stride));
      }
    }
  }

  // Positions count from element `origin`. Keys that don't fit beside them go to `keys`.
  void read_keys(int64_t origin, int64_t begin, int64_t end, Word* words, int64_t* keys) const {
    const int shift = position_bits_;
    Reader reader(keys_);
    for (int64_t first = begin; first < end; first += keys_.block()) {
      const int64_t count = std::min(keys_.block(), end - first);
      const std::byte* block = reader.read(origin + first, count);
      const auto short_key = [=](int64_t i) -> Word { return load<int32_t>(block + 4 * i); };
      if (keys_fit_) {
        for (int64_t i = 0; i < count; ++i) words[first + i] = short_key(i) << shift | (first + i);
        continue;
      }
      for (int64_t i = 0; i < count; ++i) words[first + i] = first + i;
      if (has_long_keys_) {
        std::memcpy(keys + first, block, count * sizeof(int64_t));
      } else {
        for (int64_t i = 0; i < count; ++i) keys[first + i] = short_key(i);
      }
    }
  }

  // Sorts by as many of the keys' leading bits as fit, and then each run that those leave tied.
  void sort_by_keys(Team team, const int64_t* keys, Word* words, Word* spare, int64_t count) const {
    const int shift = position_bits_;
    const int64_t mask = position_mask();
    const Spread spread = Spread::of(team, count, [=](int64_t i) { return keys[words[i] & mask]; });
    if (spread.least == spread.most) return;
    const int dropped = std::max(spread.high_bit() - (63 - shift), 0);
    team.for_each_piece(count, [=](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t position = words[i] & mask;
        words[i] = (uint64_t(keys[position]) - spread.least) >> dropped << shift | position;
      }
    });
    sort_words(team, words, spare, count, shift);
    if (dropped <= spread.low_bit()) return;
    if (count <= Team::kPiece) return break_ties(keys, words, spare, 0, count);

    // Pieces are moved to the starts of runs before any of those is rewritten.
    const int64_t pieces = ceil_div(count, Team::kPiece);
    const Buffer memory = context_.scratch((pieces + 1) * sizeof(int64_t));
    int64_t* const starts = reinterpret_cast<int64_t*>(memory.data());
    for (int64_t i = 0; i < pieces; ++i) {
      starts[i] = std::lower_bound(words, words + count, words[i * Team::kPiece] & ~mask) - words;
    }
    starts[pieces] = count;
    context_.parallel_for(pieces, team.workers, [&](int64_t i, int) {
      break_ties(keys, words, spare, starts[i], starts[i + 1]);
    });
  }

  void break_ties(const int64_t* keys, Word* words, Word* spare, int64_t begin, int64_t end) const {
    const int64_t mask = position_mask();
    for (int64_t next; begin + 1 < end; begin = next) {
      const Word highest_tied = words[begin] | mask;
      next = begin + 1;
      if (words[next] > highest_tied) continue;
      for (; next < end && words[next] <= highest_tied; ++next) {
        if (next % (32 * Team::kPiece) == 0) context_.throw_if_stopped();
      }
      sort_by_keys({context_, 1}, keys, words + begin, spare + begin, next - begin);
    }
  }

  int64_t position_mask() const { return (int64_t{1} << position_bits_) - 1; }

  const Context& context_;
  const View starts_;
  std::byte *const values_, *const indices_;
  const Source keys_;
  const int64_t length_, rows_;
  const int64_t stride_;  // In bytes, along a row.
  const int64_t batch_;   // Short rows are read several at a time.
  const int position_bits_;
  const bool has_long_keys_, keys_fit_;
};

}  // namespace

void sort(const Context& context, const View& src, const View& values, const View& indices,
          int axis, bool descending) {
  const View rows = src.with_axis_last(axis), order = indices.with_axis_last(axis);
  if (order.is_contiguous()) {
    return Sorter(context, rows, values.data, indices.data, descending).run();
  }
  // Columns are sorted as the rows of a transposed copy.
  const int64_t bytes = src.size() * src.item_size();
  const Buffer unsorted = context.scratch(bytes), sorted = context.scratch(bytes);
  const Buffer positions = context.scratch(src.size() * sizeof(int64_t));
  const View transposed = rows.contiguous_at(unsorted.data());
  copy(context, rows, transposed);
  Sorter(context, transposed, sorted.data(), positions.data(), descending).run();
  copy(context, rows.contiguous_at(sorted.data()), values.with_axis_last(axis));
  copy(context, order.contiguous_at(positions.data()), order);
}

}  // namespace kw::KW_ISA
