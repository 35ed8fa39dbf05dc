// Searches against a plain loop, alone and while they share a scan.
#include "tables/tables.h"

#include <algorithm>
#include <thread>

#include "check/check.h"

namespace kw::check {
namespace {

// The elements are small whole numbers, so every order of addition gives one result.
void check_search(Engine& engine, const Tensor& column, Metric metric, bool masked) {
  const int64_t rows = column.shape[0], width = column.shape[1], count = 1 + random_below(6);
  const int64_t wanted = std::min<int64_t>(rows, 3);
  const Tensor queries = Tensor::random(DType::kFloat32, {count, width}, 3, Layout::kDense);
  const Tensor mask = Tensor::random(DType::kBool, {masked ? rows : 0}, 1, Layout::kDense);
  const Tensor found(DType::kInt64, {1}), scores(DType::kFloat32, {count, wanted});
  const Tensor places(DType::kInt64, {count, wanted});
  const View views[] = {column, mask, queries, found, scores, places};
  const int64_t options[] = {static_cast<int64_t>(metric)};
  tables::nearest(engine, views, options, Cancel());

  const int64_t q = random_below(count);
  std::vector<std::pair<double, int64_t>> ranked;
  for (int64_t row = 0; row < rows; ++row) {
    double cost = 0;
    for (int64_t at = 0; at < width; ++at) {
      const double a = column.get(row * width + at), b = queries.get(q * width + at);
      cost += metric == Metric::kDot ? -a * b : (a - b) * (a - b);
    }
    if (!masked || mask.get(row)) ranked.emplace_back(cost, row);
  }
  std::ranges::sort(ranked);
  expect(found.get(0) == std::min(wanted, std::ssize(ranked)));
  for (int64_t i = 0; i < found.get(0); ++i) {
    expect(places.get(q * wanted + i) == ranked[i].second);
    expect(scores.get(q * wanted + i) == std::abs(ranked[i].first));
  }
}

const KernelCheck searches([](Engine& engine) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat16, DType::kBFloat16}) {
    for (int turn = 0; turn < 12; ++turn) {
      const Shape shape{random_below(600), 1 + random_below(40)};
      check_search(engine, Tensor::random(dtype, shape, 3, Layout::kDense),
                   turn % 2 ? Metric::kDot : Metric::kSquaredDistance, turn % 3);
    }
  }
});

// Long enough for several segments. Each search's best row is in another of them.
const KernelCheck shared_scans([](Engine& any) {
  Engine engine(any.kernels(), 1, any.memory(), 2 << 20);
  constexpr int64_t kRows = 30'000, kWidth = 256, kSearches = 4;
  std::vector<float> elements(kRows * kWidth);
  for (int64_t i = 0; i < kSearches; ++i) elements[i * (kRows / kSearches) * kWidth + i] = 1;
  const View column{reinterpret_cast<std::byte*>(elements.data()),
                    DType::kFloat32,
                    2,
                    {kRows, kWidth},
                    {kWidth, 1}};
  std::vector<std::jthread> threads;
  for (int64_t i = 0; i < kSearches; ++i) {
    threads.emplace_back([&, i] {
      const Tensor query = Tensor::random(DType::kFloat32, {1, kWidth}, 0, Layout::kDense);
      const Tensor found(DType::kInt64, {1}), score(DType::kFloat32, {1, 1});
      const Tensor no_mask(DType::kBool, {0}), place(DType::kInt64, {1, 1});
      const View views[] = {column, no_mask, query, found, score, place};
      const int64_t options[] = {static_cast<int64_t>(Metric::kDot)};
      query.set(i, 1);
      if (i % 2)
        expect(throws<Stopped>([&] { tables::nearest(engine, views, options, Cancel(0)); }));
      tables::nearest(engine, views, options, Cancel());
      expect(place.get(0) == i * (kRows / kSearches) && score.get(0) == 1);
    });
  }
});

}  // namespace
}  // namespace kw::check
