// Convolutions in which each channel has a filter of its own. A patch of outputs goes through all
// the channels, a vector at a time, so memory is read nearly in order.
#include "kernels/convolution/layer.h"
#include "kernels/memory.h"

namespace kw::KW_ISA {
namespace {

using V = Vec<float>;
constexpr int kWidth = kLanes<float>;

// A Patch `find`s the pixels that it reads, and `add`s up one vector of their channels.

// A square kernel of a usual size. Neighbours share their inputs, which are loaded once.
template <int kKernel, int kStride>
struct Square {
  static constexpr int kRows = 2, kColumns = 4;
  static constexpr int kDown = (kRows - 1) * kStride + kKernel;
  static constexpr int kAcross = (kColumns - 1) * kStride + kKernel;

  static bool suits(const Layer& layer) {
    return layer.is_square(kKernel, kStride) && layer.out_height > 1;
  }
  static int64_t inputs(const Layer&) { return kDown * kAcross; }

  KW_INLINE static void find(const Layer& layer, const std::byte* image, int64_t y, int64_t x,
                             const std::byte** pixels) {
    for (int i = 0; i < kDown; ++i) layer.pixels(image, y + i, x, 1, kAcross, pixels + i * kAcross);
  }

  KW_INLINE static void add(V (&sums)[kRows][kColumns], const Layer&,
                            const std::byte* const* pixels, const std::byte* weight, int64_t offset,
                            int64_t lanes, int64_t ahead) {
#pragma GCC unroll 8
    for (int i = 0; i < kDown; ++i) {
#pragma GCC unroll 16
      for (int j = 0; j < kAcross; ++j) {
        const std::byte* pixel = pixels[i * kAcross + j] + offset;
        const V values = load_lanes<V, float>(pixel, lanes);
        // Only these are new to the next patch.
        if (i >= kDown - kRows * kStride && j >= kAcross - kColumns * kStride)
          prefetch(pixel, ahead, 1);
#pragma GCC unroll 8
        for (int output = 0; output < kRows * kColumns; ++output) {
          const int r = output / kColumns, c = output % kColumns;
          const int y = i - r * kStride, x = j - c * kStride;
          if (y < 0 || y >= kKernel || x < 0 || x >= kKernel) continue;
          sums[r][c] = fma(values, load<V>(weight + (y * kKernel + x) * kPanelStep), sums[r][c]);
        }
      }
    }
  }
};

// Any kernel.
struct Line {
  static constexpr int kRows = 1, kColumns = 8;

  static bool suits(const Layer&) { return true; }
  static int64_t inputs(const Layer& layer) { return layer.taps() * kColumns; }

  static void find(const Layer& layer, const std::byte* image, int64_t y, int64_t x,
                   const std::byte** pixels) {
    layer.taps_of(image, y, x, kColumns, kColumns, pixels);
  }

  KW_INLINE static void add(V (&sums)[kRows][kColumns], const Layer& layer,
                            const std::byte* const* pixels, const std::byte* weight, int64_t offset,
                            int64_t lanes, int64_t) {
    for (int64_t taps = layer.taps(); taps > 0; --taps, weight += kPanelStep) {
      const V factors = load<V>(weight);
#pragma GCC unroll 8
      for (V& sum : sums[0])
        sum = fma(load_lanes<V, float>(*pixels++ + offset, lanes), factors, sum);
    }
  }
};

// Of `out`'s pixels, which lie side by side, and of those in the `rows - 1` lines below them.
template <class Patch>
KW_INLINE void convolve_patch(const Layer& layer, const std::byte* const* pixels, const Matrix& out,
                              int64_t rows, int64_t ahead) {
  const Finish whole = layer.finisher.in_registers();
  const int64_t line_step = layer.out_width * out.row_step, panel_bytes = layer.panel_bytes();
  const std::byte* const weight = layer.weight;
  const auto convolve = [&](uint64_t channel, int64_t lanes) __attribute__((always_inline)) {
    V sums[Patch::kRows][Patch::kColumns] = {};
    const std::byte* filters =
        weight + channel / layer.kPanel * panel_bytes + channel % layer.kPanel * sizeof(float);
    Patch::add(sums, layer, pixels, filters, channel * sizeof(float), lanes, ahead);
    const Finish finish = whole.from_column(channel);
#pragma GCC unroll 8
    for (int output = 0; output < Patch::kRows * Patch::kColumns; ++output) {
      const int r = output / Patch::kColumns, c = output % Patch::kColumns;
      if (r >= rows || c >= out.rows) continue;
      std::byte* to = out.data + r * line_step + c * out.row_step + channel * sizeof(float);
      prefetch(to, Patch::kColumns * out.row_step, 1);
      finish.store(sums[r][c], to, lanes);
    }
  };
  int64_t channel = 0;
  for (; channel + kWidth <= out.columns; channel += kWidth) convolve(channel, kWidth);
  if (channel < out.columns) convolve(channel, out.columns - channel);
}

template <class Patch>
void convolve_with(const Layer& layer) {
  const int64_t down = ceil_div(layer.out_height, Patch::kRows);
  const int64_t across = ceil_div(layer.out_width, Patch::kColumns);
  const double cost = (4.0 + layer.taps()) * Patch::kRows * Patch::kColumns * layer.filters;
  const Split split(layer.context, layer.images * down * across, cost);
  const WorkerScratch tables(layer.context, split.workers(), Patch::inputs(layer) * sizeof(void*));
  const int64_t ahead = Patch::kColumns * layer.stride[1] * layer.x_step;

  split.run([&](int64_t begin, int64_t end, int worker) {
    const std::byte** pixels = tables.as<const std::byte*>(worker);
    while (begin < end) {
      const int64_t line = begin / across, count = std::min(across - begin % across, end - begin);
      const int64_t y = line % down * Patch::kRows, left = begin % across * Patch::kColumns;
      const int64_t rows = std::min<int64_t>(Patch::kRows, layer.out_height - y);
      const int64_t width = std::min(count * Patch::kColumns, layer.out_width - left);
      const int64_t first = layer.pixel_number(line / down, y, left);
      const std::byte* image = layer.image(line / down);
      const Matrix out = layer.result().row_range(first, width);
      for (int64_t x = 0; x < width; x += Patch::kColumns) {
        Patch::find(layer, image, layer.start(0, y), layer.start(1, left + x), pixels);
        convolve_patch<Patch>(layer, pixels, out.row_range(x, Patch::kColumns), rows, ahead);
      }
      for (int64_t r = 0; r < rows; ++r) {
        layer.finisher.complete(layer.result().row_range(first + r * layer.out_width, width));
      }
      begin += count;
    }
  });
}

template <class Patch, class... Others>
void convolve_with_first(const Layer& layer) {
  if (Patch::suits(layer)) return convolve_with<Patch>(layer);
  if constexpr (sizeof...(Others) > 0) convolve_with_first<Others...>(layer);
}

}  // namespace

void convolve_depthwise(const Layer& layer) {
  convolve_with_first<Square<3, 1>, Square<3, 2>, Square<5, 1>, Square<7, 1>, Line>(layer);
}

}  // namespace kw::KW_ISA
