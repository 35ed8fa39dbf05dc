#include "kernels/convolution/layer.h"

#include "kernels/kernels.h"

namespace kw::KW_ISA {

Layer::Layer(const Context& context, const Convolution& convolution, const View& src,
             const View& dst, const Expression* then)
    : Convolution(convolution),
      context(context),
      finisher(then, dst),
      images(dst.size(0, dst.rank - 3)),
      out_height(dst.shape[dst.rank - 3]),
      out_width(dst.shape[dst.rank - 2]),
      filters(dst.shape[dst.rank - 1] / groups),
      x_step(src.strides[src.rank - 2] * sizeof(float)),
      src_(src),
      height_(src.shape[src.rank - 3]),
      width_(src.shape[src.rank - 2]),
      y_step_(src.strides[src.rank - 3] * sizeof(float)) {
  const bool is_product = !is_depthwise && is_square(1, 1) && !padding[0] && !padding[1];
  if (is_product && out_height <= height_ && out_width <= width_) return;
  const int64_t bytes = src.shape[src.rank - 1] * sizeof(float);
  zeros_.emplace(context.memory(), bytes, Use::kBrief);
  std::memset(zeros_->data(), 0, bytes);
}

bool Layer::is_square(int64_t size, int64_t step) const {
  return kernel[0] == size && kernel[1] == size && stride[0] == step && stride[1] == step &&
         dilation[0] == 1 && dilation[1] == 1;
}

void Layer::taps_of(const std::byte* image, int64_t y, int64_t x, int64_t count, int64_t tap_step,
                    const std::byte** found) const {
  for (int64_t i = 0; i < kernel[0]; ++i) {
    for (int64_t j = 0; j < kernel[1]; ++j, found += tap_step) {
      pixels(image, y + i * dilation[0], x + j * dilation[1], stride[1], count, found);
    }
  }
}

void convolve(const Context& context, const Convolution& convolution, const View& src,
              const View& dst, const Expression* then) {
  const Layer layer(context, convolution, src, dst, then);
  if (layer.is_depthwise) return convolve_depthwise(layer);
  if (suits_winograd(layer)) return convolve_by_winograd(layer);
  convolve_directly(layer, 0, layer.result().rows);
}

}  // namespace kw::KW_ISA
