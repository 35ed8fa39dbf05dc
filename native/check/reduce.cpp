// `reduce` and `normalize` against naive loops.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "check/check.h"

namespace kw::check {
namespace {

using enum DType;
using enum Reduction;

double naive(Reduction op, const std::vector<double>& line) {
  const double sum = std::reduce(line.begin(), line.end());
  const auto best =
      op == kMax || op == kArgmax ? std::ranges::max_element(line) : std::ranges::min_element(line);
  if (op == kSum) return sum;
  if (op == kMax || op == kMin) return *best;
  if (op == kArgmax || op == kArgmin) return best - line.begin();
  double result = op == kProd;
  for (const double value : line) {
    result = op == kProd ? result * value : result + std::pow(value - sum / line.size(), 2);
  }
  return result;
}

void check_fold(Engine& engine, const Tensor& src, int count, Reduction op) {
  const bool is_position = op == kArgmax || op == kArgmin, is_extreme = op == kMax || op == kMin;
  if (op == kDeviations ? !is_float(src.dtype) : src.dtype == kBool && op <= kProd) return;
  const DType sum_dtype = is_half(src.dtype) ? kFloat32 : src.dtype;
  const Tensor dst(is_position  ? kInt64
                   : is_extreme ? src.dtype
                                : sum_dtype,
                   Shape(src.shape, src.shape + src.rank - count));
  engine.reduce({{static_cast<const View*>(&src), 1}, {}}, dst, op, count, Cancel());
  std::vector<double> line(src.size() / dst.size());
  for (int64_t i = 0, size = dst.size(); i < size; ++i) {
    for (size_t j = 0; j < line.size(); ++j) line[j] = src.get(i * line.size() + j);
    const double expected = dst.stored(naive(op, line));
    expect(std::abs(dst.get(i) - expected) <= (op == kDeviations ? 1e-5 * expected : 0));
  }
}

// Small whole numbers, so that any order of the sum is exact.
void check_squared_distance(Engine& engine, const Shape& shape) {
  const Tensor a = Tensor::random(kFloat32, shape, 10), b = Tensor::random(kFloat32, shape, 10);
  const Tensor dst(kFloat32, Shape(shape.begin(), shape.end() - 1));
  const View sources[] = {a, b};
  const Node nodes[] = {{Op::kSub, kFloat32, {0, 1}}, {Op::kMul, kFloat32, {2, 2}}};
  engine.reduce({sources, nodes}, dst, kSum, 1, Cancel());
  for (int64_t i = 0, size = dst.size(), length = shape.back(); i < size; ++i) {
    double sum = 0;
    for (int64_t j = i * length; j < (i + 1) * length; ++j) sum += std::pow(a.get(j) - b.get(j), 2);
    expect(dst.get(i) == sum);
  }
}

void check_normalize(Engine& engine, const Shape& shape, DType dtype, bool centred) {
  const Tensor src = Tensor::random(dtype, shape, 100), weight = Tensor::random(dtype, shape, 3);
  const Tensor bias(kFloat32, shape), eps(kFloat32, shape), dst(kFloat32, shape);
  eps.set(0, 1);
  engine.normalize(src, weight, bias, eps, dst, 1, centred, Cancel());
  std::vector<double> row(shape.back());
  for (int64_t first = 0, size = dst.size(); first < size; first += row.size()) {
    for (size_t i = 0; i < row.size(); ++i) row[i] = src.get(first + i);
    const double mean = centred ? naive(kSum, row) / row.size() : 0;
    double squares = 0;
    for (const double value : row) squares += (value - mean) * (value - mean);
    for (size_t i = 0; i < row.size(); ++i) {
      const double normal = (row[i] - mean) / std::sqrt(squares / row.size() + 1);
      expect(std::abs(dst.get(first + i) - normal * weight.get(first + i)) < 1e-4);
    }
  }
}

void check_reduce(Engine& engine) {
  constexpr DType kDTypes[] = {kBool, kUInt8, kInt16, kInt64, kFloat16, kFloat32, kFloat64};
  for (int round = 0; round < 140; ++round) {
    const auto op = static_cast<Reduction>(round % 7);
    const DType dtype = kDTypes[random_below(std::size(kDTypes))];
    const Tensor src = Tensor::random(dtype, random_shape(10'000), op == kProd ? 1 : 100);
    check_fold(engine, src, random_below(src.rank + 1), op);
  }
  for (int round = 0; round < 20; ++round) {
    const Shape shape = round > 0 ? random_shape(5000) : Shape{40, 1100};
    check_normalize(engine, shape, round % 3 ? kFloat32 : kFloat16, round % 2);
    check_squared_distance(engine, shape);
  }
  // Columns that are few and long enough for threads to share them, narrow and wide.
  for (const int64_t width : {1, 3, 1100}) {
    Tensor src = Tensor::random(kFloat32, {140'000 / width, width}, 100, Layout::kDense);
    static_cast<View&>(src) = src.with_axis_last(0);
    for (const Reduction op : {kArgmin, kDeviations}) check_fold(engine, src, 1, op);
  }
}

const KernelCheck registered(check_reduce);

}  // namespace
}  // namespace kw::check
