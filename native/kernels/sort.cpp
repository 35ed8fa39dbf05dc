// The stable sort of each line. An element's key and its position share a word, and the words are
// sorted. The values are then gathered, since keys have lost the signs of zeros and the bits of NaNs.
#include <algorithm>

#include "kernels/kernels.h"
#include "kernels/sort_keys.h"
#include "kernels/sort_words.h"
#include "kernels/source.h"
#include "kernels/split.h"

namespace kw::KW_ISA {
namespace {

constexpr double kCostPerElement = 96;

// Finds the order of each row of `src`.
class Sorter {
 public:
  Sorter(const Context& context, const View& src, bool descending)
      : context_(context),
        keys_(context, src, key_loop(src.dtype, !descending)),
        length_(src.shape[src.rank - 1]),
        rows_(src.size() / length_),
        batch_(std::clamp<int64_t>(keys_.block() / length_, 1, rows_)),
        // Three digits of a radix sort cover the bits that this leaves.
        position_bits_(std::max<int>(std::bit_width<uint64_t>(length_), 30)),
        has_long_keys_(src.item_size() == 8),
        keys_fit_(!has_long_keys_ && position_bits_ <= 32) {}

  // Writes the rows' indices one after another.
  void run(std::byte* out) const {
    const int threads = context_.threads();
    const int64_t bytes = (keys_fit_ ? 2 : 3) * batch_ * length_ * sizeof(Word);
    const bool uneven = rows_ < 2 * threads && rows_ % threads != 0;
    const int sharers = static_cast<int>(std::min<int64_t>(threads, length_ / Team::kPiece));
    if (uneven && sharers > rows_) {
      const WorkerScratch scratch(context_, 1, bytes);
      return sort_rows({context_, sharers}, 0, rows_, scratch.as<Word>(0), out);
    }
    const Split split(context_, rows_, length_ * kCostPerElement, batch_);
    const WorkerScratch scratch(context_, split.workers(), bytes);
    split.run([&](int64_t begin, int64_t end, int worker) {
      sort_rows({context_, 1}, begin, end, scratch.as<Word>(worker), out);
    });
  }

 private:
  void sort_rows(Team team, int64_t begin, int64_t end, Word* scratch, std::byte* out) const {
    const int64_t length = length_, room = batch_ * length, mask = position_mask();
    Word *const words = scratch, *const spare = words + room, *const keys = spare + room;
    for (int64_t row = begin; row < end; row += batch_) {
      const int64_t total = std::min(batch_, end - row) * length;
      team.for_each_piece(total, [&](int64_t from, int64_t to) {
        read_keys(row * length, from, to, words, keys);
      });
      for (int64_t start = 0; start < total; start += length) {
        if (keys_fit_) {
          sort_words(team, words + start, spare, length, position_bits_);
        } else {
          sort_by_keys(team, keys, words + start, spare, length);
        }
        std::byte* const indices = out + (row * length + start) * sizeof(int64_t);
        team.for_each_piece(length, [=](int64_t from, int64_t to) {
          for (int64_t i = from; i < to; ++i) {
            store(indices + i * sizeof(int64_t), (words[start + i] & mask) - start);
          }
        });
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
  const Source keys_;
  const int64_t length_, rows_;
  const int64_t batch_;  // Short rows are read several at a time.
  const int position_bits_;
  const bool has_long_keys_, keys_fit_;
};

}  // namespace

void sort(const Context& context, const View& src, const View& values, const View& indices,
          int axis, bool descending) {
  const View rows = src.with_axis_last(axis), order = indices.with_axis_last(axis);
  if (order.is_contiguous()) {
    Sorter(context, rows, descending).run(order.data);
  } else {
    const Buffer memory = context.scratch(order.size() * sizeof(int64_t));
    Sorter(context, rows, descending).run(memory.data());
    copy(context, order.contiguous_at(memory.data()), order);
  }
  gather(context, src, indices, values, axis);
}

}  // namespace kw::KW_ISA
