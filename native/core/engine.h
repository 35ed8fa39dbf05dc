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
  const std::shared_ptr<BufferPool>& memory() const { return memory_; }

  void copy(const View& src, const View& dst, const Cancel& cancel);
  void scan(const View& src, const View& dst, int axis, const Cancel& cancel);
  void select(const View& condition, const View& a, const View& b, const View& dst,
              const Cancel& cancel);
  void gemm(const View& a, const View& b, const View& dst, const Cancel& cancel);
  void binary(const View& a, const View& b, const View& dst, BinaryOp op, const Cancel& cancel);
  void softmax(const View& src, const View& dst, int axis, const Cancel& cancel);
  void topk(const View& src, const View& values, const View& indices, int axis, bool largest,
            const Cancel& cancel);

 private:
  class Call;

  const Kernels& kernels_;
  ThreadPool threads_;
  const std::shared_ptr<BufferPool> memory_;
  const int64_t cache_bytes_;
  std::atomic<int> calls_ = 0;
};

}  // namespace kw
