// What a kernel may use during one call: threads, cache, scratch memory and the stop flag.
#pragma once

#include <cstdint>
#include <memory>

#include "core/buffer_pool.h"
#include "core/cancel.h"
#include "core/thread_pool.h"

namespace kw {

class Context {
 public:
  Context(ThreadPool& threads, const std::shared_ptr<BufferPool>& memory, const Cancel& cancel,
          int64_t cache_bytes)
      : threads_(threads), memory_(memory), cancel_(cancel), cache_bytes_(cache_bytes) {}

  int threads() const { return threads_.threads(); }
  bool has_helpers_awake() const { return threads_.has_helpers_awake(); }

  // An ordinary store first reads the line that it overwrites. Stores that bypass the cache are
  // faster once a kernel's inputs and output, `footprint` bytes together, clearly overflow
  // its part of it.
  bool worth_streaming(int64_t footprint) const { return footprint > 1.25 * cache_bytes_; }

  // Runs `body(task, worker)` for each task below `tasks`, on at most `workers` threads; with one,
  // nothing is woken. `worker` is below `workers` and belongs to one thread, so it can index
  // scratch. Throws Stopped between tasks, or what `body` threw.
  void parallel_for(int64_t tasks, int workers, TaskRef body) const {
    threads_.run(tasks, workers, Order::kAny, body, cancel_);
  }

  // The same, with tasks that start in order, so that one may wait for an earlier one.
  void parallel_for_in_order(int64_t tasks, int workers, TaskRef body) const {
    threads_.run(tasks, workers, Order::kAscending, body, cancel_);
  }

  // For a task that can run for more than a few milliseconds.
  void throw_if_stopped() const { cancel_.throw_if_stopped(); }

  // Uninitialised, 64-byte aligned and charged to the budget. Throws OverBudget.
  Buffer scratch(int64_t bytes) const;
  const std::shared_ptr<BufferPool>& memory() const { return memory_; }

 private:
  ThreadPool& threads_;
  const std::shared_ptr<BufferPool>& memory_;
  const Cancel& cancel_;
  const int64_t cache_bytes_;
};

}  // namespace kw
