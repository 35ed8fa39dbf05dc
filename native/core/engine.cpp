#include "core/engine.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace kw {
namespace {

void expect(bool holds, const char* message) {
  if (!holds) throw std::invalid_argument(message);
}

bool same_shape(const View& a, const View& b) {
  return a.rank == b.rank && std::equal(a.shape, a.shape + a.rank, b.shape);
}

// The same but along one axis.
bool same_around(const View& a, const View& b, int axis) {
  if (a.rank != b.rank) return false;
  for (int d = 0; d < a.rank; ++d) {
    if (d != axis && a.shape[d] != b.shape[d]) return false;
  }
  return true;
}

// Whether `view` has the first `count` sizes of `like`, and then these.
bool has_shape(const View& view, const View& like, int count, std::initializer_list<int64_t> rest) {
  return view.rank == count + std::ssize(rest) &&
         std::equal(like.shape, like.shape + count, view.shape) &&
         std::equal(rest.begin(), rest.end(), view.shape + count);
}

bool is_index(DType dtype) { return dtype == DType::kInt32 || dtype == DType::kInt64; }

void check_expression(const Expression& expression) {
  const auto& [sources, nodes] = expression;
  expect(!sources.empty() && sources.size() <= kMostSources && nodes.size() <= kMostNodes,
         "an expression has too many sources or nodes, or no source");
  for (const View& source : sources) {
    expect(same_shape(source, sources[0]), "an expression's sources must have one shape");
  }
  check_nodes(expression);
}

void check_epilogue(const Expression& expression) {
  check_expression(expression);
  expect(!expression.nodes.empty() && expression.dtype() == expression.sources[0].dtype,
         "a product's expression must have a node, and dst's dtype");
}

// Whether its last dimensions are contiguous and of this shape, and any others only repeat them.
bool repeats_dense(const View& view, std::initializer_list<int64_t> shape) {
  const int leading = view.rank - std::ssize(shape);
  if (leading < 0 || !has_shape(view, view, leading, shape) || view.size() == 0) return false;
  const View once = view.unbroadcast();
  return once.is_contiguous() && once.size() == view.size(leading, view.rank) &&
         once.size(0, leading) == 1;
}

bool folds(Reduction op, DType from, DType to) {
  if (op == Reduction::kMax || op == Reduction::kMin) return to == from && !is_wide_unsigned(from);
  if (op == Reduction::kArgmax || op == Reduction::kArgmin) {
    return to == DType::kInt64 && !is_wide_unsigned(from);
  }
  const bool keeps = to == from || (is_half(from) && to == DType::kFloat32);
  if (op == Reduction::kDeviations) return is_float(from) && (keeps || to == DType::kFloat64);
  return is_number(from) && keeps;
}

void check_ranking(const View& src, const View& values, const View& indices, int axis) {
  expect(same_shape(values, indices) && same_around(values, src, axis) &&
             (src.rank == 0 || values.shape[axis] <= src.shape[axis]),
         "values and indices must have src's shape, or be shorter along the axis");
  expect(values.dtype == src.dtype && indices.dtype == DType::kInt64,
         "values must have src's dtype, and indices must be int64");
  expect(values.is_contiguous() && indices.is_contiguous(),
         "values and indices must be contiguous");
}

void check_product(const View& a, const View& b, const View& dst) {
  const int rank = dst.rank, row = rank - 2, column = rank - 1;
  expect(rank >= 2 && a.rank == rank && b.rank == rank,
         "gemm: a, b and dst must have one rank, of 2 or more");
  expect(std::equal(dst.shape, dst.shape + row + 1, a.shape) &&
             std::equal(dst.shape, dst.shape + row, b.shape) && a.shape[column] == b.shape[row] &&
             b.shape[column] == dst.shape[column],
         "gemm: a, b and dst must be [..., m, k], [..., k, n] and [..., m, n]");
  expect(is_number(dst.dtype), "gemm: dst can't be bool, uint16, uint32 or uint64");
  expect(dst.is_contiguous(), "gemm: dst must be contiguous");
}

// A rank-0 view counts as one element along one axis.
View with_an_axis(View view) {
  if (view.rank == 0) view.shape[0] = view.strides[0] = view.rank = 1;
  return view;
}

int from_the_front(int axis, const View& view) {
  const int rank = std::max(view.rank, 1);
  expect(-rank <= axis && axis < rank, "axis is out of range");
  return axis < 0 ? axis + rank : axis;
}

}  // namespace

Engine::Engine(const Kernels& kernels, int threads, std::shared_ptr<BufferPool> memory,
               int64_t cache_bytes)
    : kernels_(kernels), threads_(threads), memory_(std::move(memory)), cache_bytes_(cache_bytes) {
  expect(threads >= 1, "threads must be at least 1");
}

// The context of a kernel that is running. Those that run at once split the cache.
class Engine::Call : public Context {
 public:
  Call(Engine& engine, const Cancel& cancel)
      : Context(engine.threads_, engine.memory_, cancel,
                engine.cache_bytes_ / std::min(engine.calls_ + 1, engine.threads())),
        calls_(engine.calls_) {
    cancel.throw_if_stopped();
    ++calls_;
  }
  Call(const Call&) = delete;
  ~Call() { --calls_; }

 private:
  std::atomic<int>& calls_;
};

void Engine::copy(const View& src, const View& dst, const Cancel& cancel) {
  expect(same_shape(src, dst), "copy: src and dst must have one shape");
  if (dst.size() > 0) kernels_.copy(Call(*this, cancel), src, dst);
}

void Engine::scan(const View& src, const View& dst, int axis, const Cancel& cancel,
                  bool multiplies) {
  expect(same_shape(src, dst), "scan: src and dst must have one shape");
  expect(dst.is_contiguous(), "scan: dst must be contiguous");
  axis = from_the_front(axis, src);
  if (dst.size() > 0)
    kernels_.scan(Call(*this, cancel), with_an_axis(src), with_an_axis(dst), axis, multiplies);
}

void Engine::elementwise(const Expression& expression, const View& dst, const Cancel& cancel) {
  check_expression(expression);
  expect(same_shape(expression.sources[0], dst) && expression.dtype() == dst.dtype,
         "elementwise: dst must have the expression's shape and dtype");
  expect(dst.is_contiguous(), "elementwise: dst must be contiguous");
  if (dst.size() > 0) kernels_.elementwise(Call(*this, cancel), expression, dst);
}

void Engine::reduce(const Expression& expression, const View& dst, Reduction op, int count,
                    const Cancel& cancel) {
  check_expression(expression);
  const View& values = expression.sources[0];
  expect(0 <= count && count <= values.rank && has_shape(dst, values, values.rank - count, {}),
         "reduce: dst must have the sources' shape without the last `count` dimensions");
  expect(folds(op, expression.dtype(), dst.dtype), "reduce: the op doesn't take these dtypes");
  expect(dst.is_contiguous(), "reduce: dst must be contiguous");
  if (dst.size() == 0) return;
  if (values.size() > 0) return kernels_.reduce(Call(*this, cancel), expression, dst, op, count);

  expect(op == Reduction::kSum || op == Reduction::kProd || op == Reduction::kDeviations,
         "reduce: an empty line has no extreme");
  std::byte neutral{op == Reduction::kProd};
  View filling{&neutral, DType::kBool, dst.rank, {}, {}};
  std::copy_n(dst.shape, dst.rank, filling.shape);
  copy(filling, dst, cancel);
}

void Engine::normalize(const View& src, const View& weight, const View& bias, const View& eps,
                       const View& dst, int count, bool centred, const Cancel& cancel) {
  expect(same_shape(src, dst) && same_shape(weight, dst) && same_shape(bias, dst) &&
             same_shape(eps, dst) && 0 <= count && count <= dst.rank,
         "normalize: the views must have one shape, of at least `count` dimensions");
  expect(is_float(dst.dtype) && dst.dtype != DType::kFloat64 && eps.dtype == DType::kFloat32,
         "normalize: dst must be float32 or a 16-bit float, and eps float32");
  expect(dst.is_contiguous(), "normalize: dst must be contiguous");
  if (dst.size() == 0) return;
  kernels_.normalize(Call(*this, cancel), src, weight, bias, eps, dst, count, centred);
}

void Engine::gemm(const View& a, const View& b, const View& dst, const Cancel& cancel) {
  check_product(a, b, dst);
  if (dst.size() > 0) kernels_.gemm(Call(*this, cancel), a, b, dst, nullptr);
}

void Engine::gemm_then(const View& a, const View& b, const Expression& expression,
                       const Cancel& cancel) {
  check_epilogue(expression);
  const View& dst = expression.sources[0];
  check_product(a, b, dst);
  expect(a.shape[a.rank - 1] > 0, "gemm_then: the depth can't be 0");
  if (dst.size() > 0) kernels_.gemm(Call(*this, cancel), a, b, dst, &expression);
}

void Engine::quantized_gemm(const View& a, const View& codes, const View& scales, const View& dst,
                            const Expression* then, const Cancel& cancel) {
  constexpr int64_t kPanel = QuantizedWeight::kPanel, kGroup = QuantizedWeight::kGroup;
  const int last = dst.rank - 1;
  expect(last >= 1 && same_around(a, dst, last) && a.shape[last] > 0 && codes.rank >= 5,
         "quantized_gemm: a and dst must be matrices with the same rows, and the depth can't be 0");
  expect(a.dtype == DType::kFloat32 && dst.dtype == DType::kFloat32 &&
             codes.dtype == DType::kUInt8 && scales.dtype == DType::kBFloat16,
         "quantized_gemm: a and dst must be float32, codes uint8 and scales bfloat16");
  if (dst.size() == 0) return;
  const int64_t panels = (dst.shape[last] - 1) / kPanel + 1,
                groups = (a.shape[last] - 1) / kGroup + 1;
  const int bits = codes.shape[codes.rank - 3] == 4 ? 4 : 8;
  expect(repeats_dense(codes, {panels, groups, bits, kPanel, 4}) &&
             repeats_dense(scales, {panels, groups, kPanel}),
         "quantized_gemm: codes and scales must be one contiguous weight that fits a and dst");
  expect(dst.is_contiguous() && (a.strides[last] == 1 || a.shape[last] == 1),
         "quantized_gemm: dst, and each row of a, must be contiguous");
  if (then) check_epilogue(*then);
  kernels_.quantized_gemm(Call(*this, cancel), a, {codes.data, scales.data, bits, groups}, dst,
                          then);
}

void Engine::convolve(const View& src, const View& weight, const View& dst,
                      std::span<const int64_t, Convolution::kOptions> sweep, const Expression* then,
                      const Cancel& cancel) {
  constexpr int64_t kPanel = Convolution::kPanel, kFarthest = 1 << 20;
  const int last = dst.rank - 1;
  expect(last >= 2 && src.rank == dst.rank && weight.rank >= 6 &&
             std::equal(src.shape, src.shape + last - 2, dst.shape),
         "convolve: src and dst must be images with the same batch, and weight have 6 dimensions");
  expect(src.dtype == DType::kFloat32 && weight.dtype == src.dtype && dst.dtype == src.dtype,
         "convolve: the views must be float32");
  for (size_t i = 0; i < sweep.size(); ++i) {
    expect((i < 4) <= sweep[i] && sweep[i] <= kFarthest,
           "convolve: a stride, dilation or padding is out of range");
  }
  if (dst.size() == 0) return;
  const int64_t* sizes = weight.shape + weight.rank - 6;
  const int64_t groups = std::max<int64_t>(sizes[0], 1), filters = dst.shape[last] / groups;
  const int64_t panels = (filters + kPanel - 1) / kPanel, channels = src.shape[last];
  expect(repeats_dense(weight, {groups, panels, sizes[2], sizes[3], sizes[4], kPanel}),
         "convolve: weight must be one contiguous, packed weight with dst's channels");
  const bool is_depthwise = groups * sizes[4] == 1 && channels > 1 && channels == filters;
  expect(groups * filters == dst.shape[last] && (is_depthwise || groups * sizes[4] == channels),
         "convolve: src and dst must have the weight's channels");
  expect(dst.is_contiguous() && (src.strides[last] == 1 || channels == 1 || src.size() == 0),
         "convolve: dst, and each pixel of src, must be contiguous");
  if (then) check_epilogue(*then);
  const Convolution convolution = {.weight = weight.data,
                                   .groups = groups,
                                   .kernel = {sizes[2], sizes[3]},
                                   .channels = sizes[4],
                                   .is_depthwise = is_depthwise,
                                   .stride = {sweep[0], sweep[1]},
                                   .dilation = {sweep[2], sweep[3]},
                                   .padding = {sweep[4], sweep[5]}};
  kernels_.convolve(Call(*this, cancel), convolution, src, dst, then);
}

void Engine::attention(const View& q, const View& k, const View& v, const View& mask,
                       const View& scale, const View& dst, bool causal, const Cancel& cancel) {
  const int batch = dst.rank - 2;
  expect(batch >= 0 && k.rank == dst.rank, "attention: k and dst must have one rank, of 2 or more");
  const int64_t queries = dst.shape[batch], keys = k.shape[batch], width = k.shape[batch + 1];
  expect(has_shape(q, dst, batch, {queries, width}) && has_shape(k, dst, batch, {keys, width}) &&
             has_shape(v, dst, batch, {keys, dst.shape[batch + 1]}) &&
             has_shape(mask, dst, batch, {queries, keys}) && has_shape(scale, dst, batch, {}),
         "attention: the shapes don't fit together");
  expect(
      is_float(dst.dtype) && q.dtype == dst.dtype && k.dtype == dst.dtype && v.dtype == dst.dtype,
      "attention: q, k, v and dst must have one float dtype");
  expect((mask.dtype == DType::kBool || is_float(mask.dtype)) &&
             scale.dtype == (is_half(dst.dtype) ? DType::kFloat32 : dst.dtype),
         "attention: mask must be bool or a float, and scale float32, or float64 for float64");
  expect(dst.is_contiguous(), "attention: dst must be contiguous");
  if (dst.size() > 0) kernels_.attention(Call(*this, cancel), q, k, v, mask, scale, dst, causal);
}

void Engine::gather(const View& src, const View& index, const View& dst, int axis,
                    const Cancel& cancel) {
  axis = from_the_front(axis, dst);
  expect(same_shape(index, dst) && same_around(src, dst, axis),
         "gather: index must have dst's shape, and so must src except along the axis");
  expect(is_index(index.dtype) && src.dtype == dst.dtype,
         "gather: index must be int32 or int64, and src must have dst's dtype");
  expect(dst.is_contiguous(), "gather: dst must be contiguous");
  if (dst.size() == 0) return;
  expect(src.size() > 0, "gather: src is empty");
  kernels_.gather(Call(*this, cancel), with_an_axis(src), with_an_axis(index), with_an_axis(dst),
                  axis);
}

void Engine::scatter(const View& index, const View& src, const View& dst, int axis, bool adds,
                     const Cancel& cancel) {
  axis = from_the_front(axis, dst);
  expect(same_shape(index, src) && same_around(src, dst, axis),
         "scatter: index must have src's shape, and so must dst except along the axis");
  expect(is_index(index.dtype) && src.dtype == dst.dtype && !(adds && is_wide_unsigned(dst.dtype)),
         "scatter: index must be int32 or int64, and src must have dst's dtype");
  expect(dst.is_contiguous(), "scatter: dst must be contiguous");
  if (src.size() == 0) return;
  expect(dst.size() > 0, "scatter: dst is empty");
  kernels_.scatter(Call(*this, cancel), with_an_axis(index), with_an_axis(src), with_an_axis(dst),
                   axis, adds);
}

void Engine::softmax(const View& src, const View& dst, int axis, const Cancel& cancel) {
  expect(same_shape(src, dst), "softmax: src and dst must have one shape");
  expect(src.dtype == dst.dtype && is_float(dst.dtype),
         "softmax: src and dst must have one float dtype");
  expect(dst.is_contiguous(), "softmax: dst must be contiguous");
  axis = from_the_front(axis, src);
  if (dst.size() > 0)
    kernels_.softmax(Call(*this, cancel), with_an_axis(src), with_an_axis(dst), axis);
}

void Engine::topk(const View& src, const View& values, const View& indices, int axis, bool largest,
                  const Cancel& cancel) {
  axis = from_the_front(axis, src);
  check_ranking(src, values, indices, axis);
  expect(is_number(src.dtype), "topk: the dtype can't be bool, uint16, uint32 or uint64");
  if (values.size() == 0) return;
  kernels_.topk(Call(*this, cancel), with_an_axis(src), with_an_axis(values), with_an_axis(indices),
                axis, largest);
}

void Engine::sort(const View& src, const View& values, const View& indices, int axis,
                  bool descending, const Cancel& cancel) {
  axis = from_the_front(axis, src);
  check_ranking(src, values, indices, axis);
  expect(same_shape(src, values), "sort: values must have src's shape");
  if (values.size() == 0) return;
  kernels_.sort(Call(*this, cancel), with_an_axis(src), with_an_axis(values), with_an_axis(indices),
                axis, descending);
}

void Engine::search(const View& sorted, const View& values, const View& dst, bool right,
                    const Cancel& cancel) {
  expect(dst.rank > 0 && same_shape(values, dst) && same_around(sorted, dst, dst.rank - 1),
         "search: values must have dst's shape, and so must sorted except in the last dimension");
  expect(sorted.dtype == values.dtype && is_number(values.dtype) && dst.dtype == DType::kInt64,
         "search: sorted and values must have one dtype, of numbers, and dst must be int64");
  expect(dst.is_contiguous(), "search: dst must be contiguous");
  if (dst.size() > 0) kernels_.search(Call(*this, cancel), sorted, values, dst, right);
}

void Engine::require(const View& values, int64_t low, int64_t high, int64_t tag,
                     const Cancel& cancel) {
  expect(!is_float(values.dtype), "require: values can't be floats");
  if (values.size() > 0) kernels_.require(Call(*this, cancel), values, low, high, tag);
}

}  // namespace kw
