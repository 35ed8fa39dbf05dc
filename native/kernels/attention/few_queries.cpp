// Attention for a few queries, such as one token against a cache. Reading the keys and values is
// all the work, so they are read in place, by the products for few rows.
//
// Each block of keys gives sums of its own, and those are merged in order. So threads can share
// even one head.
#include "kernels/attention/attention.h"
#include "kernels/split.h"

namespace kw::KW_ISA {
namespace {

constexpr int64_t kBlockKeys = 512;
constexpr int64_t kStretchKeys = 32;
constexpr int64_t kHeadsPerWorker = 4;       // With fewer, threads share the blocks of a head.
constexpr int64_t kMostKeptBytes = 8 << 20;  // Of the sums that then wait to be merged.

template <class F>
class FewQueries {
 public:
  FewQueries(const Context& context, const Attention& attention)
      : context_(context),
        attention_(attention),
        rows_(attention.queries),
        blocks_(ceil_div(attention.keys, kBlockKeys)),
        in_place_(attention.sum_dtype, attention.dtype, attention.sum_dtype),
        packed_(attention.sum_dtype, attention.sum_dtype, attention.sum_dtype),
        mask_(attention.mask_reader()),
        query_step_(padded(attention.key_width)),
        score_step_(padded(std::min(attention.keys, kBlockKeys))),
        sums_step_(padded(attention.value_width) + padded(2 * kWidth)),
        packed_step_(std::max(query_step_, sums_step_)),
        packs_(!has_contiguous_rows(attention.head(0))) {}

  void run(int workers) const {
    const int64_t heads = attention_.heads, sums_size = rows_ * sums_step_;
    const bool shares = workers > 1 && blocks_ > 1 && heads < workers * kHeadsPerWorker &&
                        blocks_ <= kMostKeptBytes / kSize / sums_size / heads;
    if (!shares) workers = std::min<int64_t>(workers, heads);
    const WorkerScratch memory(context_, workers, scratch_bytes());
    const auto scratch_of = [&](int worker) { return scratch_at(memory.as<F>(worker)); };
    if (!shares) {
      return for_each_item(context_, heads, attention_.cost(), workers, [&](int64_t i, int worker) {
        attend_to_all(attention_.head(i), scratch_of(worker));
      });
    }
    const Buffer kept = context_.scratch(heads * blocks_ * sums_size * kSize);
    const auto sums_of = [&](int64_t head, int64_t block) {
      return reinterpret_cast<F*>(kept.data()) + (head * blocks_ + block) * sums_size;
    };
    context_.parallel_for(heads * blocks_, workers, [&](int64_t task, int worker) {
      const int64_t head = task / blocks_, block = task % blocks_;
      attend(attention_.head(head), block, scratch_of(worker), sums_of(head, block));
    });
    for (int64_t head = 0; head < heads; ++head) {
      for (int64_t i = 1; i < blocks_; ++i) merge(sums_of(head, 0), sums_of(head, i));
      finish(attention_.head(head), sums_of(head, 0));
    }
  }

 private:
  using V = Vec<F>;
  static constexpr int64_t kWidth = kLanes<F>, kSize = sizeof(F);

  // A row of sums has the weighted values, and ends with a vector each of the peak and the weights.
  F* peak_of(F* sums) const { return sums + sums_step_ - 2 * kWidth; }
  F* weights_of(F* sums) const { return sums + sums_step_ - kWidth; }

  static int64_t padded(int64_t count) { return round_up(count, kCacheLine / kSize); }

  bool has_contiguous_rows(const Head& head) const {
    const int64_t item_size = in_place_.b.item_size();
    return head.keys.column_step == item_size && head.values.column_step == item_size;
  }

  static Matrix matrix_at(F* first, int64_t rows, int64_t columns, int64_t step) {
    return {bytes_of(first), rows, columns, step * kSize, kSize};
  }

  // One worker's.
  struct Scratch {
    F *queries, *scores, *bias, *total, *next, *packed, *of_products;
  };

  int64_t packed_size() const { return packs_ ? score_step_ * packed_step_ : 0; }

  int64_t scratch_bytes() const {
    const int64_t own = rows_ * (query_step_ + 2 * score_step_ + 2 * sums_step_) + packed_size();
    return own * kSize + dot_method(in_place_, {}).scratch_bytes;
  }

  Scratch scratch_at(F* memory) const {
    const auto take = [&](int64_t size) { return std::exchange(memory, memory + size); };
    return {take(rows_ * query_step_),
            take(rows_ * score_step_),
            take(rows_ * score_step_),
            take(rows_ * sums_step_),
            take(rows_ * sums_step_),
            take(packed_size()),
            memory};
  }

  // `c = a @ b`, where `b` is a block of keys (for dot products) or of values.
  void multiply(const Matrix& a, Matrix b, const Matrix& c, bool dots,
                const Scratch& scratch) const {
    if (packs_) {
      in_place_.b.pack(b, bytes_of(scratch.packed), packed_step_ * kSize);
      b = matrix_at(scratch.packed, b.rows, b.columns, packed_step_);
    }
    if (dots) b = b.transposed();
    const Types& types = packs_ ? packed_ : in_place_;
    for (int64_t row = 0; row < c.rows; row += kFewRows) {
      const Product rows = {a.row_range(row, kFewRows), b, c.row_range(row, kFewRows)};
      const Method method = dots ? dot_method(types, rows) : scaled_rows_method(types, rows);
      for (int64_t j = 0; j < c.columns; j += method.max_columns) {
        const Product piece = {rows.a, b.column_range(j, method.max_columns),
                               rows.c.column_range(j, method.max_columns)};
        method.multiply(context_, {piece, 1, 0, 0, 0, &types, &packing_of(types.c)},
                        bytes_of(scratch.of_products));
      }
    }
  }

  static void scale_row(F* first, int64_t count, V factor) {
    for (int64_t i = 0; i < count; i += kWidth) store(first + i, load<V>(first + i) * factor);
  }

  // Packs what the mask adds to the scores. Gives the keys up to the last stretch that it shows,
  // since most of a cache of fixed size is often still empty.
  int64_t pack_bias(const Matrix& mask, F* bias) const {
    mask_.pack(mask, bytes_of(bias), score_step_ * kSize);
    int64_t shown = 0;
    for (int64_t row = 0; row < rows_; ++row, bias += score_step_) {
      for (int64_t key = 0; key < mask.columns; key += kStretchKeys) {
        const int64_t end = std::min(key + kStretchKeys, mask.columns);
        if (mask_to_bias(attention_.mask_dtype, bias + key, ceil_div(end - key, kWidth), kWidth)) {
          shown = std::max(shown, end);
        }
      }
    }
    return shown;
  }

  // Turns one query's scores into weights.
  void weigh(F* scores, const F* bias, int64_t count, F* sums) const {
    const int64_t vectors = ceil_div(count, kWidth);
    for (int64_t i = 0; bias && i < count; i += kWidth) {
      store(scores + i, load<V>(scores + i) + load<V>(bias + i));
    }
    std::fill(scores + count, scores + vectors * kWidth, kHidden<F>);
    const V peaks = raise_peak(load<V>(peak_of(sums)), scores, vectors, kWidth);
    const V peak = fold(peaks, [](V a, V b) { return larger(a, b); });
    const V weights = exponentiate_vectors<Subnormals::kFlush>(scores, vectors, kWidth, peak);
    store(peak_of(sums), peak);
    store(weights_of(sums), fold(weights, [](V a, V b) { return a + b; }));
  }

  void attend(const Head& head, int64_t block, const Scratch& scratch, F* sums) const {
    const int64_t first = block * kBlockKeys;
    int64_t count = std::min(kBlockKeys, attention_.keys - first);
    std::memset(sums, 0, rows_ * sums_step_ * kSize);
    for (int64_t row = 0; row < rows_; ++row) {
      store(peak_of(sums + row * sums_step_), splat<V>(std::numeric_limits<F>::lowest()));
    }
    if (head.masked) count = pack_bias(head.mask.column_range(first, count), scratch.bias);
    if (count == 0) return;

    in_place_.b.pack(head.queries, bytes_of(scratch.queries), query_step_ * kSize);
    for (int64_t row = 0; row < rows_; ++row) {
      scale_row(scratch.queries + row * query_step_, attention_.key_width, splat<V>(head.scale));
    }
    const Matrix scores = matrix_at(scratch.scores, rows_, count, score_step_);
    multiply(matrix_at(scratch.queries, rows_, attention_.key_width, query_step_),
             head.keys.row_range(first, count), scores, true, scratch);
    for (int64_t row = 0; row < rows_; ++row) {
      const F* bias = head.masked ? scratch.bias + row * score_step_ : nullptr;
      weigh(scratch.scores + row * score_step_, bias, count, sums + row * sums_step_);
    }
    multiply(scores, head.values.row_range(first, count),
             matrix_at(sums, rows_, attention_.value_width, sums_step_), false, scratch);
  }

  void merge(F* total, F* next) const {
    for (int64_t row = 0; row < rows_; ++row, total += sums_step_, next += sums_step_) {
      const V old_peak = load<V>(peak_of(total)), next_peak = load<V>(peak_of(next));
      const V peak = larger(old_peak, next_peak);
      const V old_factor = rescaling(old_peak, peak), factor = rescaling(next_peak, peak);
      const auto add = [&](F* to, const F* from) {
        store(to, fma(load<V>(to), old_factor, load<V>(from) * factor));
      };
      for (int64_t i = 0; i < attention_.value_width; i += kWidth) add(total + i, next + i);
      add(weights_of(total), weights_of(next));
      store(peak_of(total), peak);
    }
  }

  void finish(const Head& head, F* total) const {
    for (int64_t row = 0; row < rows_; ++row) {
      F* sums = total + row * sums_step_;
      scale_row(sums, attention_.value_width, 1 / divisor(load<V>(weights_of(sums))));
    }
    packing_of(attention_.dtype).unpack(bytes_of(total), sums_step_ * kSize, head.out);
  }

  void attend_to_all(const Head& head, const Scratch& scratch) const {
    attend(head, 0, scratch, scratch.total);
    for (int64_t block = 1; block < blocks_; ++block) {
      context_.throw_if_stopped();
      attend(head, block, scratch, scratch.next);
      merge(scratch.total, scratch.next);
    }
    finish(head, scratch.total);
  }

  const Context& context_;
  const Attention& attention_;
  const int64_t rows_, blocks_;
  const Types in_place_, packed_;  // Of a product with the keys or values.
  const Factor mask_;
  const int64_t query_step_, score_step_, sums_step_, packed_step_;  // In elements.
  const bool packs_;
};

}  // namespace

void attend_few_queries(const Context& context, const Attention& attention, int workers) {
  if (attention.sum_dtype == DType::kFloat32) {
    FewQueries<float>(context, attention).run(workers);
  } else {
    FewQueries<double>(context, attention).run(workers);
  }
}

}  // namespace kw::KW_ISA
