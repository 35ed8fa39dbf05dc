// Folds lines in one order, whichever way they lie in memory.
//
// A line is cut into chunks, and a chunk's values are dealt in turn to a few strands. Each strand
// is a run, folded from first to last. The runs are then joined as the leaves of a binary tree. So
// vectors may span the strands of one line or the same strand of many, and threads may take any
// subtree, without changing a bit.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "kernels/elementwise/chain.h"
#include "kernels/kernels.h"
#include "kernels/reduce/fold.h"
#include "kernels/reduce/terms.h"
#include "kernels/split.h"

namespace kw::KW_ISA {
namespace {

// Of each field of the partials that one tile holds, as a rule and at most.
constexpr int64_t kTileBytes = 2 * kBlockBytes, kLargestTileBytes = 4 * kBlockBytes;
// A shorter line has half of the strands, since joining them would take longer than filling them.
constexpr int64_t kLongLine = 256;
// For folding rows first. Fewer are read well enough as they lie, and more would need much scratch.
constexpr int64_t kFewestRows = 4, kMostRows = 1 << 20;
// Of a wide plane. More would crowd into one set of the cache.
constexpr int64_t kRowsAtOnce = 4;
constexpr int64_t kValuesBetweenChecks = 1 << 16;

// Whether a float32 sum of squares may have overflowed, or lost digits in terms that underflowed.
bool is_doubtful(double squares) { return !(squares >= 0x1p-80) | (squares == HUGE_VAL); }

bool any_doubtful(const std::byte* sums, int64_t count) {
  int64_t found = 0;
  for (int64_t i = 0; i < count; ++i) found |= is_doubtful(load<double>(sums + i * sizeof(double)));
  return found;
}

template <int64_t kBytes>
class Room {
 public:
  operator Partials() { return {bytes_, kPitch}; }

 private:
  static constexpr int64_t kPitch = kBytes + 2 * kCacheLine;
  alignas(kCacheLine) std::byte bytes_[kMostFields * kPitch];
};

// Zen 4 follows a plain run of loads by itself, and a prefetch only gets in its way.
int64_t sequential_prefetch() {
#if defined(__AVX512F__)
  if (__builtin_cpu_is("amd")) return 0;
#endif
  return kBlockBytes;
}

int64_t power_of_two_from(int64_t count) { return std::bit_ceil<uint64_t>(count); }

// The operands as [planes, length, width]: a plane's columns are lines. Kept dimensions go in the
// order of the sources' memory, and those that step more finely than a line make the width.
struct Arrangement {
  Arrangement(std::span<const View> given, const View& result, int count) : dst(result) {
    const View& first = given[0];
    const int kept = first.rank - count;
    double steps[kMaxRank], line_step = 0;
    for (int d = 0; d < first.rank; ++d) {
      steps[d] = 0;
      for (const View& view : given) steps[d] += std::abs(1.0 * view.strides[d]) * view.item_size();
      if (d >= kept && first.shape[d] > 1) line_step = steps[d];
      if (steps[d] == 0 || first.shape[d] == 1) steps[d] = HUGE_VAL;
    }
    int order[kMaxRank];
    std::iota(order, order + first.rank, 0);
    for (int d = 1; d < kept; ++d) {
      for (int i = d; i > 0 && steps[order[i - 1]] < steps[d]; --i) {
        std::swap(order[i - 1], order[i]);
      }
    }
    int outer = kept;
    while (outer > 0 && steps[order[outer - 1]] < line_step) --outer;
    permute(result, order, dst);
    std::rotate(order + outer, order + kept, order + first.rank);
    for (size_t i = 0; i < given.size(); ++i) permute(given[i], order, sources[i]);
    planes = dst.size(0, outer), length = first.size(kept, first.rank), width = dst.size() / planes;
  }

  static void permute(const View& from, const int* order, View& to) {
    to.data = from.data, to.dtype = from.dtype, to.rank = from.rank;
    for (int d = 0; d < from.rank; ++d) {
      to.shape[d] = from.shape[order[d]], to.strides[d] = from.strides[order[d]];
    }
  }

  View sources[kMostSources];
  View dst;
  int64_t planes, length, width;
};

// Some planes, or some columns of one. Their results follow each other.
struct Lines {
  int64_t plane, planes, column, columns;

  int64_t count() const { return planes * columns; }
};

// The plan, which all tasks share. One that `mends` folds in float64, and replaces only the results
// that are doubtful.
struct Reducer {
  Reducer(const Context& context, const Expression& expression, const View& dst, Reduction op,
          int count, bool mends)
      : context(context),
        mends(mends),
        operands(expression.sources, dst, count),
        length(operands.length),
        width(operands.width),
        terms(terms_of({{operands.sources, expression.sources.size()}, expression.nodes}, op)),
        fold(fold_for(op, terms.term, mends ? DType::kFloat64 : expression.dtype(), length)),
        chain(context, terms.values, fold.dtype),
        results(operands.dst),
        size(size_of(fold.dtype)),
        strands(
            std::min(power_of_two_from(length), (length < kLongLine ? 1 : 2) * kCacheLine / size)) {
    if (!terms.partners.sources.empty()) partners.emplace(context, terms.partners, fold.dtype);
    const int64_t chunk = kRun * strands, full_chunks = (length - 1) / chunk;
    const int64_t most_lines = kBlockBytes / size, row = strands * width * size;
    runs = full_chunks * strands + std::min(strands, length - full_chunks * chunk);
    is_narrow = width <= most_lines && row <= kLargestTileBytes;
    if (is_narrow) {
      const int64_t room = std::bit_floor<uint64_t>(std::max<int64_t>(kTileBytes / row, 1));
      const int64_t chunks = std::min(power_of_two_from(full_chunks + 1), room);
      leaf_runs = chunks * strands;
      planes_at_once = std::min(room / chunks, most_lines / width);
      columns_at_once = width;
    } else {
      columns_at_once = round_up(ceil_div(width, ceil_div(width, chain.block())), kPiece);
    }
    column_groups = ceil_div(width, columns_at_once);
  }

  int64_t cost() const { return chain.cost() + (partners ? partners->cost() : 0); }

  // If so, a read may ask for more than a block.
  bool is_dense() const { return chain.dense() && (!partners || partners->dense()); }

  int64_t groups() const { return ceil_div(operands.planes, planes_at_once) * column_groups; }

  Lines group(int64_t number) const {
    const int64_t plane = number / column_groups * planes_at_once;
    const int64_t column = number % column_groups * columns_at_once;
    return {plane, std::min(planes_at_once, operands.planes - plane), column,
            std::min(columns_at_once, width - column)};
  }

  // Where a run starts in its line.
  int64_t position_of(int64_t run) const { return (run & -strands) * kRun + (run & (strands - 1)); }

  // Joins the subtree of `span` runs from `first`. `leaf(run, to)` gives those of `leaf_span`.
  template <class Leaf>
  void join_tree(const Lines& lines, int64_t first, int64_t span, int64_t leaf_span, Partials to,
                 const Leaf& leaf) const {
    leaf(first, to);
    for (int64_t done = leaf_span; done < span && first + done < runs; done *= 2) {
      Room<kBlockBytes> later;
      join_tree(lines, first + done, done, leaf_span, later, leaf);
      fold.join(to, later, lines.count(), position_of(done));
    }
  }

  void copy_partials(Partials to, Partials from, int64_t count) const {
    for (int f = 0; f < fold.fields; ++f) {
      copy_bytes(to.data + f * to.pitch, from.data + f * from.pitch, count * size);
    }
  }

  bool needs(const Lines& lines) const {
    if (!mends) return true;
    std::byte earlier[kBlockBytes];
    results.gather(lines.plane * width + lines.column, lines.count(), earlier);
    return any_doubtful(earlier, lines.count());
  }

  void write(const Lines& lines, Partials partials) const {
    alignas(kCacheLine) std::byte converted[2 * kBlockBytes];
    const int64_t first = lines.plane * width + lines.column;
    const std::byte* answers = partials.data;
    if (mends) {
      results.gather(first, lines.count(), converted);
      for (int64_t at = 0; at < lines.count() * size; at += size) {
        if (is_doubtful(load<double>(converted + at)))
          store(converted + at, load<double>(answers + at));
      }
      answers = converted;
    }
    // A bool's byte may be any value until it is cast.
    if (const DType from = fold.answer == DType::kBool ? DType::kUInt8 : fold.answer;
        from != operands.dst.dtype) {
      cast_loop(from, operands.dst.dtype)(&answers, converted, round_up(lines.count(), kPiece));
      answers = converted;
    }
    results.scatter(first, lines.count(), answers, false);
  }

  const Context& context;
  const bool mends;
  const Arrangement operands;
  const int64_t length, width;
  const Terms terms;
  const Fold fold;
  const Chain chain;
  std::optional<Chain> partners;
  const Strided results;
  const int64_t size;     // Of a value, and of a field.
  const int64_t strands;  // It and `runs` follow from the length and the dtype alone.
  int64_t runs;
  // Narrow planes are read in order, into a tile that holds every strand of some chunks. Of a wide
  // one, a block of columns is read a run at a time.
  bool is_narrow;
  int64_t leaf_runs = 1, planes_at_once = 1, columns_at_once, column_groups;
};

// One task's buffers.
class Task {
 public:
  explicit Task(const Reducer& plan) : plan_(plan), reader_(plan.chain) {
    if (plan.partners) partners_.emplace(*plan.partners);
  }

  void fold(const Lines& lines, int64_t first, int64_t span, Partials to) {
    plan_.join_tree(lines, first, span, plan_.leaf_runs, to, [&](int64_t run, Partials leaf) {
      plan_.is_narrow ? fold_tile(lines, run, leaf) : fold_run(lines, run, leaf);
    });
  }

 private:
  // Takes the chain's values from `first` on, which are laid out as `rows` says.
  void take(Partials partials, int64_t first, Rows rows) {
    const int64_t count = rows.groups * rows.count;
    if ((unchecked_ += count) >= kValuesBetweenChecks) {
      plan_.context.throw_if_stopped();
      unchecked_ = 0;
    }
    rows.values = count > 0 ? reader_.read(first, count) : partials.data;
    rows.partners = count > 0 && partners_ ? partners_->read(first, count) : rows.values;
    plan_.fold.take(partials, rows);
  }

  // `row` counts the values that each run has taken already.
  Rows rows_of(int64_t groups, int64_t count, int64_t width, int64_t row,
               int64_t chunks = 1) const {
    return {nullptr, nullptr, groups, count, width, row, plan_.strands, sequential_prefetch(),
            chunks};
  }

  // Rows that lie in place are taken a few at a time, but for the end that is no whole vector.
  void fold_run(const Lines& lines, int64_t run, Partials to) {
    const int64_t start = plan_.position_of(run), strands = plan_.strands, width = plan_.width;
    const int64_t count = std::min(kRun, ceil_div(plan_.length - start, strands));
    const int64_t first = (lines.plane * plan_.length + start) * width + lines.column;
    const int64_t pitch = strands * width, lanes = kVectorBytes / plan_.size;
    const auto take_rows = [&](int64_t column, int64_t columns, int64_t at_once) {
      for (int64_t row = 0; columns > 0 && row < count; row += at_once) {
        const int64_t more = std::min(at_once, count - row) - 1;
        Rows rows = rows_of(1, more * pitch + columns, more > 0 ? pitch : columns, row);
        rows.columns = columns;
        rows.ahead =
            (row + at_once < count ? at_once * strands : 1 - row * strands) * width * plan_.size;
        take(to.after(column * plan_.size), first + row * pitch + column, rows);
      }
    };
    const int64_t whole = plan_.is_dense() ? lines.columns / lanes * lanes : 0;
    take_rows(0, whole, kRowsAtOnce);
    take_rows(whole, lines.columns - whole, 1);
  }

  void fold_tile(const Lines& lines, int64_t run, Partials to) {
    const int64_t plane = plan_.length * plan_.width, row = plan_.strands * plan_.width;
    const int64_t chunks = plan_.leaf_runs / plan_.strands, row_bytes = row * plan_.size;
    Partials tile = plan_.leaf_runs > 1 ? tile_ : to, spare = spare_;
    if (plane <= plan_.chain.block() && chunks == 1) {
      const int64_t at_once = plan_.is_dense() ? lines.planes : plan_.chain.block() / plane;
      for (int64_t done = 0; done < lines.planes; done += at_once) {
        const int64_t planes = std::min(at_once, lines.planes - done);
        const int64_t merged = plane == row ? planes : 1;  // Nothing to pad, nothing to add.
        take(tile.after(done * row_bytes), (lines.plane + done) * plane,
             rows_of(planes / merged, merged * plane, merged * row, 0));
      }
    } else if (plan_.is_dense() && plan_.width == 1) {
      const int64_t start = run * kRun;
      take(tile, lines.plane * plane + start,
           rows_of(lines.planes, std::min(plane - start, chunks * kRun * row), row, 0, chunks));
    } else {
      for (int64_t p = 0; p < lines.planes; ++p) {
        for (int64_t chunk = 0; chunk < chunks; ++chunk) {
          const int64_t start = (run * plan_.width + chunk * row) * kRun;
          take_chunk(tile.after((p * chunks + chunk) * row_bytes),
                     (lines.plane + p) * plane + start, std::min(plane - start, kRun * row));
        }
      }
    }
    for (int64_t joined = 1, pairs = plan_.leaf_runs / 2; pairs > 0; joined *= 2, pairs /= 2) {
      plan_.fold.halve(pairs > 1 ? spare : to, tile, lines.planes * pairs, plan_.width,
                       plan_.position_of(joined));
      std::swap(tile, spare);
    }
  }

  // A chunk past the line's end has a count of 0 or less, and its partials stay empty.
  void take_chunk(Partials partials, int64_t first, int64_t count) {
    const int64_t row = plan_.strands * plan_.width, block = plan_.chain.block();
    if (count < row) take(partials, 0, rows_of(1, 0, row, 0));
    const int64_t rows_at_once = std::max<int64_t>(block / row, 1);
    for (int64_t number = 0; number * row < count; number += rows_at_once) {
      const int64_t left = std::min(count - number * row, rows_at_once * row);
      for (int64_t column = 0; column < left; column += block) {
        const int64_t taken = std::min(left - column, block);
        take(partials.after(column * plan_.size), first + number * row + column,
             rows_of(1, taken, std::min(row, taken), number));
      }
    }
  }

  const Reducer& plan_;
  int64_t unchecked_ = 0;
  ChainReader reader_;
  std::optional<ChainReader> partners_;
  Room<kLargestTileBytes> tile_;
  Room<kLargestTileBytes / 2> spare_;
};

void fold_lines(const Context& context, const Expression& expression, const View& dst, Reduction op,
                int count, bool mends = false) {
  const Reducer plan(context, expression, dst, op, count, mends);
  const int64_t groups = plan.groups(), whole = power_of_two_from(plan.runs);
  const double cost = 1.0 * dst.size() * plan.length * plan.cost();

  // With too few groups of lines to keep the threads evenly busy, each is cut into subtrees.
  const int workers = workers_for(context, cost);
  int64_t span = whole, parts = 1;
  while (workers > 1 && groups * parts < 4 * workers && span > plan.leaf_runs) {
    parts = ceil_div(plan.runs, span /= 2);
  }
  if (parts == 1) {
    return Split(context, groups, cost / groups).run([&](int64_t begin, int64_t end, int) {
      Task task(plan);
      Room<kBlockBytes> partials;
      for (int64_t group = begin; group < end; ++group) {
        const Lines lines = plan.group(group);
        if (!plan.needs(lines)) continue;
        task.fold(lines, 0, whole, partials);
        plan.write(lines, partials);
      }
    });
  }

  const int64_t pitch = round_up(plan.group(0).count() * plan.size, kCacheLine) + kCacheLine;
  const Buffer scratch = context.scratch(groups * parts * plan.fold.fields * pitch);
  const auto subtree = [&](int64_t number) {
    return Partials{scratch.data() + number * plan.fold.fields * pitch, pitch};
  };
  context.parallel_for(groups * parts, workers, [&](int64_t number, int) {
    Task(plan).fold(plan.group(number / parts), number % parts * span, span, subtree(number));
  });
  for (int64_t group = 0; group < groups; ++group) {
    const Lines lines = plan.group(group);
    Room<kBlockBytes> partials;
    plan.join_tree(lines, 0, whole, span, partials, [&](int64_t run, Partials to) {
      plan.copy_partials(to, subtree(group * parts + run / span), lines.count());
    });
    plan.write(lines, partials);
  }
}

}  // namespace

// A line of several dimensions may lie transposed, and could then be read in order only from a
// copy. So where the result allows it, its long rows are folded first, as lines of their own.
void reduce(const Context& context, const Expression& expression, const View& dst, Reduction op,
            int count) {
  const View& values = expression.sources[0];
  if (dst.dtype == DType::kFloat64 && expression.dtype() != DType::kFloat64) {
    // Deviations in float64's range. Float32 is twice as fast, and nearly always enough.
    fold_lines(context, expression, dst, op, count);
    if (any_doubtful(dst.data, dst.size())) fold_lines(context, expression, dst, op, count, true);
    return;
  }
  int split = values.rank;
  while (split > dst.rank && values.size(split, values.rank) < kLongLine) --split;
  const int64_t rows = values.size(dst.rank, split);
  if (op >= Reduction::kArgmax || rows < kFewestRows || rows > kMostRows) {
    return fold_lines(context, expression, dst, op, count);
  }
  View totals = values;
  totals.rank = split, totals.dtype = is_half(dst.dtype) ? DType::kFloat32 : dst.dtype;
  const Buffer scratch = context.scratch(totals.size() * totals.item_size());
  totals = totals.contiguous_at(scratch.data());
  fold_lines(context, expression, totals, op, values.rank - split);
  fold_lines(context, {{&totals, 1}, {}}, dst, op, split - dst.rank);
}

}  // namespace kw::KW_ISA
