// The primitives on one thread pool: checks the arguments, then calls the chosen kernels.
#pragma once

#include <memory>

#include "core/isa.h"

namespace kw {

// `_native.pyi` states what each primitive computes. They throw std::invalid_argument, OverBudget
// or Stopped, and any number of threads may call them.
class Engine {
 public:
  Engine(const Kernels& kernels, int threads, std::shared_ptr<BufferPool> memory,
         int64_t cache_bytes);

  int threads() const { return threads_.threads(); }
  void announce(const std::byte* data, int64_t bytes) { threads_.announce(data, bytes); }
  const std::shared_ptr<BufferPool>& memory() const { return memory_; }
  // One with the same kernels and memory, for a task of this one's. It streams always or never.
  Engine for_one_thread(bool streams) const {
    return {kernels_, 1, memory_, streams ? 0 : int64_t{1} << 60};
  }
  // For the primitives that drive a kernel themselves.
  const Kernels& kernels() const { return kernels_; }
  Context context(const Cancel& cancel) { return {threads_, memory_, cancel, cache_bytes_}; }

  void copy(const View& src, const View& dst, const Cancel& cancel);
  void elementwise(const Expression& expression, const View& dst, const Cancel& cancel);
  void reduce(const Expression& expression, const View& dst, Reduction op, int count,
              const Cancel& cancel);
  void scan(const View& src, const View& dst, int axis, const Cancel& cancel,
            bool multiplies = false);
  void softmax(const View& src, const View& dst, int axis, const Cancel& cancel);
  void normalize(const View& src, const View& weight, const View& bias, const View& eps,
                 const View& dst, int count, bool centred, const Cancel& cancel);
  void gemm(const View& a, const View& b, const View& dst, const Cancel& cancel);
  // The expression's first source is `dst`.
  void gemm_then(const View& a, const View& b, const Expression& expression, const Cancel& cancel);
  // `then` is null, or as the expression of `gemm_then`.
  void quantized_gemm(const View& a, const View& codes, const View& scales, const View& dst,
                      const Expression* then, const Cancel& cancel);
  // `sweep` has the strides, the dilations and the paddings.
  void convolve(const View& src, const View& weight, const View& dst,
                std::span<const int64_t, Convolution::kOptions> sweep, const Expression* then,
                const Cancel& cancel);
  void attention(const View& q, const View& k, const View& v, const View& mask, const View& scale,
                 const View& dst, bool causal, const Cancel& cancel);
  void gather(const View& src, const View& index, const View& dst, int axis, const Cancel& cancel);
  void scatter(const View& index, const View& src, const View& dst, int axis, bool adds,
               const Cancel& cancel);
  void topk(const View& src, const View& values, const View& indices, int axis, bool largest,
            const Cancel& cancel);
  void sort(const View& src, const View& values, const View& indices, int axis, bool descending,
            const Cancel& cancel);
  void search(const View& sorted, const View& values, const View& dst, bool right,
              const Cancel& cancel);
  void require(const View& values, int64_t low, int64_t high, int64_t tag, const Cancel& cancel);

 private:
  class Call;

  const Kernels& kernels_;
  ThreadPool threads_;
  const std::shared_ptr<BufferPool> memory_;
  const int64_t cache_bytes_;
  std::atomic<int> calls_ = 0;
};

}  // namespace kw
