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
      src_(src),
      height_(src.shape[src.rank - 3]),
      width_(src.shape[src.rank - 2]),
      y_step_(src.strides[src.rank - 3] * sizeof(float)),
      x_step_(src.strides[src.rank - 2] * sizeof(float)) {
  const auto overhangs = [&](int d, int64_t places, int64_t size) {
    return padding[d] > 0 || (places - 1) * stride[d] + (kernel[d] - 1) * dilation[d] >= size;
  };
  if (overhangs(0, out_height, height_) || overhangs(1, out_width, width_) ||
      suits_winograd(*this)) {
    zeros_.emplace(context.memory(), src.shape[src.rank - 1] * sizeof(float));
    std::memset(zeros_->data(), 0, zeros_->size());
  }
}

void Layer::pixels(const std::byte* image, int64_t y, int64_t x, int64_t count,
                   const std::byte** found) const {
  int64_t begin = 0, end = 0 <= y && y < height_ ? count : 0;
  for (; begin < end && x + begin * stride[1] < 0; ++begin) found[begin] = zeros();
  while (end > begin && x + (end - 1) * stride[1] >= width_) --end;
  for (int64_t i = end; i < count; ++i) found[i] = zeros();
  if (begin == end) return;
  const std::byte* first = pixel(image, y, x + begin * stride[1]);
  const int64_t step = stride[1] * x_step_;
  for (int64_t i = 0; i < end - begin; ++i) found[begin + i] = first + i * step;
}

void convolve(const Context& context, const Convolution& convolution, const View& src,
              const View& dst, const Expression* then) {
  const Layer layer(context, convolution, src, dst, then);
  if (suits_winograd(layer)) return convolve_by_winograd(layer);
  convolve_directly(layer, 0, layer.result().rows);
}

}  // namespace kw::KW_ISA
