#include "runtime/product.h"

#include <algorithm>

namespace kw {
namespace {

using enum Primitive::Multiplies;

// A smaller operand is read in less time than it takes to gather the rows.
constexpr int64_t kFewestOperandElements = 16 << 10;
constexpr int64_t kOneTap[] = {1, 1, 1, 1, 0, 0};

View transposed(const View& view) { return view.with_axis_last(view.rank - 2); }

bool is_one_matrix(const View& view) { return view.unbroadcast().size(0, view.rank - 2) == 1; }

View last_matrix_of(const View& view) {
  const int row = view.rank - 2;
  return {view.data,
          view.dtype,
          2,
          {view.shape[row], view.shape[row + 1]},
          {view.strides[row], view.strides[row + 1]}};
}

bool is_same(const View& a, const View& b) {
  return a.data == b.data && a.dtype == b.dtype &&
         std::ranges::equal(std::span(a.shape, a.rank), std::span(b.shape, b.rank)) &&
         std::ranges::equal(std::span(a.strides, a.rank), std::span(b.strides, b.rank));
}

// With a first dimension of 1, it is an image too.
View matrix_at(std::byte* data, DType dtype, int64_t rows, int64_t columns, bool is_image) {
  const View image{data, dtype, 3, {1, rows, columns}, {0, columns, 1}};
  return is_image ? image : last_matrix_of(image);
}

}  // namespace

Product::Product(const Primitive& primitive, Views views, Options options, bool transposed)
    : primitive_(&primitive),
      views_(views),
      options_(options),
      transposed_(transposed),
      input_(&views[transposed]),
      operand_(&views[!transposed]) {}

std::optional<Product> Product::of(const Primitive& primitive, Views views, Options options) {
  if (views.size() <= primitive.factors()) return std::nullopt;
  const View &a = views[0], &b = views[1], &dst = views.back();
  if (dst.rank < 2 || a.rank != dst.rank || b.rank < 2 || !a.size() || !dst.size()) {
    return std::nullopt;
  }
  const int last = dst.rank - 1;
  const bool transposed = primitive.multiplies == kMatrices && dst.size(0, last - 1) == 1 &&
                          dst.shape[last - 1] > dst.shape[last];
  Product product(primitive, views, options, transposed);
  if (product.operand_->size() < kFewestOperandElements) return std::nullopt;
  if (primitive.multiplies == kMatrices && !is_one_matrix(*product.operand_)) return std::nullopt;
  if (primitive.multiplies == kFilters) {
    const bool has_one_tap = b.rank >= 6 && b.size(b.rank - 4, b.rank - 2) == 1;
    if (!has_one_tap || !std::ranges::equal(options.last(std::size(kOneTap)), kOneTap)) {
      return std::nullopt;
    }
  }
  // The engine checks the shapes only of the merged product, so the rows must agree here.
  product.rows_ = transposed ? dst.shape[last] : dst.size(0, last);
  const View& input = *product.input_;
  if (input.size() / input.shape[input.rank - 1 - transposed] != product.rows_) return std::nullopt;
  return product;
}

View Product::input() const { return transposed_ ? transposed(*input_) : *input_; }

bool Product::can_merge_with(const Product& other) const {
  const auto depth = [](const Product& each) { return each.input_->size() / each.rows_; };
  return primitive_->multiplies == other.primitive_->multiplies &&
         transposed_ == other.transposed_ && is_same(*operand_, *other.operand_) &&
         (primitive_->multiplies != kQuantized || is_same(views_[2], other.views_[2])) &&
         input_->dtype == other.input_->dtype && views_.back().dtype == other.views_.back().dtype &&
         depth(*this) == depth(other) && columns() == other.columns();
}

void Product::multiply(Engine& engine, const Cancel& cancel) const {
  primitive_->run(engine, views_, options_, cancel);
}

std::unique_ptr<Buffer> Product::multiply_together(Engine& engine,
                                                   std::span<const Product* const> products) {
  const Product& first = *products[0];
  const View &operand = *first.operand_, &dst = first.views_.back();
  const int64_t depth = first.input_->size() / first.rows_, columns = first.columns();
  int64_t rows = 0;
  for (const Product* each : products) rows += each->rows_;
  const double input_bytes = 1.0 * rows * depth * first.input_->item_size();
  const double result_bytes = 1.0 * rows * columns * dst.item_size();
  // The calls have made room only for their own tensors, and must still find it.
  if (2 * (input_bytes + result_bytes) > engine.memory()->room()) return nullptr;

  const Cancel never;  // No one call may stop what the others wait for.
  const Buffer inputs(engine.memory(), input_bytes, Use::kBrief);
  auto results = std::make_unique<Buffer>(engine.memory(), result_bytes, Use::kBrief);
  std::byte* next = inputs.data();
  for (const Product* each : products) {
    const View input = each->input();
    engine.copy(input, input.contiguous_at(next), never);
    next += input.size() * input.item_size();
  }

  const auto multiplies = first.primitive_->multiplies;
  const View a = matrix_at(inputs.data(), first.input_->dtype, rows, depth, multiplies == kFilters);
  const View c = matrix_at(results->data(), dst.dtype, rows, columns, multiplies == kFilters);
  if (multiplies == kFilters) {
    engine.convolve(a, operand, c, kOneTap, nullptr, never);
  } else if (multiplies == kQuantized) {
    engine.quantized_gemm(a, operand, first.views_[2], c, nullptr, never);
  } else {
    engine.gemm(a, last_matrix_of(first.transposed_ ? transposed(operand) : operand), c, never);
  }
  return results;
}

void Product::finish(Engine& engine, std::byte* result, const Cancel& cancel) const {
  const View& dst = views_.back();
  const View product =
      transposed_ ? transposed(transposed(dst).contiguous_at(result)) : dst.contiguous_at(result);
  finish_product(engine, *primitive_, views_, options_, product, cancel);
}

}  // namespace kw
