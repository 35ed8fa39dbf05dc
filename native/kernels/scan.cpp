// Running sums of a tensor seen as slices × rows × width, down the rows.
//
// The order of the additions depends on `rows` and `width` alone. So a slice gives the same bits
// whatever its neighbours, its layout and the thread count.
#include <algorithm>
#include <atomic>
#include <numeric>

#include "kernels/kernels.h"
#include "kernels/scan_block.h"
#include "kernels/source.h"
#include "kernels/split.h"

namespace kw::KW_ISA {
namespace {

// No dtype makes a read of this many elements larger than a block.
constexpr int64_t kBlock = kBlockBytes / sizeof(uint64_t);
// One thread scans a slice of this many elements in the time that it takes to wake another.
constexpr int64_t kLongestUndivided = 128 << 10;
// A chunk is read twice, the second time from the second-level cache.
constexpr int64_t kBlocksPerChunk = 32;
constexpr int64_t kWidestTile = 4096;

// A BlockScan or a ByteScan, without its type.
struct BlockKernels {
  DType input;
  int64_t (*state_bytes)(int64_t width);
  void (*scan_slices)(ScanBlock block, int64_t slices);
  void (*scan)(ScanBlock block, std::byte* state);
  void (*total)(const std::byte* in, int64_t rows, int64_t width, std::byte* state);
  void (*add_totals)(const std::byte* totals, int64_t bytes, std::byte* state);
};

template <class Blocks, class States = Blocks>
BlockKernels kernels_of(DType input) {
  return {input,        States::state_bytes, Blocks::scan_slices,
          Blocks::scan, Blocks::total,       States::add_totals};
}

BlockKernels choose_kernels(DType src, DType dst, int64_t width) {
  if (dst == DType::kInt64 && width == 1) {
    using States = BlockScan<uint64_t>;
    if (src == DType::kBool) return kernels_of<ByteScan<Bool>, States>(src);
    if (src == DType::kUInt8) return kernels_of<ByteScan<uint8_t>, States>(src);
    if (src == DType::kInt8) return kernels_of<ByteScan<int8_t>, States>(src);
  }
  return visit(dst, [&]<class T>() {
    if constexpr (std::is_integral_v<T>) {
      return kernels_of<BlockScan<std::make_unsigned_t<T>>>(dst);
    } else {
      return kernels_of<BlockScan<T>>(dst);
    }
  });
}

// The sums so far of up to `kColumns` columns.
template <int64_t kColumns>
struct State {
  alignas(kCacheLine) std::byte sums[kColumns * sizeof(uint64_t)];
};

// An array of states, each with a counter that starts at 0, and on cache lines of its own.
class Tally {
 public:
  Tally(const Context& context, int64_t count, int64_t state_bytes)
      : state_bytes_(state_bytes),
        step_(round_up(state_bytes + sizeof(Mark), kCacheLine)),
        memory_(context.scratch(count * step_)) {
    for (int64_t i = 0; i < count; ++i) new (sums(i) + state_bytes_) Mark(0);
  }

  using Mark = std::atomic<int64_t>;

  std::byte* sums(int64_t i) const { return memory_.data() + i * step_; }
  Mark& mark(int64_t i) const { return *reinterpret_cast<Mark*>(sums(i) + state_bytes_); }

  // Whether the mark is set within about the time that totalling a chunk takes. If not, its thread
  // has probably lost its CPU, and doing its work is quicker than waiting.
  bool await(int64_t i) const {
    for (int tries = 0; tries < 20'000; ++tries) {
      if (mark(i).load(std::memory_order_acquire)) return true;
    }
    return false;
  }

 private:
  const int64_t state_bytes_, step_;
  const Buffer memory_;
};

class Scan {
 public:
  Scan(const Context& context, const View& src, const View& dst, int axis)
      : context_(context),
        kernels_(choose_kernels(src.dtype, dst.dtype, dst.size(axis + 1, dst.rank))),
        source_(context, src, kernels_.input),
        out_(dst.data),
        item_size_(dst.item_size()),
        slices_(dst.size(0, axis)),
        rows_(dst.shape[axis]),
        width_(dst.size(axis + 1, dst.rank)),
        slice_size_(rows_ * width_),
        block_rows_(kBlock / width_),
        state_bytes_(kernels_.state_bytes(width_)),
        cost_(std::max<int64_t>(source_.cost() + item_size_, 8)),
        stream_(worth_streaming(dst.size() * item_size_)) {}

  void run() const {
    if (slice_size_ <= kBlock) return scan_short_slices();
    if (width_ > kBlock) return scan_column_tiles();
    if (slice_size_ <= kLongestUndivided) return scan_whole_slices();
    scan_chunks();
  }

 private:
  // `upcoming` is the first element of the block to prefetch meanwhile.
  ScanBlock block(Reader& reader, Writer& writer, int64_t first, int64_t rows, int64_t width,
                  int64_t upcoming) const {
    const std::byte* in = reader.read(first, rows * width);
    return {in, writer.block(), rows, width, source_.prefetch_target(upcoming, rows * width, in)};
  }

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
        std::memset(state.sums, 0, state_bytes_);
        scan_rows(reader, writer, slice * slice_size_, rows_, state.sums, 2 * kBlock);
      }
    });
  }

  void scan_rows(Reader& reader, Writer& writer, int64_t first, int64_t rows, std::byte* state,
                 int64_t prefetch_distance) const {
    for (int64_t row = 0; row < rows; row += block_rows_) {
      const int64_t height = std::min(block_rows_, rows - row), count = height * width_;
      kernels_.scan(block(reader, writer, first, height, width_, first + prefetch_distance), state);
      writer.commit(count * item_size_);
      first += count;
    }
  }

  // Columns are summed in order and apart, so the tiles may depend on the thread count.
  void scan_column_tiles() const {
    const int workers = workers_for(context_, 1.0 * slices_ * slice_size_ * cost_);
    int64_t tiles = ceil_div(width_, kWidestTile);
    if (slices_ < 4 * workers) tiles = round_up(tiles, workers / std::gcd(slices_, workers));
    const int64_t tile_width = round_up(ceil_div(width_, tiles), kCacheLine);
    tiles = ceil_div(width_, tile_width);
    Split(context_, slices_ * tiles, 1.0 * slice_size_ / tiles * cost_)
        .run([&](int64_t begin, int64_t end, int) {
          Reader reader(source_);
          Writer writer(out_, stream_);
          for (int64_t tile = begin; tile < end; ++tile) {
            const int64_t column = tile % tiles * tile_width;
            scan_tile(reader, writer, tile / tiles * slice_size_ + column,
                      std::min(tile_width, width_ - column));
          }
        });
  }

  void scan_tile(Reader& reader, Writer& writer, int64_t first, int64_t width) const {
    State<kWidestTile> state;
    std::memset(state.sums, 0, kernels_.state_bytes(width));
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

  // One pass over memory. A task totals its chunk and publishes that, adds up the totals of the
  // chunks before it, and scans its chunk from there. Each worker remembers how far it has added.
  void scan_chunks() const {
    const int64_t chunk_rows = kBlocksPerChunk * block_rows_, chunk_size = chunk_rows * width_;
    const int64_t chunks = ceil_div(rows_, chunk_rows), tasks = slices_ * chunks;
    const int workers = workers_for(context_, 1.0 * slices_ * slice_size_ * cost_);
    const Tally totals(context_, tasks, state_bytes_), carries(context_, workers, state_bytes_);

    context_.parallel_for(tasks, workers, [&](int64_t task, int worker) {
      const int64_t chunk = task % chunks, slice_start = task / chunks * slice_size_;
      const int64_t first_task = task - chunk;
      Reader reader(source_);
      if (chunk + 1 < chunks) {
        total_chunk(reader, slice_start + chunk * chunk_size, totals.sums(task));
        totals.mark(task).store(1, std::memory_order_release);
      }

      State<kBlock> state;
      std::byte* carry = carries.sums(worker);
      int64_t added = carries.mark(worker).load(std::memory_order_relaxed);
      if (added <= first_task) std::memset(carry, 0, state_bytes_);
      for (added = std::max(added, first_task); added < task; ++added) {
        const bool published = totals.await(added);
        if (!published)
          total_chunk(reader, slice_start + (added - first_task) * chunk_size, state.sums);
        kernels_.add_totals(published ? totals.sums(added) : state.sums, state_bytes_, carry);
      }
      carries.mark(worker).store(added, std::memory_order_relaxed);

      const int64_t first = slice_start + chunk * chunk_size;
      Writer writer(out_ + first * item_size_, stream_);
      std::memcpy(state.sums, carry, state_bytes_);
      // Workers take chunks roughly in turn, which tells what this one will read next.
      scan_rows(reader, writer, first, std::min(chunk_rows, rows_ - chunk * chunk_rows), state.sums,
                workers * chunk_size);
    });
  }

  void total_chunk(Reader& reader, int64_t first, std::byte* totals) const {
    const int64_t count = block_rows_ * width_;
    std::memset(totals, 0, state_bytes_);
    for (int64_t i = 0; i < kBlocksPerChunk; ++i) {
      const std::byte* in = reader.read(first + i * count, count);
      kernels_.total(in, block_rows_, width_, totals);
    }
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
  const bool stream_;
};

}  // namespace

void scan(const Context& context, const View& src, const View& dst, int axis) {
  Scan(context, src, dst, axis).run();
}

}  // namespace kw::KW_ISA
