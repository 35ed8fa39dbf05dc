// What a kernel may use during one call: threads, scratch memory and the stop flag.
#pragma once

#include <cstdint>
#include <memory>

#include "core/buffer_pool.h"
#include "core/cancel.h"
#include "core/thread_pool.h"

namespace kw {

class Context {
 public:
  Context(ThreadPool& threads, const std::shared_ptr<BufferPool>& memory, const Cancel& cancel)
      : threads_(threads), memory_(memory), cancel_(cancel) {}

  int threads() const { return threads_.threads(); }

  // Runs `body(task, worker)` for each task below `tasks`, on at most `workers` threads; with one,
  // nothing is woken. `worker` is below `workers` and belongs to one thread, so it can index
  // scratch. Tasks start in order, but the caller may get no help, so one may wait only for an
  // earlier one. Throws Stopped between tasks, or what `body` threw.
  void parallel_for(int64_t tasks, int workers, TaskRef body) const {
    threads_.run(tasks, workers, body, cancel_);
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
};

}  // namespace kw
