#include "core/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "core/clock.h"

namespace kw {
namespace {

// Waking a thread takes tens of microseconds. A caller's next request may come within this time.
constexpr double kSpinSeconds = 300e-6;
// Most waits end sooner than this, and would be stretched by the system call that yields.
constexpr double kTightSpinSeconds = 15e-6;

// How many forks lie between the first process and this one.
std::atomic<int> fork_depth = 0;
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { ++fork_depth; });

template <class Condition>
void spin_until(Condition done) {
  if (done()) return;
  for (double start = now(), spent = 0; !done() && spent < kSpinSeconds; spent = now() - start) {
    if (spent > kTightSpinSeconds) yield_cpu();
  }
}

// The pool's lock is held for nanoseconds, so sleeping on it would cost far more than waiting.
void lock_eagerly(std::unique_lock<std::mutex>& lock) {
  spin_until([&] { return lock.try_lock(); });
  if (!lock) lock.lock();
}

// See ThreadPool::announce.
struct alignas(64) Announcement {
  std::atomic<uintptr_t> start = 0;
  std::atomic<int64_t> share = 0;
};

// How far one worker has fetched its share.
class Fetcher {
 public:
  explicit Fetcher(const Announcement& announced) : announced_(announced) {}

  // Spins, and fetches a little between its looks.
  template <class Condition>
  void fetch_until(int worker, Condition done) {
    spin_until([&] {
      if (done()) return true;
      fetch_some(worker);
      return false;
    });
  }

 private:
  // The most is what the second-level cache can keep beside the current work.
  static constexpr int64_t kLineBytes = 64, kBurstBytes = 4 << 10, kMostBytes = 512 << 10;

  void fetch_some(int worker) {
    const int64_t share = announced_.share.load(std::memory_order_relaxed);
    const uintptr_t start = announced_.start.load(std::memory_order_relaxed) + worker * share;
    if (std::exchange(start_, start) != start) fetched_ = 0;
    const int64_t end = std::min({fetched_ + kBurstBytes, share, kMostBytes});
    for (; fetched_ < end; fetched_ += kLineBytes) {
      __builtin_prefetch(reinterpret_cast<const void*>(start + fetched_), 0, 2);
    }
  }

  const Announcement& announced_;
  uintptr_t start_ = 0;
  int64_t fetched_ = 0;
};

// A range of tasks that is worked on from both ends.
struct alignas(64) Share {
  std::atomic<int64_t> front, back, left;
  bool has_owner = false;

  // The count decides who gets a task, so the ends never cross.
  bool claim() { return left.load() > 0 && left.fetch_sub(1) > 0; }
};

// One parallel loop. It lives on its caller's stack.
//
// A worker starts on its own share, and so meets the same memory as in the last loop: fetching it
// from another core's cache can take longer than the kernel. Then it takes from the others' ends.
class ParallelLoop {
 public:
  ParallelLoop(int64_t tasks, int workers, Order order, TaskRef body, const Cancel& cancel)
      : body_(body),
        cancel_(cancel),
        shares_(workers),
        vacancies_(workers),
        in_order_(order == Order::kAscending) {
    const int parts = in_order_ ? 1 : workers;
    const auto start = [&](int i) { return tasks / parts * i + tasks % parts * i / parts; };
    for (int i = 0; i < parts; ++i) {
      shares_[i].front = start(i);
      shares_[i].back = start(i + 1);
      shares_[i].left = start(i + 1) - start(i);
    }
  }

  int vacancies() const { return vacancies_; }

  bool wants_help() const {
    return vacancies_ > 0 &&
           std::any_of(shares_.rbegin(), shares_.rend(), [](auto& each) { return each.left > 0; });
  }

  // The number of a new worker: the one that it asks for, or else the next that is free.
  int enlist(int worker) {
    while (std::exchange(shares_[worker %= shares_.size()].has_owner, true)) ++worker;
    --vacancies_;
    return worker;
  }

  // A task that was claimed always runs, because a later one may be waiting for it.
  void work(int worker) {
    try {
      const size_t first = in_order_ ? 0 : worker;
      for (size_t i = 0; i < (in_order_ ? 1 : shares_.size()); ++i) {
        Share& share = shares_[(first + i) % shares_.size()];
        for (; share.claim(); cancel_.throw_if_stopped()) {
          body_(i == 0 ? share.front++ : --share.back, worker);
        }
      }
    } catch (...) {
      for (Share& share : shares_) share.left = 0;
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  void rethrow_if_failed() const {
    if (error_) std::rethrow_exception(error_);
  }

  std::atomic<int> helping = 0;

 private:
  const TaskRef body_;
  const Cancel& cancel_;
  std::vector<Share> shares_;
  int vacancies_;
  const bool in_order_;
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_ = nullptr;
};

}  // namespace

// The helper threads and all that they share, none of which survives a fork.
class ThreadPool::Crew {
 public:
  explicit Crew(int threads) : threads_(threads) {
    try {
      for (int i = 1; i < threads; ++i) helpers_.emplace_back([this, i] { help(i); });
    } catch (const std::system_error&) {
      // The process is at its thread limit. Loops finish with any number of helpers.
    }
  }

  ~Crew() {
    {
      const std::lock_guard lock(mutex_);
      closing_ = true;
    }
    work_posted_.notify_all();
    for (std::thread& helper : helpers_) helper.join();
  }

  bool in_this_process() const { return fork_depth_ == fork_depth; }

  Announcement announced;

  void run(ParallelLoop& loop) {
    const int worker = loop.enlist(0);
    std::unique_lock lock(mutex_, std::defer_lock);
    lock_eagerly(lock);
    loops_.push_back(&loop);
    ++working_;
    unlock_and_recruit(lock);

    loop.work(worker);

    lock_eagerly(lock);
    std::erase(loops_, &loop);
    --working_;
    unlock_and_recruit(lock);

    const auto alone = [&] { return loop.helping == 0; };
    Fetcher(announced).fetch_until(worker, alone);
    if (alone()) return;
    lock.lock();
    helper_left_.wait(lock, alone);
  }

 private:
  ParallelLoop* open_loop() const {
    if (working_ >= threads_) return nullptr;
    const auto found = std::ranges::find_if(loops_, &ParallelLoop::wants_help);
    return found == loops_.end() ? nullptr : *found;
  }

  // Each recruit wakes two more, so that no thread pays for waking them all.
  void unlock_and_recruit(std::unique_lock<std::mutex>& lock) {
    const ParallelLoop* loop = open_loop();
    const int wanted = loop ? std::min({2, loop->vacancies(), threads_ - working_}) : 0;
    const int sleepers_wanted = wanted - spinning_;
    if (loop) ++posts_;
    lock.unlock();
    for (int i = 0; i < sleepers_wanted; ++i) work_posted_.notify_one();
  }

  // A helper keeps its number from one loop to the next, if it can.
  void help(int worker) {
    Fetcher fetcher(announced);
    std::unique_lock lock(mutex_);
    while (!closing_) {
      if (ParallelLoop* loop = open_loop()) {
        worker = loop->enlist(worker);
        join(*loop, worker, lock);
        continue;
      }
      const uint64_t seen = posts_;
      ++spinning_;
      lock.unlock();
      fetcher.fetch_until(worker, [&] { return posts_ != seen; });
      lock_eagerly(lock);
      --spinning_;
      if (!closing_ && !open_loop()) work_posted_.wait(lock);
    }
  }

  void join(ParallelLoop& loop, int worker, std::unique_lock<std::mutex>& lock) {
    ++loop.helping;
    ++working_;
    unlock_and_recruit(lock);
    loop.work(worker);
    lock_eagerly(lock);
    --working_;
    if (--loop.helping == 0) helper_left_.notify_all();  // The loop may be gone from here on.
  }

  const int threads_;
  const int fork_depth_ = fork_depth;
  std::mutex mutex_;
  std::condition_variable work_posted_;
  std::condition_variable helper_left_;
  std::vector<ParallelLoop*> loops_;
  int working_ = 0;  // Callers and helpers inside a loop.
  int spinning_ = 0;
  bool closing_ = false;
  alignas(64) std::atomic<uint64_t> posts_ = 0;  // What spinning helpers watch.
  std::vector<std::thread> helpers_;
};

ThreadPool::ThreadPool(int threads) : threads_(threads) {}

// A parent's crew is left alone: its threads don't exist here, and its lock may be held for good.
ThreadPool::~ThreadPool() {
  if (Crew* crew = crew_; crew && crew->in_this_process()) delete crew;
}

ThreadPool::Crew& ThreadPool::crew() {
  Crew* crew = crew_;
  if (crew && crew->in_this_process()) return *crew;
  auto fresh = std::make_unique<Crew>(threads_);
  return crew_.compare_exchange_strong(crew, fresh.get()) ? *fresh.release() : *crew;
}

void ThreadPool::run(int64_t tasks, int workers, Order order, TaskRef body, const Cancel& cancel) {
  workers = static_cast<int>(std::min<int64_t>({workers, threads_, tasks}));
  if (workers <= 1) {
    for (int64_t task = 0; task < tasks; ++task) {
      cancel.throw_if_stopped();
      body(task, 0);
    }
    return;
  }
  ParallelLoop loop(tasks, workers, order, body, cancel);
  crew().run(loop);
  last_loop_end_.store(now(), std::memory_order_relaxed);
  loop.rethrow_if_failed();
}

void ThreadPool::announce(const std::byte* data, int64_t bytes) {
  if (Crew* crew = crew_) {
    crew->announced.start.store(reinterpret_cast<uintptr_t>(data), std::memory_order_relaxed);
    crew->announced.share.store(bytes / threads_, std::memory_order_relaxed);
  }
}

bool ThreadPool::has_helpers_awake() const {
  return now() - last_loop_end_.load(std::memory_order_relaxed) < kSpinSeconds;
}

void yield_cpu() { std::this_thread::yield(); }

}  // namespace kw
