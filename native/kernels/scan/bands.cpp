#include "kernels/scan/bands.h"

#include <algorithm>

namespace kw::KW_ISA {
namespace {

// Between looks at the stop flag.
constexpr int64_t kRowsAtOnce = 64;

struct Columns {
  int64_t first, count;
};

// Bands are numbered through all the slices.
struct Bands {
  const Context& context;
  const BlockKernels& kernels;
  const WideSlices& slices;
  const int64_t per_slice;
  const Tally starts{context, slices.count * per_slice, kernels.state_bytes(slices.width)};

  int64_t fewest_tiles() const { return ceil_div(slices.width, kWidestTile / 2); }
  int64_t most_tiles() const { return slices.width / kCacheLine; }

  // Tiles start at whole vectors and hold at least one, so their states join into the row's.
  Columns tile(int64_t index, int64_t tiles) const {
    const auto edge = [&](int64_t i) { return most_tiles() * i / tiles * kCacheLine; };
    return {edge(index), (index + 1 == tiles ? slices.width : edge(index + 1)) - edge(index)};
  }

  std::byte* start_of(int64_t band, Columns columns) const {
    return starts.sums(band) + kernels.state_bytes(columns.first);
  }

  // Writes the sums too, unless `out` is null.
  void add(int64_t band, Columns columns, std::byte* out, std::byte* state) const {
    const auto edge = [&](int64_t i) { return slices.rows * i / per_slice; };
    const int64_t end = edge(band % per_slice + 1), step = slices.width * slices.item_size;
    for (int64_t row = edge(band % per_slice); row < end; row += kRowsAtOnce) {
      context.throw_if_stopped();
      const int64_t at =
          (band / per_slice * slices.rows + row) * step + columns.first * slices.item_size;
      kernels.add_rows(slices.in + at, out ? out + at : nullptr, std::min(kRowsAtOnce, end - row),
                       columns.count, step, state);
    }
  }

  // The first pass only reads, and notes the sums at which each band starts.
  void find_starts(int64_t slice, Columns columns) const {
    const int64_t bytes = kernels.state_bytes(columns.count);
    State<kWidestTile> state;
    kernels.clear(state.sums, bytes);
    for (int64_t band = slice * per_slice;; ++band) {
      std::memcpy(start_of(band, columns), state.sums, bytes);
      if ((band + 1) % per_slice == 0) return;
      add(band, columns, nullptr, state.sums);
    }
  }

  void scan(int64_t band) const {
    for (int64_t index = 0; index < fewest_tiles(); ++index) {
      const Columns columns = tile(index, fewest_tiles());
      State<kWidestTile> state;
      std::memcpy(state.sums, start_of(band, columns), kernels.state_bytes(columns.count));
      add(band, columns, slices.out, state.sums);
    }
  }
};

}  // namespace

void scan_row_bands(const Context& context, const BlockKernels& kernels, const WideSlices& slices,
                    int64_t per_slice, int workers) {
  const Bands bands{context, kernels, slices, per_slice};
  const int64_t tiles = std::clamp(per_slice, bands.fewest_tiles(), bands.most_tiles());
  context.parallel_for(slices.count * tiles, workers, [&](int64_t task, int) {
    bands.find_starts(task / tiles, bands.tile(task % tiles, tiles));
  });
  context.parallel_for(slices.count * per_slice, workers,
                       [&](int64_t band, int) { bands.scan(band); });
}

}  // namespace kw::KW_ISA
