// softmax(q @ kᵀ * scale + mask) @ v, without ever holding all the scores.
#include "kernels/attention/attention.h"

#include "kernels/kernels.h"
#include "kernels/split.h"

namespace kw::KW_ISA {
namespace {

// Scratch holds whole keys. A broadcast one can be so long that its size there would overflow.
constexpr int64_t kWidestKey = int64_t{1} << 36;

// Taking the queries one by one pays only if they would leave many lanes idle, for many keys.
bool has_few_queries(const Attention& attention) {
  return attention.queries <= 8 && attention.keys > 8 * (attention.queries - 1) &&
         attention.key_width > 0 && !attention.causal;
}

}  // namespace

Attention::Attention(const View& q, const View& k, const View& v, const View& mask,
                     const View& scale, const View& dst, bool is_causal)
    : dtype(dst.dtype),
      mask_dtype(mask.dtype),
      sum_dtype(scale.dtype),
      causal(is_causal),
      heads(scale.size()),
      queries(matrix_of(q).rows),
      keys(causal ? std::min(queries, matrix_of(k).rows) : matrix_of(k).rows),
      key_width(matrix_of(k).columns),
      value_width(matrix_of(v).columns),
      views_{&q, &k, &v, &mask, &dst, &scale} {}

Head Attention::head(int64_t number) const {
  const View& scale = *views_[5];
  int64_t offsets[6] = {};
  for (int d = scale.rank - 1; number > 0; number /= scale.shape[d--]) {
    const int64_t index = number % scale.shape[d];
    for (int i = 0; i < 6; ++i) offsets[i] += index * views_[i]->strides[d];
  }
  const auto matrix = [&](int i) {
    return matrix_of(*views_[i]).shifted(offsets[i] * views_[i]->item_size());
  };
  const std::byte* factor = scale.data + offsets[5] * scale.item_size();
  const Matrix mask = matrix(3);
  const bool is_uniform =
      (queries == 1 || mask.row_step == 0) && (keys == 1 || mask.column_step == 0);
  return {.queries = matrix(0),
          .keys = matrix(1).row_range(0, keys),
          .values = matrix(2).row_range(0, keys),
          .mask = mask.column_range(0, keys),
          .out = matrix(4),
          .scale = sum_dtype == DType::kFloat32 ? load<float>(factor) : load<double>(factor),
          .masked = keys > 0 &&
                    !(mask_dtype == DType::kBool && is_uniform && load<uint8_t>(mask.data) != 0)};
}

double Attention::cost() const {
  const double row_bytes = (key_width + value_width + 16.0) * size_of(sum_dtype);
  return row_bytes * (queries + keys + 1.0 * queries * keys / kLanes<float>);
}

void attention(const Context& context, const View& q, const View& k, const View& v,
               const View& mask, const View& scale, const View& dst, bool causal) {
  const Attention attention(q, k, v, mask, scale, dst, causal);
  if (attention.key_width > kWidestKey) throw OverBudget(kWidestKey);
  const auto attend = has_few_queries(attention) ? attend_few_queries : attend_in_blocks;
  const int workers = workers_for(context, attention.heads * attention.cost());
  run_or_alone(workers, [&](int threads) { attend(context, attention, threads); });
}

}  // namespace kw::KW_ISA
