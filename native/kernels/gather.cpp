// Reads the elements, or the whole rows, that indices name.
#include <algorithm>

#include "kernels/kernels.h"
#include "kernels/places.h"
#include "kernels/split.h"

namespace kw::KW_ISA {
namespace {

// The ragged ends of a shorter row would be a large part of it.
constexpr int64_t kShortestLongRow = 4 * kCacheLine;
// While a longer row is copied, it is too early to fetch the next.
constexpr int64_t kLongestPrefetchedRow = 2 * kBlockBytes;
constexpr int64_t kShortRowsAhead = 16;

template <class T>
void copy_elements(std::byte* to, const std::byte* from, const int64_t* offsets, int64_t count) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) {
    store(to + i * sizeof(T), load<T>(from + offsets[i]));
    asm("");  // Vector gathers are no faster than this, and on AMD they are slower.
  }
}

void copy_short_rows(std::byte* to, const std::byte* from, const int64_t* offsets, int64_t count,
                     int64_t bytes) {
  for (int64_t i = 0; i < count; ++i) {
    const int64_t later = offsets[std::min(i + kShortRowsAhead, count - 1)];
    prefetch(from, later, bytes);
    prefetch(from, later + bytes - 1, 1);
    copy_bytes(to + i * bytes, from + offsets[i], bytes);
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
      std::memcpy(to + done, from + done, kCacheLine);
    }
  }
  prefetch(from, ahead + bytes - 1, 1);
  copy_bytes(to + done, from + done, bytes - done);
}

void gather_short_cells(const Context& context, const Places& places, const View& src,
                        const View& dst) {
  const int64_t bytes = places.cell() * dst.item_size();
  const bool is_element = bytes <= 8 && std::has_single_bit<uint64_t>(bytes);
  const auto copy = visit_bits(bytes, []<class T>() { return &copy_elements<T>; });
  const bool stream = is_element && places.indices().worth_streaming_to(context, dst);
  Split(context, dst.size() / places.cell(), 2 * bytes + 16, Places::kBlock)
      .run([&](int64_t begin, int64_t end, int) {
        Reader reader(places.indices());
        Writer writer(dst.data + begin * bytes, stream);
        int64_t offsets[Places::kBlock];
        for (int64_t first = begin; first < end; first += Places::kBlock) {
          const int64_t count = std::min(Places::kBlock, end - first);
          places.find(reader, first, count, offsets);
          if (is_element) {
            copy(writer.block(), src.data, offsets, count);
          } else {
            copy_short_rows(writer.block(), src.data, offsets, count, bytes);
          }
          writer.commit(count * bytes);
        }
      });
}

// Tasks are ranges of bytes, so that threads can share one huge row.
void gather_long_rows(const Context& context, const Places& places, const View& src,
                      const View& dst) {
  const int64_t bytes = places.cell() * dst.item_size(), total = dst.size() * dst.item_size();
  const int64_t rows_ahead = bytes > kLongestPrefetchedRow ? 0 : ceil_div(kBlockBytes, bytes);
  const bool stream = context.worth_streaming(2 * total);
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
