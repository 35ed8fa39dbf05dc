#include "core/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "core/clock.h"

namespace kw {
namespace {

// Waking a thread takes tens of microseconds, and so does Python between two kernels of a program.
constexpr double kSpinSeconds = 100e-6;

// How many forks lie between the first process and this one.
std::atomic<int> fork_depth = 0;
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { ++fork_depth; });

template <class Condition>
void spin_until(Condition done) {
  const double deadline = now() + kSpinSeconds;
  while (!done() && now() < deadline) yield_cpu();
}

// The pool's lock is held for nanoseconds, so sleeping on it would cost far more than waiting.
void lock_eagerly(std::unique_lock<std::mutex>& lock) {
  spin_until([&] { return lock.try_lock(); });
  if (!lock) lock.lock();
}

// One parallel loop. It lives on its caller's stack.
struct Job {
  const int64_t tasks;
  const int workers;
  const TaskRef body;
  const Cancel& cancel;
  int joined = 1;
  std::atomic<int> helping = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr error = nullptr;
  alignas(64) std::atomic<int64_t> next = 0;

  bool wants_help() const { return joined < workers && next.load() < tasks; }

  // A task that was claimed always runs, because a later one may be waiting for it.
  void work(int worker) {
    try {
      for (int64_t task; (task = next.fetch_add(1)) < tasks; cancel.throw_if_stopped()) {
        body(task, worker);
      }
    } catch (...) {
      next = tasks;
      if (!failed.exchange(true)) error = std::current_exception();
    }
  }
};

}  // namespace

// The helper threads and all that they share, none of which survives a fork.
class ThreadPool::Crew {
 public:
  explicit Crew(int threads) : threads_(threads) {
    try {
      for (int i = 1; i < threads; ++i) helpers_.emplace_back([this] { help(); });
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

  void run(Job& job) {
    std::unique_lock lock(mutex_, std::defer_lock);
    lock_eagerly(lock);
    jobs_.push_back(&job);
    ++working_;
    unlock_and_recruit(lock);

    job.work(0);

    lock_eagerly(lock);
    std::erase(jobs_, &job);
    --working_;
    unlock_and_recruit(lock);

    const auto alone = [&] { return job.helping == 0; };
    spin_until(alone);
    if (alone()) return;
    lock.lock();
    helper_left_.wait(lock, alone);
  }

 private:
  Job* open_job() const {
    if (working_ >= threads_) return nullptr;
    const auto found = std::ranges::find_if(jobs_, &Job::wants_help);
    return found == jobs_.end() ? nullptr : *found;
  }

  // Each recruit wakes two more, so that no thread pays for waking them all.
  void unlock_and_recruit(std::unique_lock<std::mutex>& lock) {
    const Job* job = open_job();
    const int wanted = job ? std::min({2, job->workers - job->joined, threads_ - working_}) : 0;
    const int sleepers_wanted = wanted - spinning_;
    if (job) ++posts_;
    lock.unlock();
    for (int i = 0; i < sleepers_wanted; ++i) work_posted_.notify_one();
  }

  void help() {
    std::unique_lock lock(mutex_);
    while (!closing_) {
      if (Job* job = open_job()) {
        join(*job, lock);
        continue;
      }
      const uint64_t seen = posts_;
      ++spinning_;
      lock.unlock();
      spin_until([&] { return posts_ != seen; });
      lock_eagerly(lock);
      --spinning_;
      if (!closing_ && !open_job()) work_posted_.wait(lock);
    }
  }

  void join(Job& job, std::unique_lock<std::mutex>& lock) {
    const int worker = job.joined++;
    ++job.helping;
    ++working_;
    unlock_and_recruit(lock);
    job.work(worker);
    lock_eagerly(lock);
    --working_;
    if (--job.helping == 0) helper_left_.notify_all();  // The job may be gone from here on.
  }

  const int threads_;
  const int fork_depth_ = fork_depth;
  std::mutex mutex_;
  std::condition_variable work_posted_;
  std::condition_variable helper_left_;
  std::vector<Job*> jobs_;
  int working_ = 0;  // Callers and helpers inside a job.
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

void ThreadPool::run(int64_t tasks, int workers, TaskRef body, const Cancel& cancel) {
  workers = static_cast<int>(std::min<int64_t>({workers, threads_, tasks}));
  if (workers <= 1) {
    for (int64_t task = 0; task < tasks; ++task) {
      cancel.throw_if_stopped();
      body(task, 0);
    }
    return;
  }
  Job job{tasks, workers, body, cancel};
  crew().run(job);
  if (job.error) std::rethrow_exception(job.error);
}

void yield_cpu() { std::this_thread::yield(); }

}  // namespace kw
