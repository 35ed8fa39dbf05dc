// Cuts a range of like items into tasks, and decides how many threads they deserve.
#pragma once

#include <algorithm>

#include "core/context.h"
#include "kernels/simd.h"

namespace kw::KW_ISA {

// A cost is in bytes of memory traffic, or in as many as would take the same time.
inline int workers_for(const Context& context, double cost) {
  constexpr double kCostPerWorker = 256 << 10;  // About what it costs to wake one.
  constexpr double kCostPerWakefulWorker = kCostPerWorker / 4;
  const auto count = [&](double each) {
    return std::clamp<double>(cost / each, 1, context.threads());
  };
  const int few = count(kCostPerWorker), many = count(kCostPerWakefulWorker);
  // Each worker takes scratch, and whether a call fits must not depend on its timing.
  constexpr int64_t kAmpleScratch = 4 << 20;
  const bool has_room = context.memory()->room() > many * kAmpleScratch;
  return many > few && has_room && context.has_helpers_awake() ? many : few;
}

// Calls `run(workers)`. Each worker takes scratch, so if that is refused there may be room for one.
template <class Run>
void run_or_alone(int workers, const Run& run) {
  try {
    run(workers);
  } catch (const OverBudget&) {
    if (workers == 1) throw;
    run(1);
  }
}

class Split {
 public:
  // Every task but the last gets a multiple of `granule` items.
  Split(const Context& context, int64_t items, double item_cost, int64_t granule = 1)
      : context_(context), items_(items), workers_(workers_for(context, items * item_cost)) {
    // Several tasks for each worker even out a late start, and long ones suit the prefetcher.
    const double task_cost =
        std::clamp<double>(items * item_cost / workers_ / 8, 64 << 10, 1 << 20);
    step_ = round_up(static_cast<int64_t>(task_cost / item_cost) + 1, granule);
    workers_ = static_cast<int>(std::min<int64_t>(workers_, ceil_div(items_, step_)));
  }

  int workers() const { return workers_; }

  // Calls `body(begin, end, worker)`.
  template <class Body>
  void run(const Body& body) const {
    context_.parallel_for(ceil_div(items_, step_), workers_, [&](int64_t task, int worker) {
      body(task * step_, std::min(items_, (task + 1) * step_), worker);
    });
  }

 private:
  const Context& context_;
  int64_t items_;
  int workers_;
  int64_t step_;
};

// Scratch memory for each worker, in whole cache lines.
class WorkerScratch {
 public:
  WorkerScratch(const Context& context, int workers, int64_t bytes)
      : step_(round_up(bytes, kCacheLine)), memory_(context.scratch(workers * step_)) {}

  template <class T>
  T* as(int worker) const {
    return reinterpret_cast<T*>(memory_.data() + worker * step_);
  }

 private:
  const int64_t step_;
  const Buffer memory_;
};

}  // namespace kw::KW_ISA
