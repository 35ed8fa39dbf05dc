// What the ways to convolve share: the geometry of one call, and its output.
#pragma once

#include <optional>

#include "kernels/convolution/tile.h"
#include "kernels/split.h"

namespace kw::KW_ISA {

// Pixels are numbered through all the images.
class Layer : public Convolution {
 public:
  Layer(const Context& context, const Convolution& convolution, const View& src, const View& dst,
        const Expression* then);

  bool is_square(int64_t size, int64_t step) const;
  int64_t taps() const { return kernel[0] * kernel[1]; }
  int64_t panel_bytes() const { return taps() * channels * kPanelStep; }
  const Matrix& result() const { return finisher.result(); }

  const std::byte* image(int64_t number) const { return src_.at(number, src_.rank - 3); }

  int64_t pixel_number(int64_t image, int64_t y, int64_t x) const {
    return (image * out_height + y) * out_width + x;
  }

  // Where the window of an output starts in the input, along one dimension.
  int64_t start(int d, int64_t place) const { return place * stride[d] - padding[d]; }

  // Finds the channels of `count` pixels in a line, `step` apart. Outside the image they are zeros.
  KW_INLINE void pixels(const std::byte* image, int64_t y, int64_t x, int64_t step, int64_t count,
                        const std::byte** found) const {
    const int64_t width = 0 <= y && y < height_ ? width_ : 0, bytes = step * x_step;
    // Places outside are worked out too, so the arithmetic must be allowed to wrap.
    uintptr_t address =
        reinterpret_cast<uintptr_t>(image) + uintptr_t(y) * y_step_ + uintptr_t(x) * x_step;
    const std::byte* const zeros = zeros_ ? zeros_->data() : nullptr;
    for (int64_t i = 0; i < count; ++i, x += step, address += bytes) {
      found[i] =
          uint64_t(x) < uint64_t(width) ? reinterpret_cast<const std::byte*>(address) : zeros;
    }
  }

  // The same for each tap of `count` windows, from the one at `y` and `x` on.
  void taps_of(const std::byte* image, int64_t y, int64_t x, int64_t count, int64_t tap_step,
               const std::byte** found) const;

  // The packed weight from one of a group's filters on.
  const std::byte* filter(int64_t group, int64_t number) const {
    const int64_t panel = group * ceil_div(filters, kPanel) + number / kPanel;
    return weight + panel * panel_bytes() + number % kPanel * sizeof(float);
  }

  const Context& context;
  const Finisher finisher;
  const int64_t images, out_height, out_width;
  const int64_t filters;  // Of one group.
  const int64_t x_step;

 private:
  const View& src_;
  const int64_t height_, width_, y_step_;
  std::optional<Buffer> zeros_;  // A plain product reads nothing outside its image.
};

// For pixels `first` to `first + count - 1` of the output.
void convolve_directly(const Layer& layer, int64_t first, int64_t count);

void convolve_depthwise(const Layer& layer);

bool suits_winograd(const Layer& layer);
void convolve_by_winograd(const Layer& layer);

// Work is estimated in vector multiply-adds.
inline int workers_for(const Layer& layer, double products) {
  constexpr double kCostPerProduct = 8;
  return workers_for(layer.context, kCostPerProduct * products);
}

}  // namespace kw::KW_ISA
