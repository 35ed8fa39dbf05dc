// Checks values that a program computed, such as indices.
#include <algorithm>

#include "kernels/copy/source.h"
#include "kernels/kernels.h"
#include "kernels/split.h"

namespace kw::KW_ISA {

void require(const Context& context, const View& values, int64_t low, int64_t high, int64_t tag) {
  const View stored = values.unbroadcast();
  const Source source(context, stored, DType::kInt64);
  const int64_t block = source.block();
  Split(context, stored.size(), source.cost(), block).run([&](int64_t begin, int64_t end, int) {
    Reader reader(source);
    for (int64_t first = begin; first < end; first += block) {
      const int64_t count = std::min(block, end - first);
      const std::byte* numbers = reader.read(first, count);
      source.prefetch(first + block, block);
      int64_t least = INT64_MAX, most = INT64_MIN;
      for (int64_t i = 0; i < count; ++i) {
        const int64_t number = load<int64_t>(numbers + i * sizeof(int64_t));
        least = std::min(least, number), most = std::max(most, number);
      }
      if (most > high || least < low) throw OutOfRange{tag, most > high ? most : least, low, high};
    }
  });
}

}  // namespace kw::KW_ISA
