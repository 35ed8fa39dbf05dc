// A convolution as a product of pixels and packed filters. Windows are never copied: a table says
// where each tap's channels lie.
//
// The order of a sum follows from the weight's shape alone. So a result depends neither on the
// other pixels nor on the threads.
#include <optional>
#include <utility>

#include "kernels/convolution/layer.h"

namespace kw::KW_ISA {
namespace {

constexpr int64_t kItem = sizeof(float);
// A smaller weight needs no fetching after its first task.
constexpr int64_t kCachedWeightBytes = 128 << 10;
// A block of the weight stays in the second-level cache, and so does the next.
constexpr int64_t kBlockDepth = 512;
// So do a task's pixels, and its results until their epilogue.
constexpr int64_t kTaskInputBytes = 256 << 10, kTaskOutputBytes = 256 << 10;
// With fewer rows a task waits for the weight to arrive.
constexpr int64_t kFewestRows = 48, kMostRows = 1024;
constexpr int64_t kMostTableEntries = 8 << 10, kMostTaskWeights = 1 << 20;
// A table of this many entries lies on the stack, since scratch would cost a small product dearly.
constexpr int64_t kShortTable = 64;
constexpr int64_t kTasksPerWorker = 4;
// In multiply-adds: of a vector of the weight that has to be read, and of one that is stored.
constexpr double kReadingCost = 8, kWarmReadingCost = 1, kWritingCost = 8;

// Tap after tap, where each of these pixels finds its input.
void fill_table(const Layer& layer, int64_t first, int64_t count, const std::byte** table) {
  for (int64_t done = 0; done < count;) {
    const int64_t line = (first + done) / layer.out_width, x = (first + done) % layer.out_width;
    const int64_t y = line % layer.out_height, run = std::min(layer.out_width - x, count - done);
    layer.taps_of(layer.image(line / layer.out_height), layer.start(0, y), layer.start(1, x), run,
                  count, table + done);
    done += run;
  }
}

// `whole` has all the taps and channels. A block has several taps, or some channels of one.
void multiply_in_blocks(const Layer& layer, const Block& whole) {
  const int64_t channels = even_piece(whole.channels, kBlockDepth, 1);
  const int64_t taps = even_piece(whole.taps, kBlockDepth / channels, 1);
  Block block = whole;
  for (int64_t tap = 0; tap < whole.taps; tap += taps) {
    for (int64_t channel = 0; channel < whole.channels; channel += channels) {
      if (block.adds) layer.context.throw_if_stopped();
      block.inputs = whole.inputs + tap * whole.tap_step;
      block.taps = std::min(taps, whole.taps - tap);
      block.first_channel = whole.first_channel + channel;
      block.channels = std::min(channels, whole.channels - channel);
      const std::byte* end = block.weight + block.taps * block.channels * kPanelStep;
      const bool is_last = end == whole.weight + whole.panel_bytes;
      block.finish = is_last ? whole.finish : Finish{};
      block.next_weight = is_last || !whole.next_weight ? whole.next_weight : end;
      multiply(block);
      block.weight = end, block.adds = true;
    }
  }
}

// The filters, cut into tiles of nearly equal width. A tile lies in one group.
struct Tiles {
  explicit Tiles(const Layer& layer)
      : layer(layer),
        width(
            even_piece(layer.filters, kTileColumns, std::min<int64_t>(layer.kPanel, kTileColumns))),
        in_group(ceil_div(layer.filters, width)),
        count(layer.groups * in_group) {}

  int64_t group(int64_t tile) const { return tile / in_group; }
  int64_t column(int64_t tile) const {
    return group(tile) * layer.filters + tile % in_group * width;
  }
  const std::byte* weight(int64_t tile) const {
    return layer.filter(group(tile), tile % in_group * width);
  }

  const Layer& layer;
  const int64_t width, in_group, count;
};

// How many of this thread's products in a row have had this weight before, as in a recurrence.
int64_t repeats_of(const std::byte* weight) {
  thread_local const std::byte* last = nullptr;
  thread_local int64_t repeats = 0;
  return repeats = std::exchange(last, weight) == weight ? repeats + 1 : 0;
}

// A task is one band of pixels times one part of the tiles.
struct Tasks {
  Tasks(const Layer& layer, const Tiles& tiles, int64_t pixels, int workers, bool is_warm) {
    const int64_t cached =
        std::clamp(kTaskInputBytes / (layer.channels * kItem), kFewestRows, kMostRows);
    const int64_t tabled = std::max<int64_t>(kMostTableEntries / layer.taps(), kMostStripRows);
    bands = ceil_div(pixels, std::min(cached, tabled));
    // With enough rows each thread keeps to its own, as it does in the steps before and after.
    if (pixels >= workers * kFewestRows) bands = round_up(bands, workers);
    rows = ceil_div(pixels, bands);
    const int64_t columns = std::min(kTaskOutputBytes / (rows * kItem),
                                     kMostTaskWeights / (layer.taps() * layer.channels));
    const int64_t needed = ceil_div(tiles.count, std::max<int64_t>(columns / tiles.width, 1));
    // A thread that took over part of a warm weight would find it in another's cache.
    const int64_t each = workers == 1 || is_warm ? 1 : kTasksPerWorker;
    const int64_t wanted = ceil_div(each * workers, bands);
    parts = std::min(std::max(needed, wanted), tiles.count);
  }

  int64_t bands, parts;
  int64_t rows;  // Of a band, at most.
};

}  // namespace

void convolve_directly(const Layer& layer, int64_t first, int64_t count) {
  const Matrix out = layer.result().row_range(first, count);
  const int64_t depth = layer.taps() * layer.channels;
  const int64_t weight_bytes = depth * out.columns * kItem;
  // A weight that was just used is read from alternate ends, where the nearest cache still has it.
  const int64_t repeats = repeats_of(layer.weight);
  const bool is_warm =
      repeats && count < kFewestRows && !layer.context.worth_streaming(weight_bytes);
  const bool is_backwards = is_warm && repeats % 2;
  const double reading = is_warm ? kWarmReadingCost : kReadingCost;
  const double per_vector = depth * (count + reading) + count * kWritingCost;
  const int workers = workers_for(layer, per_vector * out.columns / kLanes<float>);
  const Tiles tiles(layer);
  const Tasks tasks(layer, tiles, count, workers, is_warm);
  std::optional<WorkerScratch> tables;
  if (const int64_t entries = tasks.rows * layer.taps(); entries > kShortTable) {
    tables.emplace(layer.context, workers, entries * sizeof(void*));
  }
  const bool fetches = !is_warm && weight_bytes > kCachedWeightBytes;

  layer.context.parallel_for(tasks.bands * tasks.parts, workers, [&](int64_t task, int worker) {
    const int64_t band = task / tasks.parts, part = task % tasks.parts;
    const int64_t top = band * count / tasks.bands;
    const int64_t begin = part * tiles.count / tasks.parts,
                  end = (part + 1) * tiles.count / tasks.parts;
    const Matrix pixels = out.row_range(top, (band + 1) * count / tasks.bands - top);
    const auto columns_of = [&](int64_t from, int64_t to) {
      return pixels.column_range(tiles.column(from), tiles.column(to) - tiles.column(from));
    };
    const std::byte* short_table[kShortTable];
    const std::byte** table = tables ? tables->as<const std::byte*>(worker) : short_table;
    fill_table(layer, first + top, pixels.rows, table);
    for (int64_t done = 0; done < end - begin; ++done) {
      const int64_t tile = is_backwards ? end - 1 - done : begin + done;
      multiply_in_blocks(
          layer, {.inputs = table,
                  .tap_step = pixels.rows,
                  .taps = layer.taps(),
                  .first_channel = tiles.group(tile) * layer.channels,
                  .channels = layer.channels,
                  .weight = tiles.weight(tile),
                  .panel_bytes = layer.panel_bytes(),
                  .out = columns_of(tile, tile + 1),
                  .finish = layer.finisher.in_registers().from_column(tiles.column(tile)),
                  .next_weight = fetches ? tiles.weight((tile + 1) % tiles.count) : nullptr});
    }
    layer.finisher.complete(columns_of(begin, end));
  });
}

}  // namespace kw::KW_ISA
