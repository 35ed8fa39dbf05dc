// `batch=True`: runs go in lock step, so that their products read each large operand once.
//
// A run waits at its first product of few rows, in a queue for that operand. Those that are waiting
// when a batch ends make up the next. One of their threads leads it: it merges their next products,
// and then has the pool take each run on to the one after. A run that ends, fails, is stopped or
// meets long work of its own goes back to its own thread.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>

#include "runtime/run.h"

namespace kw {

// In the order of `Batching` in `sessions/call.py`.
enum class Batching {
  kNever,
  kOnce,
  kInLoop,  // It is a turn of a loop, so another will follow at once.
};

class Batches {
 public:
  explicit Batches(Engine& engine) : engine_(engine) {}

  // Takes the run as far as a batch can, and throws as it would alone. `resume` does the rest.
  // Gives the most runs that shared one of its products, itself included.
  int64_t take_part(Run& run, const Cancel& cancel, Batching batching);
  // The runs that have shared a product with another.
  int64_t shared_runs() const { return shared_runs_; }

 private:
  struct Member {
    enum class State { kWaiting, kRunning, kReleased };

    Run& run;
    const Cancel& cancel;
    const bool is_in_loop;
    State state = State::kWaiting;
    bool goes_on = true;
    int64_t batch_size = 1;
    std::exception_ptr error = nullptr;
    std::condition_variable changed = {};
  };

  struct Queue {
    std::vector<Member*> waiting, running;
    bool is_led = false;
    double began = 0;
    // The loops of the last batch that have yet to come back, and until when others wait for them.
    int expected = 0;
    double expected_until = 0;

    double seconds_to_start() const;
  };

  using Lock = std::unique_lock<std::mutex>;

  Queue& queue_for(const std::byte* operand);
  void wait(Queue& queue, Member& member, Lock& lock);
  void lead(Queue& queue, const Member& own, Lock& lock);
  bool step(std::span<Member* const> members);
  void advance(Member& member, std::byte* result);

  Engine& engine_;
  std::mutex mutex_;
  std::map<const std::byte*, Queue> queues_;
  std::atomic<int64_t> shared_runs_ = 0;
};

}  // namespace kw
