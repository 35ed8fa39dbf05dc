// A parallel-for that any number of threads may call at once.
#pragma once

#include <atomic>
#include <cstdint>

#include "core/cancel.h"

namespace kw {

// A borrowed `void(int64_t task, int worker)` callable.
class TaskRef {
 public:
  template <class Body>
  TaskRef(const Body& body)
      : body_(&body), call_([](const void* erased, int64_t task, int worker) {
          (*static_cast<const Body*>(erased))(task, worker);
        }) {}

  void operator()(int64_t task, int worker) const { call_(body_, task, worker); }

 private:
  const void* body_;
  void (*call_)(const void*, int64_t, int);
};

// In which order the tasks of a loop start.
enum class Order { kAny, kAscending };

// The caller works on its own loop, and up to `threads - 1` helpers join it while fewer than
// `threads` threads are at work in all. Helpers start at first use, and again in a forked child.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return threads_; }
  // Whether a loop has ended so lately that its helpers still wait for the next without sleeping.
  bool has_helpers_awake() const;

  // Memory that a later loop will read, with an equal share for each worker in order. Threads that
  // wait fetch the start of their shares meanwhile. It needn't stay valid.
  void announce(const std::byte* data, int64_t bytes);

  // See Context::parallel_for.
  void run(int64_t tasks, int workers, Order order, TaskRef body, const Cancel& cancel);

 private:
  class Crew;
  Crew& crew();

  const int threads_;
  std::atomic<Crew*> crew_ = nullptr;
  std::atomic<double> last_loop_end_ = 0;
};

// Lets another thread run. For the body of a wait that should be short.
void yield_cpu();

}  // namespace kw
