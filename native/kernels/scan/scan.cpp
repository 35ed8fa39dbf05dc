// Running sums or products of a tensor seen as slices × rows × width, down the rows.
//
// The order of the additions depends on `rows` and `width` alone. So a slice gives the same bits
// whatever its neighbours, its layout and the thread count.
#include <algorithm>
#include <numeric>

#include "kernels/copy/source.h"
#include "kernels/kernels.h"
#include "kernels/scan/bands.h"
#include "kernels/scan/block.h"
#include "kernels/scan/bytes.h"
#include "kernels/split.h"

namespace kw::KW_ISA {
namespace {

// No dtype makes a read of this many elements larger than a block.
constexpr int64_t kBlock = kBlockBytes / sizeof(uint64_t);
// One thread scans a slice of this many elements in the time that it takes to wake another.
constexpr int64_t kLongestUndivided = 128 << 10;
// A chunk is read twice, the second time from the second-level cache.
constexpr int64_t kBlocksPerChunk = 32;
// Threads that write shorter parts of one row keep taking cache lines from each other.
constexpr int64_t kNarrowestSharedRow = 16 << 10;
// A band of fewer rows would not repay the sums that it starts from.
constexpr int64_t kLowestBand = 8;

template <class Blocks, class States = Blocks>
BlockKernels kernels_in_order(DType input) {
  return {input,        States::state_bytes, States::clear, Blocks::scan_slices,
          Blocks::scan, States::add_rows};
}

template <class Blocks, class States = Blocks>
BlockKernels kernels_of(DType input) {
  BlockKernels kernels = kernels_in_order<Blocks, States>(input);
  kernels.total = Blocks::total;
  kernels.add_totals = States::add_totals;
  return kernels;
}

template <class T>
BlockKernels kernels_for(DType input, bool multiplies) {
  return multiplies ? kernels_in_order<BlockScan<T, true>>(input) : kernels_of<BlockScan<T>>(input);
}

BlockKernels choose_kernels(DType src, DType dst, int64_t width, bool multiplies) {
  if (!multiplies && dst == DType::kInt64 && width == 1) {
    using States = BlockScan<uint64_t>;
    if (src == DType::kBool) return kernels_of<ByteScan<Bool>, States>(src);
    if (src == DType::kUInt8) return kernels_of<ByteScan<uint8_t>, States>(src);
    if (src == DType::kInt8) return kernels_of<ByteScan<int8_t>, States>(src);
  }
  return visit(dst, [&]<class T>() {
    if constexpr (std::is_integral_v<T>) {
      return kernels_for<std::make_unsigned_t<T>>(dst, multiplies);
    } else {
      return kernels_for<T>(dst, multiplies);
    }
  });
}

class Scan {
 public:
  Scan(const Context& context, const View& src, const View& dst, int axis, bool multiplies)
      : context_(context),
        kernels_(choose_kernels(src.dtype, dst.dtype, dst.size(axis + 1, dst.rank), multiplies)),
        source_(context, src, kernels_.input),
        out_(dst.data),
        item_size_(dst.item_size()),
        slices_(dst.size(0, axis)),
        rows_(dst.shape[axis]),
        width_(dst.size(axis + 1, dst.rank)),
        slice_size_(rows_ * width_),
        block_rows_(std::min(source_.block(), kBlockBytes / item_size_) / width_),
        state_bytes_(kernels_.state_bytes(width_)),
        cost_(std::max<int64_t>(source_.cost() + item_size_, 8)),
        workers_(workers_for(context, cost_ * dst.size())),
        stream_(source_.worth_streaming_to(context, dst)) {}

  void run() const {
    if (slice_size_ <= kBlock) return scan_short_slices();
    if (width_ > kBlock) return scan_wide_slices();
    if (slice_size_ <= kLongestUndivided || !kernels_.total) return scan_whole_slices();
    if (stream_ || workers_ == 1) return scan_chunks_in_one_pass();
    scan_chunks_in_two_passes();
  }

 private:
  // `upcoming` is the first element of the block to prefetch meanwhile.
  ScanBlock block(Reader& reader, Writer& writer, int64_t first, int64_t rows, int64_t width,
                  int64_t upcoming) const {
    const std::byte* in = reader.read(first, rows * width);
    return {in, writer.block(), rows, width, source_.prefetch_target(upcoming, rows * width, in)};
  }

  int64_t next_but_one() const { return 2 * block_rows_ * width_; }

  // Several slices at a time.
  void scan_short_slices() const {
    const int64_t per_block = kBlock / slice_size_;
    Split(context_, slices_, slice_size_ * cost_, per_block)
        .run([&](int64_t begin, int64_t end, int) {
          Reader reader(source_);
          Writer writer(out_ + begin * slice_size_ * item_size_, stream_);
          for (int64_t slice = begin; slice < end; slice += per_block) {
            const int64_t slices = std::min(per_block, end - slice);
            const int64_t first = slice * slice_size_, count = slices * slice_size_;
            ScanBlock slice_block =
                block(reader, writer, first, slices * rows_, width_, first + 2 * count);
            slice_block.rows = rows_;
            kernels_.scan_slices(slice_block, slices);
            writer.commit(count * item_size_);
          }
        });
  }

  void scan_whole_slices() const {
    Split(context_, slices_, slice_size_ * cost_).run([&](int64_t begin, int64_t end, int) {
      Reader reader(source_);
      Writer writer(out_ + begin * slice_size_ * item_size_, stream_);
      for (int64_t slice = begin; slice < end; ++slice) {
        State<kBlock> state;
        kernels_.clear(state.sums, state_bytes_);
        scan_rows(reader, writer, slice * slice_size_, rows_, state.sums, next_but_one());
      }
    });
  }

  void scan_rows(Reader& reader, Writer& writer, int64_t first, int64_t rows, std::byte* state,
                 int64_t prefetch_distance) const {
    for (int64_t row = 0; row < rows; row += block_rows_) {
      if (!kernels_.total) context_.throw_if_stopped();  // Its slice may be of any length.
      const int64_t height = std::min(block_rows_, rows - row), count = height * width_;
      kernels_.scan(block(reader, writer, first, height, width_, first + prefetch_distance), state);
      writer.commit(count * item_size_);
      first += count;
    }
  }

  // Columns are summed in order and apart, so how they are shared may depend on the thread count.
  void scan_wide_slices() const {
    // A few slices are each cut into parts, so that every worker gets as many.
    const int64_t parts = slices_ < 4 * workers_ ? workers_ / std::gcd(slices_, workers_) : 1;
    const bool too_narrow = width_ * item_size_ < parts * kNarrowestSharedRow;
    if (parts > 1 && too_narrow && !stream_ && source_.dense() && rows_ >= parts * kLowestBand) {
      try {
        const WideSlices all{source_.dense(), out_, item_size_, slices_, rows_, width_};
        return scan_row_bands(context_, kernels_, all, parts, workers_);
      } catch (const OverBudget&) {
        // Tiles need no scratch.
      }
    }
    scan_column_tiles(round_up(ceil_div(width_, kWidestTile), parts));
  }

  void scan_column_tiles(int64_t tiles) const {
    const int64_t tile_width = round_up(ceil_div(width_, tiles), kCacheLine);
    tiles = ceil_div(width_, tile_width);
    Split(context_, slices_ * tiles, 1.0 * slice_size_ / tiles * cost_)
        .run([&](int64_t begin, int64_t end, int) {
          for (int64_t tile = begin; tile < end; ++tile) {
            const int64_t column = tile % tiles * tile_width;
            scan_tile(tile / tiles * slice_size_ + column, std::min(tile_width, width_ - column));
          }
        });
  }

  void scan_tile(int64_t first, int64_t width) const {
    State<kWidestTile> state;
    kernels_.clear(state.sums, kernels_.state_bytes(width));
    Reader reader(source_);
    Writer writer(out_, stream_);
    const int64_t block_state_bytes = kernels_.state_bytes(kBlock);
    for (int64_t row = 0; row < rows_; ++row, first += width_) {
      if (row % 16 == 15) context_.throw_if_stopped();
      writer.seek(out_ + first * item_size_);
      for (int64_t column = 0; column < width; column += kBlock) {
        const int64_t count = std::min(kBlock, width - column), next = column + kBlock;
        const int64_t upcoming = first + (next < width ? next : width_);
        kernels_.scan(block(reader, writer, first + column, 1, count, upcoming),
                      state.sums + column / kBlock * block_state_bytes);
        writer.commit(count * item_size_);
      }
    }
  }

  // A chunk is scanned from the sum of the earlier chunks' totals, in both of the ways below.
  int64_t chunk_rows() const { return kBlocksPerChunk * block_rows_; }
  int64_t chunks_in_slice() const { return ceil_div(rows_, chunk_rows()); }
  int64_t chunk_start(int64_t chunk) const {
    const int64_t chunks = chunks_in_slice();
    return chunk / chunks * slice_size_ + chunk % chunks * chunk_rows() * width_;
  }

  // In cache a second pass is cheap, and it lets each worker keep to its own memory.
  void scan_chunks_in_two_passes() const {
    const int64_t chunks = chunks_in_slice(), tasks = slices_ * chunks;
    const Tally starts(context_, tasks, state_bytes_);
    context_.parallel_for(tasks, workers_, [&](int64_t task, int) {
      if ((task + 1) % chunks != 0) total_chunk(task, starts.sums(task + 1));
    });
    for (int64_t task = 0; task < tasks; ++task) {
      if (task % chunks == 0) {
        kernels_.clear(starts.sums(task), state_bytes_);
      } else {
        kernels_.add_totals(starts.sums(task - 1), state_bytes_, starts.sums(task));
      }
    }
    context_.parallel_for(tasks, workers_, [&](int64_t task, int) {
      scan_chunk(task, starts.sums(task), next_but_one());
    });
  }

  // A task totals its chunk and publishes that, adds up the totals of the chunks before it, and
  // scans its chunk while it is in cache. Each worker remembers how far it has added.
  void scan_chunks_in_one_pass() const {
    const int64_t chunks = chunks_in_slice(), tasks = slices_ * chunks;
    const Tally totals(context_, tasks, state_bytes_), carries(context_, workers_, state_bytes_);

    context_.parallel_for_in_order(tasks, workers_, [&](int64_t task, int worker) {
      if ((task + 1) % chunks != 0) {
        total_chunk(task, totals.sums(task));
        totals.mark(task).store(1, std::memory_order_release);
      }

      const int64_t first_task = task - task % chunks;
      std::byte* carry = carries.sums(worker);
      int64_t added = carries.mark(worker).load(std::memory_order_relaxed);
      if (added <= first_task) kernels_.clear(carry, state_bytes_);
      for (added = std::max(added, first_task); added < task; ++added) {
        State<kBlock> own;
        const bool published = totals.await(added);
        if (!published) total_chunk(added, own.sums);
        kernels_.add_totals(published ? totals.sums(added) : own.sums, state_bytes_, carry);
      }
      carries.mark(worker).store(added, std::memory_order_relaxed);

      // Workers take chunks roughly in turn, which tells what this one will read next.
      scan_chunk(task, carry, workers_ * chunk_rows() * width_);
    });
  }

  void scan_chunk(int64_t chunk, const std::byte* start, int64_t prefetch_distance) const {
    const int64_t first = chunk_start(chunk);
    const int64_t rows = std::min(chunk_rows(), rows_ - chunk % chunks_in_slice() * chunk_rows());
    Reader reader(source_);
    Writer writer(out_ + first * item_size_, stream_);
    State<kBlock> state;
    std::memcpy(state.sums, start, state_bytes_);
    scan_rows(reader, writer, first, rows, state.sums, prefetch_distance);
  }

  void total_chunk(int64_t chunk, std::byte* totals) const {
    const int64_t first = chunk_start(chunk), count = block_rows_ * width_;
    Reader reader(source_);
    State<kBlock> state;  // Other workers' totals lie close enough to be prefetched with these.
    kernels_.clear(state.sums, state_bytes_);
    for (int64_t i = 0; i < kBlocksPerChunk; ++i) {
      const std::byte* in = reader.read(first + i * count, count);
      kernels_.total(in, block_rows_, width_, state.sums);
    }
    std::memcpy(totals, state.sums, state_bytes_);
  }

  const Context& context_;
  const BlockKernels kernels_;
  const Source source_;
  std::byte* const out_;
  const int64_t item_size_;
  const int64_t slices_, rows_, width_, slice_size_;
  const int64_t block_rows_;
  const int64_t state_bytes_;
  const double cost_;
  const int workers_;
  const bool stream_;
};

}  // namespace

void scan(const Context& context, const View& src, const View& dst, int axis, bool multiplies) {
  Scan(context, src, dst, axis, multiplies).run();
}

}  // namespace kw::KW_ISA
