#include "runtime/primitives.h"

#include <algorithm>
#include <stdexcept>
#include <string>

namespace kw {
namespace {

// In BinaryOp's order.
constexpr std::string_view kBinaryOps[] = {"add", "sub", "mul", "div", "eq",
                                           "ne",  "lt",  "le",  "gt",  "ge"};

BinaryOp binary_op(int64_t option) {
  if (option < 0 || option >= std::ssize(kBinaryOps)) throw std::invalid_argument("unknown op");
  return static_cast<BinaryOp>(option);
}

// An axis that is out of range stays so.
int axis(int64_t option) { return std::clamp<int64_t>(option, -kMaxRank - 1, kMaxRank); }

// clang-format off
constexpr Primitive kPrimitives[] = {
  {"copy",    1, 1, 0, [](auto& e, auto v, auto,   auto& c) { e.copy(v[0], v[1], c); }},
  {"scan",    1, 1, 1, [](auto& e, auto v, auto o, auto& c) { e.scan(v[0], v[1], axis(o[0]), c); }},
  {"select",  3, 1, 0, [](auto& e, auto v, auto,   auto& c) { e.select(v[0], v[1], v[2], v[3], c); }},
  {"gemm",    2, 1, 0, [](auto& e, auto v, auto,   auto& c) { e.gemm(v[0], v[1], v[2], c); }},
  {"binary",  2, 1, 1, [](auto& e, auto v, auto o, auto& c) { e.binary(v[0], v[1], v[2], binary_op(o[0]), c); }},
  {"softmax", 1, 1, 1, [](auto& e, auto v, auto o, auto& c) { e.softmax(v[0], v[1], axis(o[0]), c); }},
  {"topk",    1, 2, 2, [](auto& e, auto v, auto o, auto& c) { e.topk(v[0], v[1], v[2], axis(o[0]), o[1], c); }},
};
// clang-format on

}  // namespace

std::span<const Primitive> primitives() { return kPrimitives; }

const Primitive& primitive_named(std::string_view name) {
  const auto found = std::ranges::find(kPrimitives, name, &Primitive::name);
  if (found != std::end(kPrimitives)) return *found;
  throw std::invalid_argument("unknown primitive " + std::string(name));
}

int64_t option_named(std::string_view name) {
  const auto found = std::ranges::find(kBinaryOps, name);
  if (found != std::end(kBinaryOps)) return found - kBinaryOps;
  throw std::invalid_argument("unknown op " + std::string(name));
}

}  // namespace kw
