// Reads the elements, or the whole rows, that indices name.
#include <algorithm>

#include "kernels/indexing/places.h"
#include "kernels/kernels.h"
#include "kernels/split.h"

namespace kw::KW_ISA {
namespace {

// The ragged ends of a shorter row would be a large part of it.
constexpr int64_t kShortestLongRow = 4 * kCacheLine;
// While a longer row is copied, it is too early to fetch the next.
constexpr int64_t kLongestPrefetchedRow = 2 * kBlockBytes;
constexpr int64_t kShortRowsAhead = 16;

void copy_short_rows(Writer& writer, const std::byte* from, const int64_t* offsets, int64_t count,
                     int64_t bytes) {
  const int64_t step = kPrefetchDistance / bytes;
  for (int64_t first = 0; first < count; first += step) {
    const int64_t rows = std::min(step, count - first);
    std::byte* to = writer.block();
    for (int64_t i = first; i < first + rows; ++i, to += bytes) {
      const int64_t later = offsets[std::min(i + kShortRowsAhead, count - 1)];
      prefetch(from, later, bytes);
      prefetch(from, later + bytes - 1, 1);
      copy_bytes(to, from + offsets[i], bytes);
    }
    writer.commit(rows * bytes);
  }
}

// Fetches what lies `ahead` bytes further on, in step with the copy.
void copy_long_row(std::byte* to, const std::byte* from, int64_t bytes, int64_t ahead,
                   bool stream) {
  int64_t done = std::min(bytes_to_next_line(to), bytes);
  copy_bytes(to, from, done);
  prefetch(from, ahead, 1);
  for (; done + kCacheLine <= bytes; done += kCacheLine) {
    prefetch(from, ahead + done + kCacheLine - 1, 1);
    if (stream) {
      stream_line(to + done, from + done);
    } else {
      prefetch(to, done + kPrefetchDistance, 1);
      std::memcpy(to + done, from + done, kCacheLine);
    }
  }
  prefetch(from, ahead + bytes - 1, 1);
  copy_bytes(to + done, from + done, bytes - done);
}

// A table is read again and again, so an output that took half of the cache would cost it more
// than the output's own reader gains.
bool should_stream(const Context& context, const View& dst) {
  return context.worth_streaming(3 * dst.size() * dst.item_size());
}

void gather_short_cells(const Context& context, const Places& places, const View& src,
                        const View& dst) {
  const int64_t bytes = places.cell() * dst.item_size();
  const bool is_element = bytes <= 8 && std::has_single_bit<uint64_t>(bytes);
  const bool stream = should_stream(context, dst);
  Split(context, dst.size() / places.cell(), 2 * bytes + 16, Places::kBlock)
      .run([&](int64_t begin, int64_t end, int) {
        Reader reader(places.indices());
        Writer writer(dst.data + begin * bytes, stream);
        int64_t offsets[Places::kBlock];
        for (int64_t first = begin; first < end; first += Places::kBlock) {
          const int64_t count = std::min(Places::kBlock, end - first);
          places.find(reader, first, count, offsets);
          if (is_element) {
            copy_elements(writer.block(), src.data, offsets, count, bytes);
            writer.commit(count * bytes);
          } else {
            copy_short_rows(writer, src.data, offsets, count, bytes);
          }
        }
      });
}

// Tasks are ranges of bytes, so that threads can share one huge row.
void gather_long_rows(const Context& context, const Places& places, const View& src,
                      const View& dst) {
  const int64_t bytes = places.cell() * dst.item_size(), total = dst.size() * dst.item_size();
  const int64_t rows_ahead = bytes > kLongestPrefetchedRow ? 0 : ceil_div(kBlockBytes, bytes);
  const bool stream = should_stream(context, dst);
  Split(context, total, 2, rows_ahead > 0 ? bytes : kCacheLine)
      .run([&](int64_t begin, int64_t end, int) {
        Reader reader(places.indices());
        int64_t offsets[Places::kBlock];
        for (int64_t first = begin / bytes; first * bytes < end; first += Places::kBlock) {
          const int64_t count = std::min(Places::kBlock, ceil_div(end, bytes) - first);
          places.find(reader, first, count, offsets);
          for (int64_t i = 0; i < count; ++i) {
            const int64_t row = (first + i) * bytes, skipped = std::max<int64_t>(begin - row, 0);
            const int64_t later = std::min(i + rows_ahead, count - 1);
            copy_long_row(dst.data + row + skipped, src.data + offsets[i] + skipped,
                          std::min(bytes, end - row) - skipped,
                          later > i ? offsets[later] - offsets[i] : kPrefetchDistance, stream);
          }
        }
        if (stream) finish_streaming();
      });
}

}  // namespace

void gather(const Context& context, const View& src, const View& index, const View& dst, int axis) {
  const Places places(context, src, index, axis);
  if (places.cell() * dst.item_size() < kShortestLongRow) {
    return gather_short_cells(context, places, src, dst);
  }
  gather_long_rows(context, places, src, dst);
}

}  // namespace kw::KW_ISA
