#include "kernels/elementwise.h"

#include <algorithm>

#include "kernels/split.h"

namespace kw::KW_ISA {

bool map_few(const Loop& loop, std::initializer_list<const View*> sources, const View& dst) {
  constexpr int64_t kFew = 8 * kPiece;
  const int64_t size = dst.size();
  if (size > kFew) return false;
  alignas(kCacheLine) std::byte repeated[kMostInputs][kFew * sizeof(uint64_t)];
  const std::byte* inputs[kMostInputs];
  for (int i = 0; const View* source : sources) {
    if (source->is_contiguous()) {
      inputs[i] = source->data;
    } else if (std::count(source->strides, source->strides + source->rank, 0) == source->rank) {
      visit_bits(source->item_size(), [&]<class T>() {
        const Vec<T> values = splat<Vec<T>>(load<T>(source->data));
        for (int64_t j = 0; j < size; j += kLanes<T>) store(repeated[i] + j * sizeof(T), values);
      });
      inputs[i] = repeated[i];
    } else {
      return false;
    }
    ++i;
  }
  loop(inputs, dst.data, size);
  return true;
}

void map_elements(const Context& context, const Loop& loop,
                  std::initializer_list<const Source*> sources, const View& dst) {
  const int64_t size = dst.size();
  int64_t block = kBlockBytes, cost = loop.out_size, footprint = size * loop.out_size;
  for (const Source* source : sources) {
    block = std::min(block, source->block());
    cost += source->cost();
    footprint += source->footprint();
  }
  const bool stream = context.worth_streaming(footprint);
  // Counting from before the start puts every later block at the start of one of dst's cache lines.
  const int64_t lead = stream ? block - bytes_to_next_line(dst.data) / loop.out_size : 0;

  Split(context, lead + size, cost, block).run([&](int64_t begin, int64_t end, int) {
    const auto reader = [&](int i) { return Reader(*sources.begin()[i % loop.input_count]); };
    Reader readers[kMostInputs] = {reader(0), reader(1), reader(2)};
    for (int64_t start = begin; start < end; start += block) {
      const int64_t first = std::max<int64_t>(start - lead, 0);
      const int64_t count = std::min(start + block, end) - lead - first;
      if (count == 0) continue;
      const std::byte* inputs[kMostInputs];
      for (int i = 0; i < loop.input_count; ++i) inputs[i] = readers[i].read(first, count);
      loop(inputs, dst.data + first * loop.out_size, count, stream);
    }
    if (stream) finish_streaming();
  });
}

}  // namespace kw::KW_ISA
