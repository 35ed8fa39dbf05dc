#include "core/engine.h"

#include <algorithm>
#include <stdexcept>

namespace kw {
namespace {

void require(bool holds, const char* message) {
  if (!holds) throw std::invalid_argument(message);
}

bool same_shape(const View& a, const View& b) {
  return a.rank == b.rank && std::equal(a.shape, a.shape + a.rank, b.shape);
}

// A rank-0 view counts as one element along one axis.
View with_an_axis(View view) {
  if (view.rank == 0) view.shape[0] = view.strides[0] = view.rank = 1;
  return view;
}

int from_the_front(int axis, const View& view) {
  const int rank = std::max(view.rank, 1);
  require(-rank <= axis && axis < rank, "axis is out of range");
  return axis < 0 ? axis + rank : axis;
}

}  // namespace

Engine::Engine(const Kernels& kernels, int threads, std::shared_ptr<BufferPool> memory,
               int64_t cache_bytes)
    : kernels_(kernels), threads_(threads), memory_(std::move(memory)), cache_bytes_(cache_bytes) {
  require(threads >= 1, "threads must be at least 1");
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
  require(same_shape(src, dst), "copy: src and dst must have one shape");
  if (dst.size() > 0) kernels_.copy(Call(*this, cancel), src, dst);
}

void Engine::scan(const View& src, const View& dst, int axis, const Cancel& cancel) {
  require(same_shape(src, dst), "scan: src and dst must have one shape");
  require(dst.is_contiguous(), "scan: dst must be contiguous");
  axis = from_the_front(axis, src);
  if (dst.size() > 0)
    kernels_.scan(Call(*this, cancel), with_an_axis(src), with_an_axis(dst), axis);
}

void Engine::select(const View& condition, const View& a, const View& b, const View& dst,
                    const Cancel& cancel) {
  require(same_shape(condition, dst) && same_shape(a, dst) && same_shape(b, dst),
          "select: condition, a, b and dst must have one shape");
  require(condition.dtype == DType::kBool || condition.dtype == DType::kUInt8,
          "select: condition must be bool or uint8");
  require(a.dtype == dst.dtype && b.dtype == dst.dtype, "select: a, b and dst must have one dtype");
  require(dst.is_contiguous(), "select: dst must be contiguous");
  if (dst.size() > 0) kernels_.select(Call(*this, cancel), condition, a, b, dst);
}

void Engine::gemm(const View& a, const View& b, const View& dst, const Cancel& cancel) {
  const int rank = dst.rank, row = rank - 2, column = rank - 1;
  require(rank >= 2 && a.rank == rank && b.rank == rank,
          "gemm: a, b and dst must have one rank, of 2 or more");
  require(std::equal(dst.shape, dst.shape + row + 1, a.shape) &&
              std::equal(dst.shape, dst.shape + row, b.shape) && a.shape[column] == b.shape[row] &&
              b.shape[column] == dst.shape[column],
          "gemm: a, b and dst must be [..., m, k], [..., k, n] and [..., m, n]");
  require(a.dtype == dst.dtype && b.dtype == dst.dtype, "gemm: a, b and dst must have one dtype");
  require(dst.dtype != DType::kBool && !is_wide_unsigned(dst.dtype),
          "gemm: the dtype can't be bool, uint16, uint32 or uint64");
  require(dst.is_contiguous(), "gemm: dst must be contiguous");
  if (dst.size() > 0) kernels_.gemm(Call(*this, cancel), a, b, dst);
}

void Engine::binary(const View& a, const View& b, const View& dst, BinaryOp op,
                    const Cancel& cancel) {
  const bool scales_half = is_half(a.dtype) && (op == BinaryOp::kMul || op == BinaryOp::kDiv);
  require(same_shape(a, dst) && same_shape(b, dst), "binary: a, b and dst must have one shape");
  require(b.dtype == a.dtype || (scales_half && b.dtype == DType::kFloat32),
          "binary: b must have a's dtype, or be float32 in the mul or div of a 16-bit float");
  require(dst.dtype == (is_comparison(op) ? DType::kBool : a.dtype),
          "binary: dst must be bool for a comparison, and otherwise have a's dtype");
  require(!is_wide_unsigned(a.dtype), "binary: the dtype can't be uint16, uint32 or uint64");
  require(op != BinaryOp::kDiv || is_float(a.dtype), "binary: div is for floats");
  require(op != BinaryOp::kSub || a.dtype != DType::kBool, "binary: bool has no sub");
  require(dst.is_contiguous(), "binary: dst must be contiguous");
  if (dst.size() > 0) kernels_.binary(Call(*this, cancel), a, b, dst, op);
}

void Engine::softmax(const View& src, const View& dst, int axis, const Cancel& cancel) {
  require(same_shape(src, dst), "softmax: src and dst must have one shape");
  require(src.dtype == dst.dtype && is_float(dst.dtype),
          "softmax: src and dst must have one float dtype");
  require(dst.is_contiguous(), "softmax: dst must be contiguous");
  axis = from_the_front(axis, src);
  if (dst.size() > 0)
    kernels_.softmax(Call(*this, cancel), with_an_axis(src), with_an_axis(dst), axis);
}

void Engine::topk(const View& src, const View& values, const View& indices, int axis, bool largest,
                  const Cancel& cancel) {
  axis = from_the_front(axis, src);
  require(same_shape(values, indices) && values.rank == src.rank,
          "topk: values and indices must have one shape, of src's rank");
  for (int d = 0; d < src.rank; ++d) {
    require(d == axis ? values.shape[d] <= src.shape[d] : values.shape[d] == src.shape[d],
            "topk: values must have src's shape, or be shorter along the axis");
  }
  require(values.dtype == src.dtype && indices.dtype == DType::kInt64,
          "topk: values must have src's dtype, and indices must be int64");
  require(src.dtype != DType::kBool && !is_wide_unsigned(src.dtype),
          "topk: the dtype can't be bool, uint16, uint32 or uint64");
  require(values.is_contiguous() && indices.is_contiguous(),
          "topk: values and indices must be contiguous");
  if (values.size() == 0) return;
  kernels_.topk(Call(*this, cancel), with_an_axis(src), with_an_axis(values), with_an_axis(indices),
                axis, largest);
}

}  // namespace kw
