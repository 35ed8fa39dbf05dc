// Runs a chain over whole tensors, on as many threads as their size deserves.
#include <algorithm>

#include "kernels/elementwise/chain.h"
#include "kernels/kernels.h"
#include "kernels/split.h"

namespace kw::KW_ISA {

void elementwise(const Context& context, const Expression& expression, const View& dst) {
  if (expression.nodes.empty()) return copy(context, expression.sources.back(), dst);
  const Chain chain(context, expression, dst.dtype);
  const int64_t size = dst.size(), item = dst.item_size(), block = chain.block();
  if (size <= block) return ChainReader(chain).write(0, size, dst.data, false);

  const bool stream = context.worth_streaming(chain.footprint() + size * item);
  // Counting from before the start puts every later block at the start of one of dst's cache lines.
  const int64_t lead = stream ? block - bytes_to_next_line(dst.data) / item : 0;
  Split(context, lead + size, chain.cost() + item, block).run([&](int64_t begin, int64_t end, int) {
    ChainReader reader(chain);
    for (int64_t start = begin; start < end; start += block) {
      const int64_t first = std::max<int64_t>(start - lead, 0);
      const int64_t count = std::min(start + block, end) - lead - first;
      if (count > 0) reader.write(first, count, dst.data + first * item, stream);
    }
    if (stream) finish_streaming();
  });
}

}  // namespace kw::KW_ISA
