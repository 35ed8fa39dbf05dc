#include "runtime/primitives.h"

#include <algorithm>
#include <stdexcept>
#include <string>

#include "tables/tables.h"

namespace kw {
namespace {

using enum Primitive::Multiplies;

// In Reduction's order.
constexpr std::string_view kReductions[] = {"sum",    "prod",   "max",       "min",
                                            "argmax", "argmin", "deviations"};

constexpr size_t kSweep = Convolution::kOptions;

template <class Enum>
Enum enumerator(int64_t option, size_t count) {
  if (static_cast<uint64_t>(option) >= count) throw std::invalid_argument("unknown op or dtype");
  return static_cast<Enum>(option);
}

// An axis or a count that is out of range stays so.
int axis(int64_t option) { return std::clamp<int64_t>(option, -kMaxRank - 1, kMaxRank + 1); }

// All the views but the last are the sources.
Expression read_expression(Views views, Options options, Node* nodes) {
  const size_t count = options.size() / kOptionsPerNode;
  for (size_t n = 0; n < count; ++n) {
    const int64_t* fields = &options[n * kOptionsPerNode];
    nodes[n].op = enumerator<Op>(fields[0], signatures().size());
    nodes[n].dtype = enumerator<DType>(fields[1], kDTypeCount);
    for (int i = 0; i < kMostOperands; ++i) {
      nodes[n].operands[i] = std::clamp<int64_t>(fields[2 + i], -1, INT8_MAX);
    }
  }
  return {views.first(views.size() - 1), {nodes, count}};
}

void elementwise(Engine& engine, Views views, Options options, const Cancel& cancel) {
  Node nodes[kMostNodes];
  engine.elementwise(read_expression(views, options, nodes), views.back(), cancel);
}

void reduce(Engine& engine, Views views, Options options, const Cancel& cancel) {
  Node nodes[kMostNodes];
  const auto op = enumerator<Reduction>(options[options.size() - 2], std::size(kReductions));
  engine.reduce(read_expression(views, options, nodes), views.back(), op, axis(options.back()),
                cancel);
}

// The views are a product's factors, its expression's other sources, and its destination.
struct Epilogue {
  Epilogue(Views views, size_t factors, Options options) {
    if (views.size() <= factors) throw std::invalid_argument("a product needs its factors and dst");
    sources[0] = views.back();
    std::copy(views.begin() + factors, views.end(), sources + 1);
    expression = read_expression({sources, views.size() - factors + 1}, options, nodes);
  }

  Node nodes[kMostNodes];
  View sources[kMostViews];
  Expression expression;
};

void gemm_then(Engine& engine, Views views, Options options, const Cancel& cancel) {
  const Epilogue then(views, 2, options);
  engine.gemm_then(views[0], views[1], then.expression, cancel);
}

void quantized_gemm_then(Engine& engine, Views views, Options options, const Cancel& cancel) {
  const Epilogue then(views, 3, options);
  engine.quantized_gemm(views[0], views[1], views[2], views.back(), &then.expression, cancel);
}

void convolve_then(Engine& engine, Views views, Options options, const Cancel& cancel) {
  const Epilogue then(views, 2, options.first(options.size() - kSweep));
  engine.convolve(views[0], views[1], views.back(), options.last<kSweep>(), &then.expression,
                  cancel);
}

// clang-format off
constexpr Primitive kPrimitives[] = {
  {"elementwise", Primitive::kExpression, 1, 0, elementwise},
  {"reduce",      Primitive::kExpression, 1, 2, reduce},
  {"gemm_then",   Primitive::kExpression, 1, 0, gemm_then, kMatrices},
  {"quantized_gemm_then", Primitive::kExpression, 1, 0, quantized_gemm_then, kQuantized},
  {"convolve_then", Primitive::kExpression, 1, kSweep, convolve_then, kFilters},
  {"copy",      1, 1, 0, [](auto& e, auto v, auto,   auto& c) { e.copy(v[0], v[1], c); }},
  {"scan",      1, 1, 1, [](auto& e, auto v, auto o, auto& c) { e.scan(v[0], v[1], axis(o[0]), c); }},
  {"product_scan", 1, 1, 1, [](auto& e, auto v, auto o, auto& c) { e.scan(v[0], v[1], axis(o[0]), c, true); }},
  {"softmax",   1, 1, 1, [](auto& e, auto v, auto o, auto& c) { e.softmax(v[0], v[1], axis(o[0]), c); }},
  {"normalize", 4, 1, 2, [](auto& e, auto v, auto o, auto& c) { e.normalize(v[0], v[1], v[2], v[3], v[4], axis(o[0]), o[1], c); }},
  {"gemm",      2, 1, 0, [](auto& e, auto v, auto,   auto& c) { e.gemm(v[0], v[1], v[2], c); }, kMatrices},
  {"quantized_gemm", 3, 1, 0, [](auto& e, auto v, auto, auto& c) { e.quantized_gemm(v[0], v[1], v[2], v[3], nullptr, c); }, kQuantized},
  {"convolve",  2, 1, kSweep, [](auto& e, auto v, Options o, auto& c) { e.convolve(v[0], v[1], v[2], o.last<kSweep>(), nullptr, c); }, kFilters},
  {"attention", 5, 1, 1, [](auto& e, auto v, auto o, auto& c) { e.attention(v[0], v[1], v[2], v[3], v[4], v[5], o[0], c); }},
  {"gather",    2, 1, 1, [](auto& e, auto v, auto o, auto& c) { e.gather(v[0], v[1], v[2], axis(o[0]), c); }},
  {"scatter",   2, 1, 2, [](auto& e, auto v, auto o, auto& c) { e.scatter(v[0], v[1], v[2], axis(o[0]), o[1], c); }},
  {"topk",      1, 2, 2, [](auto& e, auto v, auto o, auto& c) { e.topk(v[0], v[1], v[2], axis(o[0]), o[1], c); }},
  {"sort",      1, 2, 2, [](auto& e, auto v, auto o, auto& c) { e.sort(v[0], v[1], v[2], axis(o[0]), o[1], c); }},
  {"search",    2, 1, 1, [](auto& e, auto v, auto o, auto& c) { e.search(v[0], v[1], v[2], o[0], c); }},
  {"require",   1, 0, 3, [](auto& e, auto v, auto o, auto& c) { e.require(v[0], o[0], o[1], o[2], c); }},
  {"link_keys",        1, 1, 0, tables::link_keys},
  {"find_keys",        3, 1, 1, tables::find_keys},
  {"insert_keys",      2, 6, 0, tables::insert_keys},
  {"remove_keys",      2, 7, 0, tables::remove_keys},
  {"store_priorities", 2, 4, 1, tables::store_priorities},
  {"append_sums",      1, 1, 3, tables::append_sums},
  {"update_sums",      2, 4, 2, tables::update_sums},
  {"draw",             4, 2, 6, tables::draw},
  {"nearest",          3, 3, 1, tables::nearest},
};
// clang-format on

}  // namespace

bool Primitive::takes(size_t view_count, size_t option_count) const {
  if (sources != kExpression)
    return view_count == sources + destinations && option_count == options;
  const size_t for_nodes = option_count - options;  // Huge if there are too few.
  return destinations < view_count && view_count <= kMostViews &&
         for_nodes <= kMostNodes * kOptionsPerNode && for_nodes % kOptionsPerNode == 0;
}

void finish_product(Engine& engine, const Primitive& primitive, Views views, Options options,
                    const View& product, const Cancel& cancel) {
  const View& dst = views.back();
  if (primitive.sources != Primitive::kExpression) return engine.copy(product, dst, cancel);
  Epilogue then(views, primitive.factors(), options.first(options.size() - primitive.options));
  then.sources[0] = product;
  engine.elementwise(then.expression, dst, cancel);
}

std::span<const Primitive> primitives() { return kPrimitives; }

const Primitive& primitive_named(std::string_view name) {
  const auto found = std::ranges::find(kPrimitives, name, &Primitive::name);
  if (found != std::end(kPrimitives)) return *found;
  throw std::invalid_argument("unknown primitive " + std::string(name));
}

int64_t option_named(std::string_view name) {
  const auto op = std::ranges::find(signatures(), name, &Signature::name);
  if (op != signatures().end()) return op - signatures().begin();
  const auto reduction = std::ranges::find(kReductions, name);
  if (reduction != std::end(kReductions)) return reduction - kReductions;
  throw std::invalid_argument("unknown op " + std::string(name));
}

}  // namespace kw
