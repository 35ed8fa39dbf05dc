// gather, scatter, sort and search against naive loops.
#include <algorithm>
#include <numeric>

#include "check/check.h"

namespace kw::check {
namespace {

using enum DType;

const Cancel kNever;

// The lines along one axis of tensors that differ only in its length.
struct Lines {
  Lines(Shape any_shape, int any_axis) : shape(std::move(any_shape)), axis(any_axis) {
    for (int d = 0; d < std::ssize(shape); ++d) {
      if (d != axis) count *= shape[d];
      if (d > axis) width *= shape[d];
    }
  }

  Shape shape_with(int64_t length) const {
    Shape other = shape;
    other[axis] = length;
    return other;
  }

  int64_t at(const View& view, int64_t line, int64_t i) const {
    return (line / width * view.shape[axis] + i) * width + line % width;
  }

  Shape shape;
  int axis;
  int64_t count = 1, width = 1;
};

// Some count from the end, and some are far out of range. Often one serves a whole slice.
Tensor wild_indices(const Lines& lines, int64_t length) {
  Tensor index(random_below(2) ? kInt32 : kInt64, lines.shape, Layout::kAny);
  const double lowest = index.dtype == kInt32 ? -0x1p31 : -0x1p63;
  for (int64_t i = 0; i < index.size(); ++i) {
    const double wild[] = {lowest, -lowest / 2, double(length), -1.0 - length};
    index.set(i, random_below(8) ? random_below(2 * length) - length : wild[random_below(4)]);
  }
  if (random_below(2)) std::fill(index.strides + lines.axis + 1, index.strides + index.rank, 0);
  return index;
}

int64_t clamped(double index, int64_t length) {
  return std::clamp<double>(index < 0 ? index + length : index, 0, length - 1);
}

Layout any_layout() { return random_below(2) ? Layout::kDense : Layout::kAny; }

void check_gather(Engine& engine, const Lines& lines, DType dtype) {
  const int64_t length = 1 + random_below(2 * lines.shape[lines.axis]);
  const Tensor src = Tensor::random(dtype, lines.shape_with(length), 100, any_layout());
  const Tensor index = wild_indices(lines, length), dst(dtype, lines.shape);
  engine.gather(src, index, dst, lines.axis, kNever);
  for (int64_t line = 0; line < lines.count; ++line) {
    for (int64_t i = 0; i < dst.shape[lines.axis]; ++i) {
      const int64_t at = lines.at(dst, line, i);
      expect(dst.get(at) == src.get(lines.at(src, line, clamped(index.get(at), length))));
    }
  }
}

void check_scatter(Engine& engine, const Lines& lines, DType dtype, bool adds) {
  const int64_t length = 1 + random_below(2 * lines.shape[lines.axis]);
  const Tensor src = Tensor::random(dtype, lines.shape, 3, any_layout());
  const Tensor index = wild_indices(lines, length);
  const Tensor dst = Tensor::random(dtype, lines.shape_with(length), 100, Layout::kDense);
  std::vector<double> expected(dst.size());
  for (int64_t i = 0; i < dst.size(); ++i) expected[i] = dst.get(i);
  for (int64_t line = 0; line < lines.count; ++line) {
    for (int64_t i = 0; i < src.shape[lines.axis]; ++i) {
      const int64_t at = lines.at(src, line, i);
      double& place = expected[lines.at(dst, line, clamped(index.get(at), length))];
      place = src.get(at) + (adds ? place : 0);
    }
  }
  engine.scatter(index, src, dst, lines.axis, adds, kNever);
  for (int64_t i = 0; i < dst.size(); ++i) expect(dst.get(i) == dst.stored(expected[i]));
}

void check_sort(Engine& engine, const Lines& lines, const Tensor& src, bool descending) {
  const Tensor values(src.dtype, lines.shape), indices(kInt64, lines.shape);
  engine.sort(src, values, indices, lines.axis, descending, kNever);
  std::vector<int64_t> order(lines.shape[lines.axis]);
  std::vector<double> keys(order.size());
  for (int64_t line = 0; line < lines.count; ++line) {
    std::iota(order.begin(), order.end(), 0);
    for (const int64_t i : order) keys[i] = src.get(lines.at(src, line, i));
    std::ranges::stable_sort(order, {}, [&](int64_t i) { return descending ? -keys[i] : keys[i]; });
    for (int64_t i = 0; i < std::ssize(order); ++i) {
      const int64_t at = lines.at(src, line, i);
      expect(indices.get(at) == order[i] && values.get(at) == keys[order[i]]);
    }
  }
}

// Threads share the line. An outlier crowds one bucket, and leaves the keys' leading bits tied.
void check_long_sort(Engine& engine, DType dtype) {
  const Lines lines({90'000}, 0);
  const Tensor src(dtype, lines.shape);
  for (int64_t i = 0; i < src.size(); ++i) src.set(i, random_below(1 << 20));
  src.set(random_below(src.size()), dtype == kInt64 ? -0x1p44 : -0x1p31);
  check_sort(engine, lines, src, random_below(2));
}

void check_search(Engine& engine, const Shape& shape, DType dtype, bool right) {
  const Lines lines(shape, static_cast<int>(shape.size()) - 1);
  const int64_t length = random_below(std::min<int64_t>(4 * shape.back(), 70));
  const Tensor any = Tensor::random(dtype, lines.shape_with(length), 100);
  const Tensor values = Tensor::random(dtype, shape, 100), dst(kInt64, shape);
  const Tensor sorted(dtype, lines.shape_with(length));
  engine.search(any, values, dst, right, kNever);  // Only the sanitizers judge this one.
  engine.sort(any, sorted, Tensor(kInt64, lines.shape_with(length)), -1, false, kNever);
  engine.search(sorted, values, dst, right, kNever);
  std::vector<double> line(length);
  for (int64_t at = 0; at < dst.size(); ++at) {
    for (int64_t i = 0; i < length && at % shape.back() == 0; ++i) {
      line[i] = sorted.get(at / shape.back() * length + i);
    }
    const auto equal = std::ranges::equal_range(line, values.get(at));
    expect(dst.get(at) == (right ? equal.end() : equal.begin()) - line.begin());
  }
}

void check_indexing(Engine& engine) {
  for (int round = 0; round < 2 * kDTypeCount; ++round) {
    const DType dtype = static_cast<DType>(round % kDTypeCount);
    const Shape shape = random_shape(round % 8 ? 2'000 : 60'000);
    if (shape.empty() || std::ranges::count(shape, 0) > 0) continue;
    const Lines lines(shape, static_cast<int>(random_below(shape.size())));
    check_gather(engine, lines, dtype);
    check_scatter(engine, lines, dtype, !is_wide_unsigned(dtype) && random_below(2));
    check_sort(engine, lines, Tensor::random(dtype, shape, 100), random_below(2));
    if (dtype != kBool && !is_wide_unsigned(dtype)) {
      check_search(engine, shape, dtype, random_below(2));
    }
  }
  for (const int64_t width : {100, 2'500}) {
    const Lines rows({60'000 / width, width}, 0);
    check_gather(engine, rows, kFloat32);
    check_scatter(engine, rows, kFloat32, true);
  }
  check_long_sort(engine, kInt32);
  check_long_sort(engine, kInt64);
}

const KernelCheck registered(check_indexing);

}  // namespace
}  // namespace kw::check
