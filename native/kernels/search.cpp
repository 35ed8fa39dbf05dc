// Where values belong in sorted lines.
//
// Several bisections advance together without a branch, so their cache misses overlap. Each probes
// the elements that PyTorch's would, which gives the same answer around NaNs and in unsorted lines.
#include <algorithm>

#include "kernels/kernels.h"
#include "kernels/places.h"
#include "kernels/split.h"

namespace kw::KW_ISA {
namespace {

constexpr int kAbreast = 16;
constexpr int64_t kBlock = Places::kBlock;
constexpr double kCostPerProbe = 16;

struct Lines {
  const std::byte* data;
  int64_t length;
  int64_t stride;  // In bytes.
};

template <class T>
KW_INLINE auto number_at(const std::byte* address) {
  if constexpr (Half<T>) {
    return to_float(load<T>(address));
  } else {
    return InputPiece<T>{address}[0];
  }
}

// Looks for value `i` in the line that starts at `origins[i]`. `count` is at most kAbreast.
template <class T, bool kRight>
void bisect(Lines lines, const int64_t* origins, const std::byte* values, int64_t count,
            std::byte* out) {
  decltype(number_at<T>(values)) wanted[kAbreast];
  int64_t start[kAbreast], left[kAbreast];
  for (int i = 0; i < count; ++i) {
    wanted[i] = number_at<T>(values + i * sizeof(T));
    start[i] = 0;
    left[i] = lines.length;
  }
  const auto lies_after = [&](int i, int64_t position) -> int64_t {
    const auto probed = number_at<T>(lines.data + origins[i] + position * lines.stride);
    return kRight ? !(probed > wanted[i]) : !(probed >= wanted[i]);
  };
  // Until the last round, every search has an element left.
  for (int64_t most = lines.length; most > 1; most /= 2) {
    for (int i = 0; i < count; ++i) {
      const int64_t half = left[i] >> 1, after = lies_after(i, start[i] + half);
      start[i] += -after & (half + 1);
      left[i] = (left[i] - after) >> 1;
      asm("");  // Vector gathers are no faster than this, and on AMD they are slower.
    }
  }
  for (int i = 0; i < count; ++i) {
    store(out + i * sizeof(int64_t), start[i] + (left[i] & lies_after(i, start[i] & -left[i])));
  }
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
  const Source wanted(context, values);
  const auto find = visit(values.dtype, [right]<class T>() {
    return right ? &bisect<T, true> : &bisect<T, false>;
  });
  const double cost = kCostPerProbe * (std::bit_width<uint64_t>(length) + 1);
  Split(context, dst.size(), cost, kAbreast).run([&](int64_t begin, int64_t end, int) {
    std::byte* const out = dst.data + begin * sizeof(int64_t);
    if (length == 0) return void(std::memset(out, 0, (end - begin) * sizeof(int64_t)));
    Reader reader(wanted);
    int64_t offsets[kBlock];
    for (int64_t first = begin; first < end; first += kBlock) {
      const int64_t count = std::min(kBlock, end - first);
      const std::byte* block = reader.read(first, count);
      find_offsets(origins, first, count, offsets);
      for (int64_t i = 0; i < count; i += kAbreast) {
        find(lines, offsets + i, block + i * size, std::min<int64_t>(kAbreast, count - i),
             out + (first - begin + i) * sizeof(int64_t));
      }
    }
  });
}

}  // namespace kw::KW_ISA
