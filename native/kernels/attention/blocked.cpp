// Attention for many queries, on the tile of the general product. Everything is transposed, so that
// each query has a lane of its own and the softmax never looks across a vector:
//
//   scoresᵀ = keys @ queriesᵀ        outᵀ += valuesᵀ @ weightsᵀ
//
// A task packs a few panels of queries once. Then each block of keys passes all of them.
#include "kernels/attention/attention.h"
#include "kernels/gemm/tile.h"
#include "kernels/split.h"

namespace kw::KW_ISA {
namespace {

// One panel's scores for a block stay in the L1 cache, and a task's panels in L2.
constexpr int64_t kBlockKeys = 16 * kMostStripRows;
constexpr int64_t kTaskBytes = 272 << 10;
constexpr int64_t kTasksPerWorker = 4;

// Where a task keeps what it packs, in bytes. The scores come first.
struct Layout {
  Layout(const Attention& attention, int64_t panel_count) {
    const int64_t block = std::min(attention.keys, kBlockKeys), sum = size_of(attention.sum_dtype);
    key_step = round_up(attention.key_width * sum, kCacheLine) | kCacheLine;
    value_step = round_up(block * sum, kCacheLine) | kCacheLine;
    bias = round_up(block * kPanelRowBytes, kCacheLine);
    keys = bias + value_step;
    values = keys + block * key_step;
    panels = values + attention.value_width * value_step;
    bytes = panels + panel_count * panel_bytes(attention);
  }

  // A row for the peaks, one for the sums of weights, and then outᵀ and queriesᵀ.
  static int64_t panel_bytes(const Attention& attention) {
    return (2 + attention.value_width + attention.key_width) * kPanelRowBytes;
  }

  int64_t bias, keys, values, panels, bytes;
  int64_t key_step, value_step;
};

// Some of one head's queries, from a multiple of a panel on.
template <class F>
class Task {
 public:
  Task(const Attention& attention, const Layout& layout, const Factor& input, const Factor& mask,
       const Head& head, int64_t first, int64_t end, std::byte* scratch)
      : attention_(attention),
        layout_(layout),
        input_(input),
        mask_(mask),
        head_(head),
        first_(first),
        end_(end),
        scratch_(scratch),
        shares_mask_(head.masked && repeats_first_row(head.mask.row_range(first, end - first),
                                                      attention.mask_dtype)) {}

  void run(const Context& context) {
    for (int64_t query = first_; query < end_; query += kPanel) start(query);
    const int64_t keys = attention_.causal ? std::min(attention_.keys, end_) : attention_.keys;
    for (block_ = 0; block_ < keys; block_ += kBlockKeys) {
      context.throw_if_stopped();
      const int64_t block_end = std::min(keys, block_ + kBlockKeys);
      if (shares_mask_ && !pack_shared_mask()) continue;
      pack_block(block_end - block_);
      for (int64_t query = first_; query < end_; query += kPanel) {
        if (attention_.causal) {
          attend_causally(query, block_end);
        } else {
          attend(query, block_, block_end);
        }
      }
    }
    for (int64_t query = first_; query < end_; query += kPanel) finish(query);
  }

 private:
  using V = Vec<F>;
  static constexpr int64_t kWidth = kLanes<F>, kPanel = kPanelRowBytes / sizeof(F);

  // The lanes from one query to the end of its panel. Rows are kPanel elements apart.
  struct Lanes {
    F *peaks, *weights, *out, *queries;
    int64_t count;
  };

  F* numbers_at(int64_t offset) const { return reinterpret_cast<F*>(scratch_ + offset); }

  Lanes lanes_from(int64_t query) const {
    const int64_t panel = (query - first_) / kPanel, lane = query % kPanel;
    F* top = numbers_at(layout_.panels + panel * Layout::panel_bytes(attention_)) + lane;
    return {top, top + kPanel, top + 2 * kPanel, top + (2 + attention_.value_width) * kPanel,
            std::min(kPanel - lane, end_ - query)};
  }

  static void scale_column(F* top, int64_t rows, V factor) {
    for (; rows > 0; --rows, top += kPanel) store(top, load<V>(top) * factor);
  }

  void start(int64_t query) const {
    const Lanes lanes = lanes_from(query);
    const Matrix queries = head_.queries.row_range(query, lanes.count).transposed();
    if (queries.rows > 0) input_.pack(queries, bytes_of(lanes.queries), kPanelRowBytes);
    std::memset(lanes.weights, 0, (1 + attention_.value_width) * kPanelRowBytes);
    for (int64_t lane = 0; lane < lanes.count; lane += kWidth) {
      store(lanes.peaks + lane, splat<V>(std::numeric_limits<F>::lowest()));
      scale_column(lanes.queries + lane, queries.rows, splat<V>(head_.scale));
    }
  }

  void finish(int64_t query) const {
    const Lanes lanes = lanes_from(query);
    for (int64_t lane = 0; lane < lanes.count; lane += kWidth) {
      const V weights = divisor(load<V>(lanes.weights + lane));
      scale_column(lanes.out + lane, attention_.value_width, 1 / weights);
    }
    const Matrix out = head_.out.row_range(query, lanes.count).transposed();
    packing_of(attention_.dtype).unpack(bytes_of(lanes.out), kPanelRowBytes, out);
  }

  // A mask that all queries share, as one for padding, is read once for a block.
  bool pack_shared_mask() const {
    const Matrix row = head_.mask.row_range(first_, 1).column_range(block_, kBlockKeys);
    mask_.pack(row, scratch_ + layout_.bias, 0);
    return mask_to_bias(attention_.mask_dtype, numbers_at(layout_.bias),
                        ceil_div(row.columns, kWidth), kWidth);
  }

  void pack_block(int64_t count) {
    keys_ = head_.keys.row_range(block_, count);
    // Rows far apart, as among those of other heads, would crowd into a few sets of the cache.
    const bool in_place =
        input_.has_rows_of_sums(keys_) && std::abs(keys_.row_step) <= layout_.key_step;
    if (!in_place && keys_.columns > 0) {
      input_.pack(keys_, scratch_ + layout_.keys, layout_.key_step);
      keys_ = {scratch_ + layout_.keys, count, keys_.columns, layout_.key_step, sizeof(F)};
    }
    input_.pack(head_.values.row_range(block_, count).transposed(), scratch_ + layout_.values,
                layout_.value_step);
  }

  // The keys beside the second half of a wide panel are hidden from all of its first half.
  void attend_causally(int64_t query, int64_t block_end) const {
    const int64_t middle = query + (kMostPanelVectors > 2 ? kPanel / 2 : kPanel);
    attend(query, block_, std::min(block_end, middle));
    attend(middle, std::max(block_, middle), std::min(block_end, query + kPanel));
  }

  // Fills the scores with what the mask adds to them, and says whether it leaves any.
  bool start_scores(int64_t query, const Lanes& lanes, int64_t key, int64_t count) const {
    F* scores = numbers_at(0);
    if (shares_mask_) {
      const F* bias = numbers_at(layout_.bias) + (key - block_);
      for (int64_t i = 0; i < count; ++i) {
        for (int64_t lane = 0; lane < kPanel; lane += kWidth) {
          store(scores + i * kPanel + lane, splat<V>(bias[i]));
        }
      }
      return true;
    }
    const Matrix mask = head_.mask.row_range(query, lanes.count).column_range(key, count);
    mask_.pack(mask.transposed(), scratch_, kPanelRowBytes);
    bool visible = false;
    for (int64_t lane = 0; lane < lanes.count; lane += kWidth) {
      visible |= mask_to_bias(attention_.mask_dtype, scores + lane, count, kPanel);
    }
    return visible;
  }

  // Of `count` vectors of scores, the one at `diagonal` is for the key beside the first lane.
  static void hide_later_keys(F* scores, int64_t count, int64_t diagonal) {
    V lane_numbers;
    for (int i = 0; i < kWidth; ++i) lane_numbers[i] = i;
    for (int64_t i = std::max<int64_t>(diagonal + 1, 0); i < count; ++i) {
      const V row = load<V>(scores + i * kPanel);
      store(scores + i * kPanel, lane_numbers < F(i - diagonal) ? splat<V>(kHidden<F>) : row);
    }
  }

  // The queries from `query` to the end of their panel meet the block's keys from `key` to `end`.
  void attend(int64_t query, int64_t key, int64_t end) const {
    const int64_t count = end - key;
    if (count <= 0) return;
    const Lanes lanes = lanes_from(query);
    if (head_.masked && !start_scores(query, lanes, key, count)) return;
    const Panels<F> panel(round_up(lanes.count, kWidth));
    const auto multiply = [&](const Matrix& a, const std::byte* b, std::byte* c, bool adds) {
      panel.multiply({.a = a.data,
                      .b = b,
                      .c = c,
                      .a_step = a.row_step,
                      .b_step = kPanelRowBytes,
                      .c_step = kPanelRowBytes,
                      .panel_step = 0,
                      .rows = a.rows,
                      .depth = a.columns,
                      .adds = adds});
    };

    multiply(keys_.row_range(key - block_, count), bytes_of(lanes.queries), scratch_, head_.masked);
    for (int64_t lane = 0; lane < lanes.count; lane += kWidth) {
      F* scores = numbers_at(0) + lane;
      if (attention_.causal) hide_later_keys(scores, count, query + lane - key);
      const V old_peak = load<V>(lanes.peaks + lane);
      const V peak = raise_peak(old_peak, scores, count, kPanel);
      const V factor = rescaling(old_peak, peak);
      const V weights = exponentiate_vectors<Subnormals::kFlush>(scores, count, kPanel, peak);
      store(lanes.peaks + lane, peak);
      store(lanes.weights + lane, fma(load<V>(lanes.weights + lane), factor, weights));
      if (key > 0) scale_column(lanes.out + lane, attention_.value_width, factor);
    }
    const Matrix values = {scratch_ + layout_.values + (key - block_) * sizeof(F),
                           attention_.value_width, count, layout_.value_step, sizeof(F)};
    multiply(values, scratch_, bytes_of(lanes.out), key > 0);
  }

  const Attention& attention_;
  const Layout& layout_;
  const Factor &input_, &mask_;
  const Head head_;
  const int64_t first_, end_;
  std::byte* const scratch_;
  const bool shares_mask_;
  int64_t block_ = 0;  // Its first key.
  Matrix keys_{};      // The block's, as rows of F.
};

template <class F>
void run_tasks(const Context& context, const Attention& attention, int workers) {
  constexpr int64_t kPanel = kPanelRowBytes / sizeof(F);
  // The more panels a task has, the less it matters that it packs the keys and values.
  const int64_t all_panels = ceil_div(attention.queries, kPanel);
  const int64_t wanted_tasks = workers == 1 ? 1 : workers * kTasksPerWorker;
  const int64_t most = std::min(kTaskBytes / Layout::panel_bytes(attention),
                                attention.heads * all_panels / wanted_tasks);
  const int64_t panels = even_piece(all_panels, std::max<int64_t>(most, 1), 1);
  const int64_t pieces = ceil_div(all_panels, panels), items = attention.heads * pieces;

  const Layout layout(attention, panels);
  const Factor input(attention.dtype, attention.sum_dtype);
  const Factor mask = attention.mask_reader();
  workers = std::min<int64_t>(workers, items);
  const WorkerScratch scratch(context, workers, layout.bytes);
  for_each_item(context, items, attention.cost() / pieces, workers, [&](int64_t item, int worker) {
    // The last queries see the most keys, so they go first.
    const int64_t first = (pieces - 1 - item % pieces) * panels * kPanel;
    const int64_t end = std::min(first + panels * kPanel, attention.queries);
    Task<F>(attention, layout, input, mask, attention.head(item / pieces), first, end,
            scratch.as<std::byte>(worker))
        .run(context);
  });
}

}  // namespace

void attend_in_blocks(const Context& context, const Attention& attention, int workers) {
  const auto run = attention.sum_dtype == DType::kFloat32 ? run_tasks<float> : run_tasks<double>;
  run(context, attention, workers);
}

}  // namespace kw::KW_ISA
