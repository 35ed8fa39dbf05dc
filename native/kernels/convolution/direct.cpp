// A convolution as a product of pixels and packed filters. Windows are never copied: a table says
// where each tap's channels lie.
//
// The order of a sum follows from the weight's shape alone. So a result depends neither on the
// other pixels nor on the threads.
#include "kernels/convolution/layer.h"

namespace kw::KW_ISA {
namespace {

// A block of the weight stays in the second-level cache, and so does the next.
constexpr int64_t kBlockDepth = 512;
// So do a task's pixels, and its results until their epilogue.
constexpr int64_t kTaskInputBytes = 256 << 10, kTaskOutputBytes = 256 << 10;
// With fewer rows a task waits for the weight to arrive.
constexpr int64_t kFewestRows = 48, kMostRows = 1024;
constexpr int64_t kMostTableEntries = 8 << 10, kMostTaskWeights = 1 << 20;
constexpr int64_t kTasksPerWorker = 2;
// In multiply-adds: of a vector of the weight that has to be read, and of one that is stored.
constexpr double kReadingCost = 8, kWritingCost = 8;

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

}  // namespace

void convolve_directly(const Layer& layer, int64_t first, int64_t count) {
  const Matrix out = layer.result().row_range(first, count);
  const int64_t depth = layer.taps() * layer.channels;
  // A tile's columns lie in one group.
  const int64_t width = even_piece(layer.filters, kTileColumns,
                                   kTileColumns > layer.kPanel ? layer.kPanel : kTileColumns);
  const int64_t in_group = ceil_div(layer.filters, width), tiles = layer.groups * in_group;
  const int workers =
      workers_for(layer, double(out.columns) / kLanes<float> *
                             (depth * (count + kReadingCost) + count * kWritingCost));

  // With enough rows each thread keeps to its own, as it does in the steps before and after.
  const int64_t fitting = std::min(kTaskInputBytes / (layer.channels * 4), kMostRows);
  const int64_t most_rows =
      std::min(std::max(fitting, kFewestRows),
               std::max<int64_t>(kMostTableEntries / layer.taps(), kMostStripRows));
  int64_t down = ceil_div(count, most_rows);
  if (count >= workers * kFewestRows) down = round_up(down, workers);
  const int64_t wanted = workers == 1 ? 1 : kTasksPerWorker * workers;
  const int64_t rows = ceil_div(count, down);
  const int64_t most_tiles =
      std::min(kTaskOutputBytes / (rows * 4), kMostTaskWeights / depth) / width;
  const int64_t across = std::min(
      tiles, std::max(ceil_div(tiles, std::max<int64_t>(most_tiles, 1)), ceil_div(wanted, down)));
  const WorkerScratch tables(layer.context, workers, rows * layer.taps() * sizeof(void*));
  const auto weight_of = [&](int64_t tile) {
    return layer.filter(tile / in_group, tile % in_group * width);
  };
  const bool fetches = depth * out.columns * 4 > kTaskInputBytes / 2;

  layer.context.parallel_for(down * across, workers, [&](int64_t task, int worker) {
    const int64_t band = task / across, part = task % across;
    const int64_t top = band * count / down;
    const Matrix pixels = out.row_range(top, (band + 1) * count / down - top);
    const std::byte** table = tables.as<const std::byte*>(worker);
    fill_table(layer, first + top, pixels.rows, table);
    int64_t left = -1, right = 0;
    for (int64_t tile = part * tiles / across; tile < (part + 1) * tiles / across; ++tile) {
      const int64_t group = tile / in_group, filter = tile % in_group * width;
      const int64_t column = group * layer.filters + filter;
      const Block block = {
          .inputs = table,
          .tap_step = pixels.rows,
          .taps = layer.taps(),
          .first_channel = group * layer.channels,
          .channels = layer.channels,
          .weight = weight_of(tile),
          .panel_bytes = layer.panel_bytes(),
          .out = pixels.column_range(column, std::min(width, layer.filters - filter)),
          .finish = layer.finisher.in_registers().from_column(column),
          .next_weight = fetches ? weight_of((tile + 1) % tiles) : nullptr};
      multiply_in_blocks(layer, block);
      if (left < 0) left = column;
      right = column + block.out.columns;
    }
    layer.finisher.complete(pixels.column_range(left, right - left));
  });
}

}  // namespace kw::KW_ISA
