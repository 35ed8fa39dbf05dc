// The CPU's table of primitives: how a step's views and options become a call to the engine.
#pragma once

#include <span>
#include <string_view>

#include "core/engine.h"
#include "runtime/region.h"

namespace kw {

inline constexpr size_t kMostViews = 4;
inline constexpr size_t kMostOptions = 2;

struct Primitive {
  std::string_view name;
  size_t sources, destinations, options;
  void (*run)(Engine& engine, const View* views, const int64_t* options, const Cancel& cancel);

  size_t views() const { return sources + destinations; }
  Access access(size_t view) const { return view < sources ? Access::kRead : Access::kWrite; }
};

std::span<const Primitive> primitives();

// These throw std::invalid_argument for an unknown name.
const Primitive& primitive_named(std::string_view name);
int64_t option_named(std::string_view name);

}  // namespace kw
