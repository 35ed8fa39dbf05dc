// Layer and RMS normalisation, a row at a time. Memory never waits for the arithmetic: a row's
// destination is fetched while its statistics are summed, and the next row while it is written.
#include <algorithm>
#include <cmath>

#include "kernels/copy/source.h"
#include "kernels/kernels.h"
#include "kernels/reduce/softmax_vectors.h"
#include "kernels/split.h"

namespace kw::KW_ISA {
namespace {

using V = Vec<float>;
constexpr int kWidth = kLanes<float>, kAbreast = 4;
constexpr int64_t kStep = kAbreast * kWidth, kBlock = kBlockBytes / sizeof(float);

// One task's copy of an operand's current row, as float32, with room for whole steps.
class Row {
 public:
  Row(const Source& source, int64_t length, float* room)
      : source_(source), reader_(source), length_(length), values_(room) {
    pad(0);
    is_constant_ = length % source.elements().period() == 0;
  }

  float* load(int64_t number) {
    if (std::exchange(is_loaded_, true) && is_constant_) return values_;
    for (int64_t done = 0; done < length_; done += source_.block()) {
      const int64_t count = std::min(source_.block(), length_ - done);
      copy_bytes(reinterpret_cast<std::byte*>(values_ + done),
                 reader_.read(number * length_ + done, count), count * sizeof(float));
    }
    return values_;
  }

  void pad(float value) {
    if (length_ % kStep == 0) return;
    for (int64_t i = 0; i < kStep; i += kWidth) store(values_ + length_ + i, splat<V>(value));
  }

 private:
  const Source& source_;
  Reader reader_;
  const int64_t length_;
  float* const values_;
  bool is_constant_, is_loaded_ = false;
};

// The means of `x - origin` and of its square.
struct Moments {
  float first, second;
};

// Meanwhile it fetches `bytes_each` from `wanted` for each value.
KW_INLINE Moments moments(const float* values, int64_t length, float origin,
                          const std::byte* wanted, int64_t bytes_each) {
  constexpr int64_t kTerms = 16 * kStep;  // So few that summing them in turn loses little.
  V sum{}, square{};
  for (int64_t done = 0; done < length; done += kTerms) {
    V sums[kAbreast] = {}, squares[kAbreast] = {};
    for (int64_t i = done; i < std::min(done + kTerms, length); i += kStep) {
      prefetch(wanted, i * bytes_each, kStep * bytes_each);
#pragma GCC unroll 4
      for (int v = 0; v < kAbreast; ++v) {
        const V gap = load<V>(values + i + v * kWidth) - origin;
        sums[v] += gap;
        squares[v] = fma(gap, gap, squares[v]);
      }
    }
    sum += (sums[0] + sums[1]) + (sums[2] + sums[3]);
    square += (squares[0] + squares[1]) + (squares[2] + squares[3]);
  }
  const auto add = [](V a, V b) { return a + b; };
  return {fold(sum, add)[0] / length, fold(square, add)[0] / length};
}

}  // namespace

void normalize(const Context& context, const View& src, const View& weight, const View& bias,
               const View& eps, const View& dst, int count, bool centred) {
  constexpr DType kFloat = DType::kFloat32;
  const Source source(context, src, kFloat), weights(context, weight, kFloat),
      biases(context, bias, kFloat);
  const int64_t length = dst.size(dst.rank - count, dst.rank), item = dst.item_size();
  const int64_t room = round_up(length, kStep) + kStep;
  const float padding = load<float>(eps.data);
  const Loop narrow = cast_loop(kFloat, dst.dtype);
  const bool stream = source.worth_streaming_to(context, dst);
  const Split split(context, dst.size() / length, length * (source.cost() + item + 4) + 256);
  const WorkerScratch scratch(context, split.workers(), 3 * room * sizeof(float));

  split.run([&](int64_t begin, int64_t end, int worker) {
    float* const rooms = scratch.as<float>(worker);
    Row input(source, length, rooms), scales(weights, length, rooms + room),
        shifts(biases, length, rooms + 2 * room);
    Writer writer(dst.data + begin * length * item, stream);
    for (int64_t number = begin; number < end; ++number) {
      const float *x = input.load(number), *w = scales.load(number), *b = shifts.load(number);
      // The second pass finds the first one's rounding error, so a large mean costs no digits.
      const std::byte* to = dst.data + number * length * item;
      const float rough = centred ? moments(x, length, 0, to, 0).first : 0;
      input.pad(rough);
      const auto [first, second] = moments(x, length, rough, to, stream ? 0 : item);
      input.pad(0);
      const float rest = centred ? first : 0;
      const float scale = 1 / std::sqrt(std::max(second - rest * rest, 0.0f) + padding);
      const auto result = [&](int64_t i) {
        return fma((load<V>(x + i) - rough - rest) * scale, load<V>(w + i), load<V>(b + i));
      };

      for (int64_t done = 0; done < length; done += kBlock) {
        const int64_t part = std::min(kBlock, length - done);
        alignas(kCacheLine) std::byte wide[kBlockBytes];
        std::byte* const out = dst.dtype == kFloat ? writer.block() : wide;
        const std::byte* next = source.prefetch_target((number + 1) * length + done, part, wide);
        int64_t i = 0;
        for (; i + kWidth <= part; i += kWidth) {
          prefetch(next, i * sizeof(float), 1);
          store(out + i * sizeof(float), result(done + i));
        }
        if (i < part) {
          const V last = result(done + i);
          copy_bytes<kVectorBytes / 2>(out + i * sizeof(float),
                                       reinterpret_cast<const std::byte*>(&last),
                                       (part - i) * sizeof(float));
        }
        if (const std::byte* values = wide; out == wide) narrow(&values, writer.block(), part);
        writer.commit(part * item);
      }
    }
  });
}

}  // namespace kw::KW_ISA
