// Products of mixed dtypes, bfloat16 pairs, convolutions and attention, against naive loops.
#include <cmath>
#include <vector>

#include "check/check.h"

namespace kw::check {
namespace {

using enum DType;

const Cancel kNever;

DType any_dtype() { return static_cast<DType>(random_below(kDTypeCount)); }
DType any_float() { return static_cast<DType>(int(kFloat16) + random_below(4)); }
int64_t any_size(int64_t most) { return 1 + random_below(random_below(2) ? 5 : most); }

std::vector<double> values_of(const Tensor& tensor) {
  std::vector<double> values(tensor.size());
  for (size_t i = 0; i < values.size(); ++i) values[i] = tensor.get(i);
  return values;
}

void check_product(Engine& engine, int64_t m, int64_t k, int64_t n, DType left, DType right,
                   DType result) {
  const Tensor a = Tensor::random(left, {2, m, k}, 3), b = Tensor::random(right, {2, k, n}, 3);
  const Tensor dst(result, {2, m, n});
  engine.gemm(a, b, dst, kNever);
  const std::vector<double> x = values_of(a), y = values_of(b);
  for (int64_t i = 0; i < dst.size(); ++i) {
    double sum = 0;
    for (int64_t p = 0; p < k; ++p) sum += x[i / n * k + p] * y[(i / n / m * k + p) * n + i % n];
    expect(dst.get(i) == dst.stored(sum));
  }
}

// A weight that every product shares, and then `relu(product + bias)`.
void check_layer(Engine& engine, int64_t batch, int64_t m, int64_t k, int64_t n) {
  const Tensor a = Tensor::random(kFloat32, {batch, m, k}, 3);
  const Tensor weight = Tensor::random(kFloat32, {1, k, n}, 3);
  const Tensor bias = Tensor::random(kFloat32, {1, 1, n}, 9);
  const Tensor finished(kFloat32, {batch, m, n});
  View b = weight, sources[] = {finished, bias};
  b.shape[0] = sources[1].shape[0] = batch, sources[1].shape[1] = m;
  b.strides[0] = sources[1].strides[0] = sources[1].strides[1] = 0;
  const Node nodes[] = {{Op::kAdd, kFloat32, {0, 1, -1}}, {Op::kRelu, kFloat32, {2, -1, -1}}};
  engine.gemm_then(a, b, {sources, nodes}, kNever);
  const std::vector<double> x = values_of(a), y = values_of(weight);
  for (int64_t i = 0; i < finished.size(); ++i) {
    double sum = 0;
    for (int64_t p = 0; p < k; ++p) sum += x[i / n * k + p] * y[p * n + i % n];
    expect(finished.get(i) == std::max(sum + bias.get(i % n), 0.0));
  }
}

// With whole numbers, and 127 in each group of `a`, nothing is rounded.
void check_quantized(Engine& engine, int64_t m, int64_t k, int64_t n, int bits) {
  const int64_t panels = (n + 15) / 16, groups = (k + 31) / 32;
  const Tensor a = Tensor::random(kFloat32, {m, k}, 127, Layout::kDense), dst(kFloat32, {m, n});
  const Tensor codes(kUInt8, {panels, groups, bits, 16, 4});
  const Tensor scales = Tensor::random(kBFloat16, {panels, groups, 16}, 2, Layout::kDense);
  for (int64_t i = 0; i < a.size(); ++i) a.set(i, i % k % 32 ? 2 * a.get(i) - 127 : -127);
  for (int64_t i = 0; i < codes.size(); ++i) codes.set(i, random_below(256));
  engine.quantized_gemm(a, codes, scales, dst, nullptr, kNever);
  const std::vector<double> x = values_of(a), bytes = values_of(codes), s = values_of(scales);
  for (int64_t i = 0; i < dst.size(); ++i) {
    double sum = 0;
    for (int64_t p = 0, panel = i % n / 16, lane = i % n % 16; p < k; ++p) {
      const int byte = bytes[((panel * groups * bits + p * bits / 32) * 16 + lane) * 4 + p % 4];
      const int code = bits == 8 ? byte - 128 : (byte >> (p & 4) & 15) - 8;
      sum += x[i / n * k + p] * code * s[(panel * groups + p / 32) * 16 + lane];
    }
    expect(dst.get(i) == sum);
  }
}

// With a bias and a negation. The weight is made in its packed form.
void check_convolution(Engine& engine, int64_t size, int64_t kernel, int64_t channels,
                       int64_t filters, bool is_depthwise, int64_t stride) {
  const int64_t padding = random_below(2), places = (size + 2 * padding - kernel) / stride + 1;
  const int64_t inputs = is_depthwise ? filters : channels, depth = is_depthwise ? 1 : channels;
  const Tensor src = Tensor::random(kFloat32, {2, size, size, inputs}, 3, Layout::kDense);
  const Tensor weight = Tensor::random(
      kFloat32, {1, (filters + 15) / 16, kernel, kernel, depth, 16}, 3, Layout::kDense);
  const Tensor bias = Tensor::random(kFloat32, {1, 1, 1, filters}, 9, Layout::kDense);
  const Tensor dst(kFloat32, {2, places, places, filters});
  View sources[] = {dst, bias};
  for (int d = 0; d < 3; ++d) sources[1].shape[d] = dst.shape[d], sources[1].strides[d] = 0;
  const Node nodes[] = {{Op::kAdd, kFloat32, {0, 1, -1}}, {Op::kNeg, kFloat32, {2, -1, -1}}};
  const Expression then = {sources, nodes};
  const int64_t sweep[] = {stride, stride, 1, 1, padding, padding};
  engine.convolve(src, weight, dst, sweep, &then, kNever);
  const std::vector<double> x = values_of(src), w = values_of(weight);
  for (int64_t i = 0; i < dst.size(); ++i) {
    const int64_t filter = i % filters, pixel = i / filters, taps = kernel * kernel;
    double sum = bias.get(filter);
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t row = pixel / places % places * stride + tap / kernel - padding;
      const int64_t column = pixel % places * stride + tap % kernel - padding;
      if (std::min(row, column) < 0 || std::max(row, column) >= size) continue;
      const int64_t first = ((pixel / places / places * size + row) * size + column) * inputs;
      for (int64_t c = 0; c < depth; ++c) {
        sum += x[first + (is_depthwise ? filter : c)] *
               w[((filter / 16 * taps + tap) * depth + c) * 16 + filter % 16];
      }
    }
    expect(dst.get(i) == -sum);
  }
}

void check_attention(Engine& engine, int64_t queries, int64_t keys, int64_t width,
                     int64_t value_width) {
  const DType dtype = any_float(), mask_dtype = random_below(2) ? kBool : any_float();
  const Tensor q = Tensor::random(dtype, {2, queries, width}, 2);
  const Tensor k = Tensor::random(dtype, {2, keys, width}, 2);
  const Tensor v = Tensor::random(dtype, {2, keys, value_width}, 9);
  const Tensor mask = Tensor::random(mask_dtype, {2, queries, keys}, 2);
  const Tensor scale(dtype == kFloat64 ? kFloat64 : kFloat32, {2});
  const Tensor dst(dtype, {2, queries, value_width});
  const bool causal = queries > 1 && random_below(2);
  for (const int head : {0, 1}) scale.set(head, 0.125 * (head + 1));
  engine.attention(q, k, v, mask, scale, dst, causal, kNever);

  const std::vector<double> x = values_of(q), y = values_of(k), z = values_of(v);
  const double tolerance = dtype == kFloat64 ? 1e-11 : dtype == kFloat32 ? 1e-4 : 0x1p-4;
  for (int64_t row = 0; row < 2 * queries; ++row) {
    const int64_t head = row / queries;
    std::vector<double> sums(value_width);
    double total = 0;
    for (int64_t j = 0; j < keys && (!causal || j <= row % queries); ++j) {
      const int64_t key = head * keys + j;
      const double bias = mask.get(row * keys + j);
      double score = 0;
      for (int64_t p = 0; p < width; ++p) score += x[row * width + p] * y[key * width + p];
      const double weight =
          std::exp(score * scale.get(head)) * (mask_dtype == kBool ? bias : std::exp(bias));
      total += weight;
      for (int64_t p = 0; p < value_width; ++p) sums[p] += weight * z[key * value_width + p];
    }
    for (int64_t p = 0; p < value_width; ++p) {
      const double expected = total == 0 ? 0 : sums[p] / total;
      expect(std::abs(dst.get(row * value_width + p) - expected) <= tolerance);
    }
  }
}

void check_products(Engine& engine) {
  for (int i = 0; i < 60; ++i) {
    const int64_t m = any_size(30), k = any_size(70), n = any_size(90);
    check_product(engine, m, k, n, any_dtype(), any_dtype(), i % 3 ? any_float() : kInt32);
    check_product(engine, m, k, n, kBFloat16, kBFloat16, i % 2 ? kBFloat16 : kFloat32);
    check_layer(engine, any_size(4), m, k, n);
    check_attention(engine, any_size(70), any_size(150) - 1, any_size(20) - 1, any_size(20));
  }
  for (const DType table : {kInt8, kUInt8, kFloat16, kFloat64}) {
    check_product(engine, 2, 70, 2100, kFloat32, table, kFloat32);
    check_product(engine, 45, 2100, 1, table, kFloat32, kFloat32);
  }
  check_layer(engine, 1, 200, 401, 70);
  check_layer(engine, 1, 20, 400, 630);
  check_product(engine, 50, 401, 70, kBFloat16, kBFloat16, kFloat32);
  check_product(engine, 19, 770, 33, kBFloat16, kFloat32, kBFloat16);
  for (const int bits : {8, 4}) {
    for (int i = 0; i < 12; ++i)
      check_quantized(engine, any_size(15), any_size(200), any_size(70), bits);
    check_quantized(engine, 41, 530, 300, bits);
  }
  for (int i = 0; i < 16; ++i) {
    check_convolution(engine, 2 + any_size(9), any_size(3) % 3 + 1, any_size(20), any_size(70),
                      i % 3 == 0, 1 + i % 2);
  }
  check_convolution(engine, 13, 3, 67, 37, false, 1);
  check_convolution(engine, 3, 2, 530, 70, false, 1);
  for (int i = 0; i < 3; ++i) {
    check_attention(engine, 200, 270, 9, 5);
    check_attention(engine, 1, 3000, 33, 20);
  }
}

const KernelCheck registered(check_products);

}  // namespace
}  // namespace kw::check
