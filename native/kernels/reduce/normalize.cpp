// Layer and RMS normalisation. One loop writes a row and sums a later one, so memory is read once
// and never waits for the arithmetic.
#include <algorithm>
#include <cmath>

#include "kernels/copy/source.h"
#include "kernels/gemm/vectors.h"
#include "kernels/kernels.h"
#include "kernels/split.h"

namespace kw::KW_ISA {
namespace {

using V = Vec<float>;
constexpr int64_t kWidth = kLanes<float>;
// So few values that summing them in turn loses little, and that streaming them is no burst.
constexpr int64_t kChunk = 256;
// One row is written, the next waits for its square root, and the third is summed.
constexpr int64_t kInFlight = 3;

// An operand's rows as float32: in place, or else copied to each of `count` rooms in turn.
class Rows {
 public:
  Rows(const Source& source, int64_t length, std::byte* rooms, int64_t count)
      : source_(source),
        reader_(source),
        length_(length),
        rooms_(rooms),
        count_(count),
        first_(source.dense()),
        step_(length * sizeof(float)) {
    if (!first_ && length % source.elements().period() == 0) first_ = copy(0), step_ = 0;
  }

  const std::byte* operator[](int64_t number) {
    return first_ ? first_ + number * step_ : copy(number);
  }

 private:
  const std::byte* copy(int64_t number) {
    if (const std::byte* found = source_.find_contiguous(number * length_, length_)) return found;
    std::byte* room = rooms_ + number % count_ * length_ * sizeof(float);
    for (int64_t done = 0; done < length_; done += source_.block()) {
      const int64_t count = std::min(source_.block(), length_ - done);
      source_.prefetch((number + 1) * length_ + done, count);
      copy_bytes(room + done * sizeof(float), reader_.read(number * length_ + done, count),
                 count * sizeof(float));
    }
    return room;
  }

  const Source& source_;
  Reader reader_;
  const int64_t length_;
  std::byte* const rooms_;
  const int64_t count_;
  const std::byte* first_;
  int64_t step_;
};

// The sums of `x - origin` and of its square.
struct Sums {
  V first = {}, second = {};

  // `also(i, lanes)` runs in step with it, for each vector.
  template <class Also>
  KW_INLINE void add_chunk(const std::byte* x, int64_t count, float origin, const Also& also) {
    Sums parts[2];
    const auto add = [&](Sums& part, int64_t i, int64_t lanes) __attribute__((always_inline)) {
      constexpr V kNumbers = []<int... I>(std::integer_sequence<int, I...>) {
        return V{I...};
      }(std::make_integer_sequence<int, kWidth>());
      V gap = load_lanes<V, float>(x + i * sizeof(float), lanes) - origin;
      if (lanes < kWidth && origin != 0) gap = kNumbers < float(lanes) ? gap : 0;
      part = {part.first + gap, fma(gap, gap, part.second)};
      also(i, lanes);
    };
    int64_t i = 0;
    for (; i + 2 * kWidth <= count; i += 2 * kWidth) {
      prefetch_input(x + i * sizeof(float), 2 * sizeof(V));
      add(parts[0], i, kWidth), add(parts[1], i + kWidth, kWidth);
    }
    if (i + kWidth <= count) add(parts[0], i, kWidth), i += kWidth;
    if (i < count) add(parts[1], i, count - i);
    first += parts[0].first + parts[1].first;
    second += parts[0].second + parts[1].second;
  }
};

[[gnu::noinline]] Sums sums_of(const std::byte* x, int64_t length, float origin) {
  Sums sums;
  for (int64_t done = 0; done < length; done += kChunk) {
    sums.add_chunk(x + done * sizeof(float), std::min(kChunk, length - done), origin,
                   [](int64_t, int64_t) {});
  }
  return sums;
}

// A value becomes `(x - rough - rest) * scale`.
struct Scaling {
  float rough, rest, scale;
};

// `sums` are taken around 0. If the mean is large beside the spread they have lost digits, and the
// row is summed again around that mean.
KW_INLINE Scaling scaling_of(const std::byte* x, int64_t length, Sums sums, bool centred,
                             float eps) {
  const float count = length;
  float rough = 0, mean = centred ? sum_of_lanes(sums.first) / count : 0;
  float square = sum_of_lanes(sums.second) / count;
  if (centred && !(2 * mean * mean <= square && square < HUGE_VALF)) {
    sums = sums_of(x, length, rough = mean);
    mean = sum_of_lanes(sums.first) / count, square = sum_of_lanes(sums.second) / count;
  }
  return {rough, mean, 1 / std::sqrt(std::max(square - mean * mean, 0.0f) + eps)};
}

}  // namespace

void normalize(const Context& context, const View& src, const View& weight, const View& bias,
               const View& eps, const View& dst, int count, bool centred) {
  constexpr DType kFloat = DType::kFloat32;
  const Source source(context, src, kFloat), weights(context, weight, kFloat),
      biases(context, bias, kFloat);
  const int64_t length = dst.size(dst.rank - count, dst.rank), item = dst.item_size();
  const int64_t room_bytes = round_up(length * sizeof(float), kCacheLine);
  const float epsilon = load<float>(eps.data);
  const Loop narrow = cast_loop(kFloat, dst.dtype);
  const bool stream = source.worth_streaming_to(context, dst), is_wide = dst.dtype == kFloat;
  const Split split(context, dst.size() / length, length * (source.cost() + item) + 256);
  const WorkerScratch scratch(context, split.workers(),
                              (2 + (source.dense() ? 0 : kInFlight)) * room_bytes);

  split.run([&, length, centred, epsilon](int64_t begin, int64_t end, int worker) {
    std::byte* const room = scratch.as<std::byte>(worker);
    Rows scales(weights, length, room, 1), shifts(biases, length, room + room_bytes, 1);
    Rows inputs(source, length, room + 2 * room_bytes, kInFlight);
    Writer writer(dst.data + begin * length * item, stream);
    const std::byte *waiting = inputs[begin], *summed = inputs[std::min(begin + 1, end - 1)];
    Scaling ready = scaling_of(waiting, length, sums_of(waiting, length, 0), centred, epsilon);
    Sums sums = sums_of(summed, length, 0);
    for (int64_t number = begin; number < end; ++number) {
      const std::byte *x = std::exchange(waiting, summed), *w = scales[number], *b = shifts[number];
      const Scaling scaling =
          std::exchange(ready, scaling_of(waiting, length, sums, centred, epsilon));
      if (number + 2 < end) summed = inputs[number + 2];
      sums = {};
      for (int64_t done = 0; done < length; done += kChunk) {
        const int64_t part = std::min(kChunk, length - done);
        alignas(kCacheLine) std::byte wide[kChunk * sizeof(float)];
        std::byte* const out = is_wide ? writer.block() : wide;
        const int64_t ahead = stream || !is_wide ? 0 : kPrefetchDistance;
        const auto write = [&](int64_t i, int64_t lanes) __attribute__((always_inline)) {
          const auto at = [&](const std::byte* row) __attribute__((always_inline)) {
            return load_lanes<V, float>(row + (done + i) * sizeof(float), lanes);
          };
          const V value = (at(x) - scaling.rough - scaling.rest) * scaling.scale;
          prefetch(out, i * sizeof(float) + ahead, 1);
          store_lanes<float>(out + i * sizeof(float), fma(value, at(w), at(b)), lanes);
        };
        sums.add_chunk(summed + done * sizeof(float), part, 0, write);
        if (const std::byte* values = wide; !is_wide) narrow(&values, writer.block(), part);
        writer.commit(part * item);
      }
    }
  });
}

}  // namespace kw::KW_ISA
