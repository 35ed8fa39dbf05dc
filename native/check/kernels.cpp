// Each primitive against a naive loop.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "check/check.h"

namespace kw::check {
namespace {

using enum DType;

const Cancel kNever;

DType any_dtype() { return static_cast<DType>(random_below(kDTypeCount)); }

DType any_number() {
  const DType dtype = any_dtype();
  return is_number(dtype) ? dtype : any_number();
}

DType any_float() {
  const DType dtype = any_dtype();
  return is_float(dtype) ? dtype : any_float();
}

template <class Expected>
void expect_each(const Tensor& actual, Expected expected) {
  for (int64_t i = 0, size = actual.size(); i < size; ++i) {
    expect(actual.get(i) == actual.stored(expected(i)));
  }
}

// Calls `visitor(at)` for each line along the axis. `at(i, length)` is the index of its element `i`
// in a tensor whose axis has that length.
template <class Visitor>
void for_each_line(const View& view, int axis, Visitor visitor) {
  const int64_t width = view.size(axis + 1, view.rank), lines = view.size(0, axis) * width;
  for (int64_t line = 0; line < lines; ++line) {
    visitor([&](int64_t i, int64_t length) {
      return (line / width * length + i) * width + line % width;
    });
  }
}

void check_copy(Engine& engine, const Shape& shape, DType from, DType to) {
  const Tensor src = Tensor::random(from, shape, 100);
  const Tensor dst(to, shape, random_below(2) ? Layout::kDense : Layout::kAny);
  engine.copy(src, dst, kNever);
  expect_each(dst, [&](int64_t i) { return src.get(i); });
}

// Any bits at all, for the sanitizers: NaNs, huge floats and integers that overflow.
void check_wild_values(Engine& engine, DType dtype) {
  const Shape shape = {3, 9, 9};
  const Tensor src(dtype, shape), dst(dtype, shape), indices(kInt64, shape);
  for (int64_t i = 0; i < src.size() * src.item_size(); ++i)
    src.data[i] = std::byte(random_below(256));
  for (int to = 0; to < kDTypeCount; ++to) {
    engine.scan(src, Tensor(DType(to), shape), -1, kNever);
    for (int axis : {-1, -2}) engine.scan(src, Tensor(DType(to), shape), axis, kNever, true);
  }
  if (!is_number(dtype)) return;
  engine.gemm(src, src, dst, kNever);
  if (is_float(dtype)) engine.softmax(src, dst, -1, kNever);
  engine.topk(src, dst, indices, -1, false, kNever);
  for (int64_t i = 0; i < indices.size(); ++i) expect(0 <= indices.get(i) && indices.get(i) < 9);
}

// `condition ? a + b : (a >= b) * b`, which reads values twice and lets others die.
void check_chain(Engine& engine, const Shape& shape, DType dtype) {
  const Tensor condition = Tensor::random(kUInt8, shape, 2), dst(dtype, shape);
  const Tensor a = Tensor::random(dtype, shape, 100), b = Tensor::random(dtype, shape, 100);
  const View sources[] = {condition, a, b};
  const Node nodes[] = {{Op::kAdd, dtype, {1, 2}},
                        {Op::kGe, kBool, {1, 2}},
                        {Op::kCast, dtype, {4}},
                        {Op::kMul, dtype, {5, 2}},
                        {Op::kWhere, dtype, {0, 3, 6}}};
  engine.elementwise({sources, nodes}, dst, kNever);
  expect_each(dst, [&](int64_t i) {
    return condition.get(i) != 0 ? a.get(i) + b.get(i) : (a.get(i) >= b.get(i)) * b.get(i);
  });
  engine.require(condition, 0, 2, 0, kNever);
  expect(throws<OutOfRange>([&] { engine.require(condition, 3, 9, 0, kNever); }));
}

void check_scan(Engine& engine, const Shape& shape, int axis, DType from, DType to) {
  const Tensor src = Tensor::random(from, shape, 3), dst(to, shape);
  engine.scan(src, dst, axis, kNever);
  const int64_t length = shape[axis];
  for_each_line(src, axis, [&](auto at) {
    double sum = 0;
    for (int64_t i = 0; i < length; ++i) {
      sum += src.get(at(i, length));
      expect(dst.get(at(i, length)) == dst.stored(sum));
    }
  });
}

void check_softmax(Engine& engine, const Shape& shape, int axis, DType dtype) {
  const Tensor src = Tensor::random(dtype, shape, 9), dst(dtype, shape);
  engine.softmax(src, dst, axis, kNever);
  const double relative = dtype == kFloat64 ? 1e-11 : dtype == kFloat32 ? 1e-5 : 0x1p-7;
  const double absolute = dtype == kFloat16 ? 0x1p-24 : 0;
  const int64_t length = shape[axis];
  for_each_line(src, axis, [&](auto at) {
    double sum = 0;
    for (int64_t i = 0; i < length; ++i) sum += std::exp(src.get(at(i, length)));
    for (int64_t i = 0; i < length; ++i) {
      const double expected = std::exp(src.get(at(i, length))) / sum;
      expect(std::abs(dst.get(at(i, length)) - expected) <= relative * expected + absolute);
    }
  });
}

void check_topk(Engine& engine, Shape shape, int axis, DType dtype, int64_t k) {
  const Tensor src = Tensor::random(dtype, shape, 100);
  const int64_t length = std::exchange(shape[axis], k);
  const Tensor values(dtype, shape), indices(kInt64, shape);
  const bool largest = random_below(2);
  engine.topk(src, values, indices, axis, largest, kNever);
  for_each_line(src, axis, [&](auto at) {
    std::vector<std::pair<double, int64_t>> ranked;
    for (int64_t i = 0; i < length; ++i) {
      ranked.emplace_back(src.get(at(i, length)) * (largest ? -1 : 1), i);
    }
    std::partial_sort(ranked.begin(), ranked.begin() + k, ranked.end());
    for (int64_t i = 0; i < k; ++i) {
      expect(indices.get(at(i, k)) == ranked[i].second);
      expect(values.get(at(i, k)) == std::abs(ranked[i].first));
    }
  });
}

void check_gemm(Engine& engine, int64_t batch, int64_t m, int64_t k, int64_t n, DType dtype) {
  const int most = k > 10'000 ? 1 : 2;  // So that float16 doesn't overflow.
  const Tensor a = Tensor::random(dtype, {batch, m, k}, most);
  const Tensor b = Tensor::random(dtype, {batch, k, n}, most), dst(dtype, {batch, m, n});
  engine.gemm(a, b, dst, kNever);
  std::vector<double> left(a.size()), right(b.size());
  for (size_t i = 0; i < left.size(); ++i) left[i] = a.get(i);
  for (size_t i = 0; i < right.size(); ++i) right[i] = b.get(i);
  expect_each(dst, [&](int64_t i) {
    double sum = 0;
    for (int64_t p = 0; p < k; ++p)
      sum += left[i / n * k + p] * right[(i / n / m * k + p) * n + i % n];
    return sum;
  });
}

void check_small_cases(Engine& engine) {
  const Shape shape = random_shape(7000);
  const int axis = static_cast<int>(random_below(shape.size()));
  const DType dtype = any_dtype();
  check_copy(engine, shape, dtype, dtype);
  check_copy(engine, shape, dtype, any_dtype());
  check_chain(engine, shape, any_number());
  check_scan(engine, shape, axis, dtype, random_below(2) ? dtype : kInt64);
  check_softmax(engine, shape, axis, any_float());
  check_topk(engine, shape, axis, any_number(), 1 + random_below(shape[axis]));
  const auto size = [] { return 1 + random_below(random_below(2) ? 5 : 40); };
  check_gemm(engine, 1 + random_below(9), size(), size() - 1, size(), any_number());
}

// Shapes that are shared between threads, in each of the ways, and outputs that are streamed.
void check_large_cases(Engine& engine) {
  check_copy(engine, {401, 603}, kFloat64, kFloat64);
  check_copy(engine, {120'001, 3}, kUInt8, kFloat64);
  check_chain(engine, {201, 1003}, kInt64);
  check_scan(engine, {400'003}, 0, kBool, kInt64);
  check_scan(engine, {2, 140'001}, 1, kFloat32, kFloat32);
  check_scan(engine, {50'001, 3}, 0, kFloat32, kFloat32);
  check_scan(engine, {3001, 61}, 0, kFloat16, kFloat16);
  check_scan(engine, {201, 1027}, 0, kFloat32, kFloat32);
  check_scan(engine, {61, 4507}, 0, kFloat64, kFloat64);
  check_softmax(engine, {2, 70'001}, 1, kFloat32);
  check_softmax(engine, {101, 1003}, 0, kBFloat16);
  check_topk(engine, {200'001}, 0, kFloat32, 10);
  check_topk(engine, {2, 90'001}, 1, kInt64, 700);
  check_gemm(engine, 1, 101, 300, 157, kFloat32);
  check_gemm(engine, 3, 53, 270, 49, kBFloat16);
  check_gemm(engine, 2, 1, 130, 2100, kFloat32);
  check_gemm(engine, 1, 2100, 70, 2, kFloat64);
  check_gemm(engine, 1, 1, 150'001, 1, kInt32);
  check_gemm(engine, 9001, 4, 4, 4, kFloat32);
}

}  // namespace

void check_kernels(Engine& engine) {
  for (int i = 0; i < kDTypeCount; ++i) check_wild_values(engine, static_cast<DType>(i));
  for (int i = 0; i < 300; ++i) check_small_cases(engine);
  check_large_cases(engine);
}

}  // namespace kw::check
