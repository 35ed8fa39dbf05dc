// 3 × 3 convolutions by Winograd's F(2 × 2, 3 × 3), as Lavin and Gray (2016) apply it: a patch of
// 2 × 2 outputs takes 16 products for each channel, where the direct way takes 36.
//
// Larger patches would save more, but would let an output's error depend on inputs outside its
// window. Filters are transformed a block at a time in each call, so the weight is held only once.
#include <atomic>
#include <memory>

#include "kernels/convolution/layer.h"
#include "kernels/memory.h"

namespace kw::KW_ISA {
namespace {

using V = Vec<float>;
constexpr int64_t kWidth = kLanes<float>, kPlaces = 16;
// Below these, the transforms cost what the products save.
constexpr int64_t kFewestChannels = 32, kFewestPixels = 36;

// A task's patches, filters and sums all stay in the second-level cache.
constexpr int64_t kPatches = 54, kFilters = 64, kChannels = kVectorBytes == 64 ? 64 : 32;
// Each task transforms its filters, so it needs enough patches to repay that.
constexpr int64_t kFewestPatches = 12;

// The odd line spreads the places over the cache's sets.
template <int64_t kFloats>
struct alignas(kCacheLine) Place {
  float values[kFloats + kCacheLine / sizeof(float)];

  std::byte* at(int64_t i) { return reinterpret_cast<std::byte*>(values + i); }
};

struct Scratch {
  Place<kPatches * kChannels> inputs[kPlaces];
  Place<kChannels * kFilters> filters[kPlaces];  // In panels, as a packed weight is.
  Place<kPatches * kFilters> sums[kPlaces];
  const std::byte* pixels[kPatches][kPlaces];
};

struct Patch {
  int64_t image, y, x;
};

class Task {
 public:
  Task(const Layer& layer, Scratch& scratch, int64_t first, int64_t count, int64_t column)
      : layer_(layer),
        scratch_(scratch),
        count_(count),
        column_(column),
        columns_(std::min(kFilters, layer.filters - column)) {
    const int64_t down = ceil_div(layer.out_height, 2), across = ceil_div(layer.out_width, 2);
    for (int64_t p = 0; p < count; ++p) {
      const int64_t line = (first + p) / across;
      patches_[p] = {line / down, line % down * 2, (first + p) % across * 2};
      const std::byte* image = layer.image(patches_[p].image);
      const int64_t y = layer.start(0, patches_[p].y), x = layer.start(1, patches_[p].x);
      for (int i = 0; i < 4; ++i) layer.pixels(image, y + i, x, 1, 4, scratch.pixels[p] + 4 * i);
    }
  }

  // Marks the images that have a result which isn't finite.
  void run(std::atomic<bool>* doubtful) {
    for (int64_t channel = 0; channel < layer_.channels; channel += kChannels) {
      layer_.context.throw_if_stopped();
      const int64_t channels = std::min(kChannels, layer_.channels - channel);
      transform_inputs(channel, channels);
      transform_filters(channel, channels);
      multiply_places(channel, channels);
    }
    for (int64_t p = 0; p < count_; ++p) {
      if (!write(p)) doubtful[patches_[p].image] = true;
    }
    complete();
  }

 private:
  KW_INLINE static void transform_input(V (&d)[kPlaces], int first, int step) {
    V &a = d[first], &b = d[first + step], &c = d[first + 2 * step], &e = d[first + 3 * step];
    const V sum = b + c, difference = c - b;
    a -= c, e = b - e, b = sum, c = difference;
  }

  void transform_inputs(int64_t first, int64_t channels) {
    for (int64_t p = 0; p < count_; ++p) {
      const auto transform = [&](int64_t c, int64_t lanes) __attribute__((always_inline)) {
        V d[kPlaces];
#pragma GCC unroll 16
        for (int i = 0; i < kPlaces; ++i) {
          d[i] = load_lanes<V, float>(scratch_.pixels[p][i] + (first + c) * sizeof(float), lanes);
        }
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) transform_input(d, i, 4);
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) transform_input(d, 4 * i, 1);
#pragma GCC unroll 16
        for (int i = 0; i < kPlaces; ++i) store(scratch_.inputs[i].at(p * kChannels + c), d[i]);
      };
      int64_t c = 0;
      for (; c + kWidth <= channels; c += kWidth) transform(c, kWidth);
      if (c < channels) transform(c, channels - c);
    }
  }

  // From three values, in the first, second and fourth places, to four.
  KW_INLINE static void transform_filter(V (&g)[kPlaces], int first, int step) {
    const V ends = (g[first] + g[first + 3 * step]) * 0.5f, middle = g[first + step] * 0.5f;
    g[first + step] = ends + middle, g[first + 2 * step] = ends - middle;
  }

  void transform_filters(int64_t first, int64_t channels) {
    const int64_t tap_bytes = layer_.channels * kPanelStep;
    for (int64_t j = 0; j < columns_; j += kWidth) {
      const std::byte* from = layer_.filter(0, column_ + j) + first * kPanelStep;
      const int64_t to = panel_offset(j);
      for (int64_t c = 0; c < channels; ++c, from += kPanelStep) {
        constexpr int kPlaceOf[] = {0, 1, 3};
        V g[kPlaces];
#pragma GCC unroll 9
        for (int tap = 0; tap < 9; ++tap) {
          g[kPlaceOf[tap / 3] * 4 + kPlaceOf[tap % 3]] = load<V>(from + tap * tap_bytes);
        }
#pragma GCC unroll 3
        for (const int i : kPlaceOf) transform_filter(g, i, 4);
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) transform_filter(g, 4 * i, 1);
#pragma GCC unroll 16
        for (int i = 0; i < kPlaces; ++i) {
          store(scratch_.filters[i].at(to + c * Convolution::kPanel), g[i]);
        }
      }
    }
  }

  static int64_t panel_offset(int64_t column) {
    return column / Convolution::kPanel * Convolution::kPanel * kChannels +
           column % Convolution::kPanel;
  }

  void multiply_places(int64_t first, int64_t channels) {
    const std::byte* rows[kPatches];
    const int64_t columns = round_up(columns_, kWidth);
    for (int i = 0; i < kPlaces; ++i) {
      for (int64_t p = 0; p < count_; ++p) rows[p] = scratch_.inputs[i].at(p * kChannels);
      const Matrix sums = {scratch_.sums[i].at(0), count_, columns, kFilters * sizeof(float),
                           sizeof(float)};
      for (int64_t j = 0; j < columns; j += kTileColumns) {
        // Each of the first nine places fetches a tap of the next block.
        const bool is_last = first + channels == layer_.channels;
        const int64_t next = column_ + j + (is_last ? kFilters : 0);
        const int64_t depth = i * layer_.channels + (is_last ? 0 : first + channels);
        const bool fetches = i < 9 && next < layer_.filters;
        multiply({.inputs = rows,
                  .tap_step = 0,
                  .taps = 1,
                  .first_channel = 0,
                  .channels = channels,
                  .weight = scratch_.filters[i].at(panel_offset(j)),
                  .panel_bytes = kChannels * kPanelStep,
                  .out = sums.column_range(j, kTileColumns),
                  .adds = first > 0,
                  .next_weight = fetches ? layer_.filter(0, next) + depth * kPanelStep : nullptr,
                  .next_panel_bytes = layer_.panel_bytes()});
      }
    }
  }

  int64_t pixel_number(const Patch& patch) const {
    return layer_.pixel_number(patch.image, patch.y, patch.x);
  }

  // Whether the patch's sums are all finite.
  bool write(int64_t p) {
    const Patch& patch = patches_[p];
    const Matrix out = layer_.result();
    const Finish finish = layer_.finisher.in_registers().from_column(column_);
    const int height = std::min<int64_t>(2, layer_.out_height - patch.y);
    const int width = std::min<int64_t>(2, layer_.out_width - patch.x);
    std::byte* const corner = out.at(pixel_number(patch), column_);
    V zero_or_nan = {};
    for (int64_t j = 0; j < columns_; j += kWidth) {
      const auto sum = [&](int i) { return load<V>(scratch_.sums[i].at(p * kFilters + j)); };
      V m[2][4];
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        m[0][i] = sum(i) + sum(4 + i) + sum(8 + i);
        m[1][i] = sum(4 + i) - sum(8 + i) - sum(12 + i);
      }
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        const int y = i / 2, x = i % 2;
        if (y >= height || x >= width) continue;
        const V value = x == 0 ? m[y][0] + m[y][1] + m[y][2] : m[y][1] - m[y][2] - m[y][3];
        zero_or_nan += value - value;
        std::byte* to = corner + (y * layer_.out_width + x) * out.row_step + j * sizeof(float);
        finish.from_column(j).store(value, to, std::min(kWidth, columns_ - j));
      }
    }
    return lane_mask(zero_or_nan != 0) == 0;
  }

  // Patches that lie side by side make two runs of pixels.
  void complete() const {
    for (int64_t p = 0, run; p < count_; p += run) {
      const Patch& patch = patches_[p];
      run = std::min(ceil_div(layer_.out_width - patch.x, 2), count_ - p);
      const int64_t pixels = std::min(2 * run, layer_.out_width - patch.x);
      for (int64_t y = 0; y < 2 && patch.y + y < layer_.out_height; ++y) {
        const int64_t first = pixel_number(patch) + y * layer_.out_width;
        layer_.finisher.complete(
            layer_.result().row_range(first, pixels).column_range(column_, columns_));
      }
    }
  }

  const Layer& layer_;
  Scratch& scratch_;
  const int64_t count_, column_, columns_;
  Patch patches_[kPatches];
};

}  // namespace

bool suits_winograd(const Layer& layer) {
  return layer.is_square(3, 1) && layer.groups == 1 &&
         std::min(layer.channels, layer.filters) >= kFewestChannels &&
         std::min(layer.out_height, layer.out_width) > 3 &&
         layer.out_height * layer.out_width >= kFewestPixels;
}

void convolve_by_winograd(const Layer& layer) {
  const int64_t patches =
      layer.images * ceil_div(layer.out_height, 2) * ceil_div(layer.out_width, 2);
  const int64_t across = ceil_div(layer.filters, kFilters);
  const int wanted = std::min<int64_t>(
      workers_for(layer, 1.0 * patches * kPlaces * layer.channels * layer.filters / kWidth),
      across * ceil_div(patches, kFewestPatches));
  const auto doubtful = std::make_unique<std::atomic<bool>[]>(layer.images);
  run_or_alone(wanted, [&](int workers) {
    int64_t down = ceil_div(patches, kPatches);
    if (down > 1 || across < workers) {
      down = std::min(round_up(down, workers), ceil_div(patches, kFewestPatches));
    }
    const WorkerScratch scratch(layer.context, workers, sizeof(Scratch));
    layer.context.parallel_for(down * across, workers, [&](int64_t task, int worker) {
      const int64_t band = task / across, first = band * patches / down;
      Task(layer, *scratch.as<Scratch>(worker), first, (band + 1) * patches / down - first,
           task % across * kFilters)
          .run(doubtful.get());
    });
  });
  // The transforms turn an infinity into NaN, and may overflow where the true sum doesn't.
  const int64_t pixels = layer.out_height * layer.out_width;
  for (int64_t image = 0; image < layer.images; ++image) {
    if (doubtful[image]) convolve_directly(layer, image * pixels, pixels);
  }
}

}  // namespace kw::KW_ISA
