#include "state/tensor.h"

#include <algorithm>

namespace kw {
namespace {

constexpr size_t kMostCuts = 32;

int64_t bytes_of(std::span<const int64_t> shape, DType dtype) {
  require(std::ranges::all_of(shape, [](int64_t size) { return size >= 0; }), "a size is negative");
  if (std::ranges::count(shape, 0) > 0) return 0;
  int64_t bytes = size_of(dtype);
  for (const int64_t size : shape) bytes = checked_product(bytes, size);
  return bytes;
}

void append(std::string& text, std::span<const int64_t> numbers) {
  text.push_back(static_cast<char>(numbers.size()));
  if (numbers.empty()) return;
  text.append(reinterpret_cast<const char*>(numbers.data()), numbers.size_bytes());
}

}  // namespace

int64_t Spec::row_bytes() const {
  return bytes_of(std::span(shape).subspan(shape.empty() ? 0 : 1), dtype);
}

int64_t Spec::bytes() const { return bytes_of(shape, dtype); }

void History::note_truncation(int64_t index) {
  const int64_t number = checked_sum(truncations(), 1);
  std::erase_if(cuts, [&](Cut cut) { return cut.index >= index; });
  cuts.push_back({number, index});
  if (cuts.size() > kMostCuts) {  // Whoever missed so many goes back further than needed.
    cuts[1].index = cuts[0].index;
    cuts.erase(cuts.begin());
  }
}

int64_t History::rewound(int64_t index, int64_t truncations_seen) const {
  for (const Cut cut : cuts) {
    if (cut.number > truncations_seen) index = std::min(index, cut.index);
  }
  return index;
}

void describe(const Tensor* tensor, std::string& layout, std::vector<int64_t>& sizes) {
  if (!tensor) return append(layout, {});
  const Spec& spec = tensor->spec;
  const int64_t kind = static_cast<int>(spec.dtype) << 3 | spec.texture << 2 |
                       tensor->is_result() << 1 | tensor->grows();
  const int64_t settings[] = {kind, spec.max_rows.value_or(-1), spec.keep_last.value_or(-1),
                              std::ssize(spec.device) << 32 | std::ssize(spec.model),
                              std::ssize(spec.table)};
  append(layout, settings);
  append(layout, std::span(spec.shape).subspan(tensor->grows()));
  if (tensor->strides) append(layout, *tensor->strides);
  layout.append(spec.device).append(spec.model).append(spec.table);
  if (tensor->grows()) sizes.push_back(spec.shape[0]);
  if (tensor->grows() && spec.keep_last) sizes.push_back(spec.first_index);
}

}  // namespace kw
