// Softmax of a tensor seen as slices × length × width, along the length.
//
// As in scan.cpp, the method depends on `length` and `width` alone. Maxima skip NaN and start from
// the lowest finite number; NaN, +inf and a row of -inf then spoil the sum, and with it the row.
#include <algorithm>
#include <limits>

#include "kernels/copy/source.h"
#include "kernels/kernels.h"
#include "kernels/reduce/softmax_vectors.h"
#include "kernels/split.h"

namespace kw::KW_ISA {
namespace {

// Rows up to this long stay in the second-level cache between the passes, and get one thread.
constexpr int64_t kLongestUndivided = 64 << 10;
constexpr int64_t kChunk = 16 << 10;
// Rows shorter than this are taken side by side, one to a lane.
constexpr int64_t kShortestRow = 24;
// Fewer columns than this would leave most lanes idle, so they are transposed into rows.
constexpr int64_t kFewestColumns = 8;

// F is the type of the arithmetic: float32 for the 16-bit floats.
template <class F>
class Softmax {
 public:
  Softmax(const Context& context, const View& src, const View& dst, int axis)
      : context_(context),
        source_(context, src, kDType),
        write_(cast_loop(kDType, dst.dtype)),
        out_(dst.data),
        slices_(dst.size(0, axis)),
        length_(dst.shape[axis]),
        width_(dst.size(axis + 1, dst.rank)),
        converts_(dst.dtype != kDType),
        stream_(source_.worth_streaming_to(context, dst)) {}

  void run() const {
    if (width_ > 1) return columns();
    if (length_ < kShortestRow) return short_rows();
    if (length_ <= kLongestUndivided) return rows();
    long_rows();
  }

 private:
  using V = Vec<F>;
  static constexpr DType kDType = sizeof(F) == 4 ? DType::kFloat32 : DType::kFloat64;
  static constexpr int64_t kGroup = kLanes<F>;
  static constexpr int64_t kBlock = kBlockBytes / sizeof(F);
  static constexpr F kLowest = std::numeric_limits<F>::lowest();
  static constexpr F kInfinity = std::numeric_limits<F>::infinity();
  static constexpr double kCost = 4 * sizeof(F);

  // Σ exp(x - peak) over part of a row.
  struct Partial {
    F peak;
    double sum;
  };

  // Copies `count` values to `row`, pads them to whole vectors with -inf, and returns the maximum.
  F load_row(Reader& reader, int64_t first, int64_t count, F* row) const {
    V peaks[2] = {splat<V>(kLowest), splat<V>(kLowest)};
    for (int64_t done = 0; done < count; done += kBlock) {
      const int64_t part = std::min(kBlock, count - done);
      const std::byte* in = reader.read(first + done, part);
      const auto take = [&](int64_t i, V& peak) {
        const V values = load<V>(in + i * sizeof(F));
        store(row + done + i, values);
        peak = larger(values, peak);
      };
      int64_t i = 0;
      for (; i + 2 * kGroup <= part; i += 2 * kGroup) {
        take(i, peaks[0]);
        take(i + kGroup, peaks[1]);
      }
      if (i + kGroup <= part) take(std::exchange(i, i + kGroup), peaks[0]);
      if (i == part) continue;
      store(row + done + i, splat<V>(-kInfinity));
      copy_bytes<kVectorBytes / 2>(reinterpret_cast<std::byte*>(row + done + i), in + i * sizeof(F),
                                   (part - i) * sizeof(F));
      peaks[1] = larger(load<V>(row + done + i), peaks[1]);
    }
    return fold(larger(peaks[0], peaks[1]), [](V a, V b) { return larger(a, b); })[0];
  }

  // Replaces a padded row by exp(row - peak) and returns its sum. Meanwhile it fetches from `next`.
  double exponentiate(F* row, int64_t count, F peak, int64_t next) const {
    constexpr int64_t kTerms = 32 * kGroup;  // So few that summing them in F loses little.
    double sum = 0;
    for (int64_t done = 0; done < count; done += kTerms) {
      const int64_t end = std::min(done + kTerms, count);
      source_.prefetch(next + done, end - done);
      const V sums =
          exponentiate_vectors(row + done, ceil_div(end - done, kGroup), kGroup, splat<V>(peak));
      sum += fold(sums, [](V a, V b) { return a + b; })[0];
    }
    return sum;
  }

  void write(Writer& writer, const F* values, int64_t count) const {
    const auto* bytes = reinterpret_cast<const std::byte*>(values);
    if (converts_) {
      write_(&bytes, writer.block(), count);
    } else {
      copy_bytes(writer.block(), bytes, count * sizeof(F));
    }
    writer.commit(count * write_.out_size);
  }

  void write_scaled(Writer& writer, F* row, int64_t count, double sum) const {
    const F scale = static_cast<F>(1 / sum);
    for (int64_t done = 0; done < count; done += kBlock) {
      const int64_t part = std::min(kBlock, count - done);
      F* values = row + done;
      std::byte* scaled = converts_ ? reinterpret_cast<std::byte*>(values) : writer.block();
      int64_t i = 0;
      for (; i + kGroup <= part; i += kGroup)
        store(scaled + i * sizeof(F), load<V>(values + i) * scale);
      for (; i < part; ++i) store(scaled + i * sizeof(F), values[i] * scale);
      if (converts_) {
        write(writer, values, part);
      } else {
        writer.commit(part * sizeof(F));
      }
    }
  }

  void rows() const {
    const Split split(context_, slices_, length_ * kCost);
    const WorkerScratch scratch(context_, split.workers(), length_ * sizeof(F));
    split.run([&](int64_t begin, int64_t end, int worker) {
      Reader reader(source_);
      Writer writer(out_ + begin * length_ * write_.out_size, stream_);
      F* row = scratch.as<F>(worker);
      for (int64_t first = begin * length_; first < end * length_; first += length_) {
        const F peak = load_row(reader, first, length_, row);
        write_scaled(writer, row, length_, exponentiate(row, length_, peak, first + length_));
      }
    });
  }

  // One pass finds each chunk's peak and sum, and a second writes the results.
  void long_rows() const {
    const int64_t chunks = ceil_div(length_, kChunk), tasks = slices_ * chunks;
    const int workers = workers_for(context_, kCost * slices_ * length_);
    const WorkerScratch scratch(context_, workers, kChunk * sizeof(F));
    const Buffer memory = context_.scratch(tasks * sizeof(Partial));
    Partial* partials = reinterpret_cast<Partial*>(memory.data());
    const auto for_each_chunk = [&](auto visitor) {
      context_.parallel_for(tasks, workers, [&](int64_t task, int worker) {
        const int64_t start = task % chunks * kChunk, first = task / chunks * length_ + start;
        const int64_t count = std::min(kChunk, length_ - start);
        Reader reader(source_);
        F* row = scratch.as<F>(worker);
        visitor(task, first, count, row, load_row(reader, first, count, row));
      });
    };

    for_each_chunk([&](int64_t task, int64_t first, int64_t count, F* row, F peak) {
      partials[task] = {peak, exponentiate(row, count, peak, first + kChunk)};
    });
    for (Partial* row = partials; row < partials + tasks; row += chunks) {
      Partial whole = {kLowest, 0};
      for (int64_t i = 0; i < chunks; ++i) whole.peak = std::max(whole.peak, row[i].peak);
      for (int64_t i = 0; i < chunks; ++i) {
        Vec<double> ratio[] = {splat<Vec<double>>(row[i].peak) - static_cast<double>(whole.peak)};
        exp_nonpositive(ratio);
        whole.sum += row[i].sum * ratio[0][0];
      }
      *row = whole;
    }
    for_each_chunk([&](int64_t task, int64_t first, int64_t count, F* row, F) {
      const Partial whole = partials[task - task % chunks];
      exponentiate(row, count, whole.peak, first + kChunk);
      Writer writer(out_ + first * write_.out_size, stream_);
      write_scaled(writer, row, count, whole.sum);
    });
  }

  // Softmax down the columns of a tile, in place. `width` is a multiple of kGroup.
  void normalise_tile(F* tile, int64_t width) const {
    constexpr int64_t kTerms = 32;
    for (F* column = tile; column < tile + width; column += kGroup) {
      V peak = splat<V>(kLowest), sum{}, lost{};
      for (int64_t i = 0; i < length_; ++i) peak = larger(load<V>(column + i * width), peak);
      for (int64_t done = 0; done < length_; done += kTerms) {
        const int64_t terms = std::min(kTerms, length_ - done);
        const V part = lost + exponentiate_vectors(column + done * width, terms, width, peak);
        const V before = std::exchange(sum, sum + part);
        lost = part - (sum - before);  // Kahan's compensation.
      }
      const V scale = 1 / sum;
      for (int64_t i = 0; i < length_; ++i) {
        store(column + i * width, load<V>(column + i * width) * scale);
      }
    }
  }

  void short_rows() const {
    const int64_t per_block = kBlock / length_ / kGroup * kGroup;
    Split(context_, slices_, 2 * length_ * kCost, per_block)
        .run([&](int64_t begin, int64_t end, int) {
          Reader reader(source_);
          Writer writer(out_ + begin * length_ * write_.out_size, stream_);
          alignas(kCacheLine) F tile[kBlock], results[kBlock];
          for (int64_t slice = begin; slice < end; slice += per_block) {
            const int64_t count = std::min(per_block, end - slice), width = round_up(count, kGroup);
            const std::byte* in = reader.read(slice * length_, count * length_);
            for (int64_t i = 0; i < length_; ++i) {
              store(tile + (i + 1) * width - kGroup, V{});
              for (int64_t j = 0; j < count; ++j) {
                tile[i * width + j] = load<F>(in + (j * length_ + i) * sizeof(F));
              }
            }
            normalise_tile(tile, width);
            for (int64_t i = 0; i < length_; ++i) {
              for (int64_t j = 0; j < count; ++j) results[j * length_ + i] = tile[i * width + j];
            }
            write(writer, results, count * length_);
          }
        });
  }

  // Columns don't affect each other, so any tiling gives the same bits.
  void columns() const {
    constexpr int64_t kLine = kCacheLine / sizeof(F);
    // An odd number of lines keeps a column from crowding into a few cache sets.
    const int64_t lines = std::clamp<int64_t>(kLongestUndivided / length_ / kLine, 1, 62) | 1;
    const int64_t tile_width = std::min(lines * kLine, round_up(width_, kGroup));
    const int64_t tiles = ceil_div(width_, tile_width);
    const Split split(context_, slices_ * tiles, length_ * tile_width * kCost);
    const WorkerScratch scratch(context_, split.workers(), length_ * tile_width * sizeof(F));
    split.run([&](int64_t begin, int64_t end, int worker) {
      Reader reader(source_);
      Writer writer(out_, stream_);
      F* tile = scratch.as<F>(worker);
      for (int64_t index = begin; index < end; ++index) {
        const int64_t column = index % tiles * tile_width;
        const int64_t first = index / tiles * length_ * width_ + column;
        const int64_t count = std::min(tile_width, width_ - column),
                      width = round_up(count, kGroup);
        for (int64_t i = 0; i < length_; ++i) {
          source_.prefetch(first + (i + 4) * width_, count);
          store(tile + (i + 1) * width - kGroup, V{});
          copy_bytes(reinterpret_cast<std::byte*>(tile + i * width),
                     reader.read(first + i * width_, count), count * sizeof(F));
        }
        normalise_tile(tile, width);
        for (int64_t i = 0; i < length_; ++i) {
          writer.seek(out_ + (first + i * width_) * write_.out_size);
          write(writer, tile + i * width, count);
        }
      }
    });
  }

  const Context& context_;
  const Source source_;
  const Loop write_;
  std::byte* const out_;
  const int64_t slices_, length_, width_;
  const bool converts_;
  const bool stream_;
};

}  // namespace

void softmax(const Context& context, const View& src, const View& dst, int axis) {
  const int64_t width = dst.size(axis + 1, dst.rank);
  if (width > 1 && (width < kFewestColumns || dst.shape[axis] > kChunk)) {
    const Buffer memory = context.scratch(dst.size() * dst.item_size());
    const View rows = dst.with_axis_last(axis).contiguous_at(memory.data());
    softmax(context, src.with_axis_last(axis), rows, dst.rank - 1);
    return copy(context, rows, dst.with_axis_last(axis));
  }
  if (dst.dtype == DType::kFloat64) return Softmax<double>(context, src, dst, axis).run();
  Softmax<float>(context, src, dst, axis).run();
}

}  // namespace kw::KW_ISA
