// A product of one run's rows with a large operand, which other runs may be about to read too.
#pragma once

#include <optional>

#include "runtime/primitives.h"

namespace kw {

class Product {
 public:
  // Nothing unless the primitive is a product with one large matrix. The spans must outlive it.
  static std::optional<Product> of(const Primitive& primitive, Views views, Options options);

  int64_t rows() const { return rows_; }
  const std::byte* operand() const { return operand_->data; }
  bool can_merge_with(const Product& other) const;

  void multiply(Engine& engine, const Cancel& cancel) const;

  // Reads the operand once for the rows of all, which must be able to merge. Gives the results,
  // one after another, or null if memory is short.
  static std::unique_ptr<Buffer> multiply_together(Engine& engine,
                                                   std::span<const Product* const> products);
  int64_t result_bytes() const { return views_.back().size() * views_.back().item_size(); }
  // In place of `multiply`: takes its own part of those results through its epilogue.
  void finish(Engine& engine, std::byte* result, const Cancel& cancel) const;

 private:
  Product(const Primitive& primitive, Views views, Options options, bool transposed);

  // The rows, along all but the last dimension.
  View input() const;
  int64_t columns() const { return views_.back().size() / rows_; }

  const Primitive* primitive_;
  Views views_;
  Options options_;
  bool transposed_;  // The large operand is on the left, as in `table @ query`.
  const View *input_, *operand_;
  int64_t rows_ = 0;
};

}  // namespace kw
