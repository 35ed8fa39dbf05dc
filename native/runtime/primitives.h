// The CPU's table of primitives: how a step's views and options become a call to the engine.
#pragma once

#include <span>
#include <string_view>

#include "core/engine.h"
#include "runtime/region.h"

namespace kw {

// A node is written as its op, its dtype and its operands.
inline constexpr size_t kOptionsPerNode = 2 + kMostOperands;
inline constexpr size_t kMostViews = kMostSources + 1;
inline constexpr size_t kMostOptions = kMostNodes * kOptionsPerNode + Convolution::kOptions;

using Views = std::span<const View>;
using Options = std::span<const int64_t>;

struct Primitive {
  // In place of a count of sources: it takes an expression's, whose nodes precede its options.
  static constexpr size_t kExpression = 0;

  // What a product's rows are multiplied by.
  enum class Multiplies { kNothing, kMatrices, kQuantized, kFilters };

  std::string_view name;
  size_t sources, destinations, options;
  void (*run)(Engine& engine, Views views, Options options, const Cancel& cancel);
  Multiplies multiplies = Multiplies::kNothing;

  bool is_product() const { return multiplies != Multiplies::kNothing; }
  // A product's first views. Its epilogue's other sources follow, and then its destination.
  size_t factors() const { return multiplies == Multiplies::kQuantized ? 3 : 2; }
  bool takes(size_t view_count, size_t option_count) const;
  Access access(size_t view, size_t view_count) const {
    return view + destinations < view_count ? Access::kRead : Access::kWrite;
  }
};

std::span<const Primitive> primitives();

// The rest of a product's step, given the bare `product`: its epilogue, or else a copy.
void finish_product(Engine& engine, const Primitive& primitive, Views views, Options options,
                    const View& product, const Cancel& cancel);

// These throw std::invalid_argument for an unknown name.
const Primitive& primitive_named(std::string_view name);
int64_t option_named(std::string_view name);

}  // namespace kw
