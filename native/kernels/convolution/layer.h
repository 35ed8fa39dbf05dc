// What the two ways to convolve share: the geometry of one call, and its output.
#pragma once

#include "kernels/convolution/tile.h"

namespace kw::KW_ISA {

// Pixels are numbered through all the images.
class Layer : public Convolution {
 public:
  Layer(const Context& context, const Convolution& convolution, const View& src, const View& dst,
        const Expression* then);

  int64_t taps() const { return kernel[0] * kernel[1]; }
  int64_t panel_bytes() const { return taps() * channels * kPanelStep; }
  const Matrix& result() const { return finisher.result(); }

  const std::byte* image(int64_t number) const { return src_.at(number, src_.rank - 3); }

  // The channels of one of an image's pixels, or zeros if there is none at that place.
  const std::byte* pixel(const std::byte* image, int64_t y, int64_t x) const {
    const bool is_inside = 0 <= y && y < height_ && 0 <= x && x < width_;
    return is_inside ? image + y * y_step_ + x * x_step_ : zeros();
  }

  // `pixel` for `count` places from `x` on, a stride apart.
  void pixels(const std::byte* image, int64_t y, int64_t x, int64_t count,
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

 private:
  const std::byte* zeros() const { return zeros_->data(); }

  const View& src_;
  const int64_t height_, width_, y_step_, x_step_;
  std::optional<Buffer> zeros_;
};

// For pixels `first` to `first + count - 1` of the output.
void convolve_directly(const Layer& layer, int64_t first, int64_t count);

bool suits_winograd(const Layer& layer);
void convolve_by_winograd(const Layer& layer);

// Work is estimated in vector multiply-adds.
inline int workers_for(const Layer& layer, double products) {
  constexpr double kProductsPerWorker = 20e3;  // Fewer don't pay for waking a thread.
  return std::clamp<double>(products / kProductsPerWorker, 1, layer.context.threads());
}

}  // namespace kw::KW_ISA
