// Where values belong in sorted lines.
//
// A piece of bisections advance together in vectors, so their cache misses overlap. Each probes
// the elements that PyTorch's would, which gives the same answer around NaNs and in unsorted lines.
#include <algorithm>

#include "kernels/indexing/places.h"
#include "kernels/kernels.h"
#include "kernels/split.h"

namespace kw::KW_ISA {
namespace {

constexpr double kCostPerProbe = 8;

struct Lines {
  const std::byte* data;
  int64_t length;
  int64_t stride;  // In bytes.
};

// Looks for value `i` in the line that starts at `origins[i]`. The arrays have kPiece elements, of
// which `count` matter.
template <class T, bool kRight>
void bisect(Lines lines, const int64_t* origins, const std::byte* values, int64_t count,
            std::byte* out) {
  const InputPiece<T> wanted{values};
  int64_t start[kPiece] = {}, left[kPiece], offsets[kPiece];
  std::byte elements[kPiece * sizeof(T)] = {};
  std::fill_n(left, kPiece, lines.length);
  for (int64_t most_left = lines.length; most_left > 0; most_left /= 2) {
    for (int i = 0; i < kPiece; ++i) {
      const int64_t middle = left[i] > 0 ? start[i] + (uint64_t(left[i]) >> 1) : 0;
      offsets[i] = origins[i] + middle * lines.stride;
    }
    copy_elements(elements, lines.data, offsets, count, sizeof(T));
    const InputPiece<T> probed{elements};
    for (int i = 0; i < kPiece; ++i) {
      const bool lies_before = kRight ? probed[i] > wanted[i] : probed[i] >= wanted[i];
      const int64_t half = uint64_t(left[i]) >> 1;
      const int64_t passed = left[i] > 0 ? half + 1 : 0;
      start[i] += lies_before ? 0 : passed;
      left[i] = lies_before ? half : left[i] - passed;
    }
  }
  std::memcpy(out, start, count * sizeof(int64_t));
}

}  // namespace

void search(const Context& context, const View& sorted, const View& values, const View& dst,
            bool right) {
  const int last = sorted.rank - 1;
  const int64_t length = sorted.shape[last], size = values.item_size();
  const Lines lines{sorted.data, length, length > 1 ? sorted.strides[last] * size : 0};
  View origins = sorted;
  origins.shape[last] = values.shape[last];
  origins.strides[last] = 0;
  collapse(&origins, 1);
  const Strided wanted(values);
  const auto find = visit(values.dtype, [right]<class T>() -> decltype(&bisect<float, true>) {
    if constexpr (std::is_same_v<T, Bool> || (std::is_unsigned_v<T> && sizeof(T) > 1)) {
      __builtin_unreachable();
    } else {
      return right ? bisect<T, true> : bisect<T, false>;
    }
  });
  const double cost = kCostPerProbe * (std::bit_width<uint64_t>(length) + 1);
  Split(context, dst.size(), cost, kPiece).run([&](int64_t begin, int64_t end, int) {
    int64_t offsets[kPiece] = {};
    std::byte piece[kPiece * sizeof(int64_t)] = {};
    for (int64_t first = begin; first < end; first += kPiece) {
      const int64_t count = std::min<int64_t>(kPiece, end - first);
      wanted.gather(first, count, piece);
      find_offsets(origins, first, count, offsets);
      find(lines, offsets, piece, count, dst.data + first * sizeof(int64_t));
    }
  });
}

}  // namespace kw::KW_ISA
