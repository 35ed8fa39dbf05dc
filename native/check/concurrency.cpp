// Many callers on one engine, and stopping.
#include <algorithm>
#include <cstring>
#include <functional>
#include <stdexcept>
#include <thread>

#include "check/check.h"

namespace kw::check {
namespace {

using enum DType;

void on_threads(int count, const std::function<void(int)>& body) {
  std::vector<std::thread> threads;
  for (int i = 0; i < count; ++i) threads.emplace_back(body, i);
  for (std::thread& thread : threads) thread.join();
}

void check_parallel_for(Order order) {
  ThreadPool pool(5);
  on_threads(4, [&](int) {
    for (int round = 0; round < 300; ++round) {
      const int workers = 1 + round % 7;
      std::vector<std::atomic<int>> runs(round % 40);
      std::vector<int> tasks_of(workers);
      const auto body = [&](int64_t task, int worker) {
        while (order == Order::kAscending && task > 0 && runs[task - 1] == 0) yield_cpu();
        ++runs[task], ++tasks_of.at(worker);
      };
      pool.run(runs.size(), workers, order, body, Cancel());
      expect(std::ranges::all_of(runs, [](int count) { return count == 1; }));
    }
  });
  const auto fail_once = [](int64_t task, int) {
    if (task == 7) throw std::range_error("task 7");
  };
  expect(throws<std::range_error>([&] { pool.run(INT64_MAX / 2, 5, order, fail_once, Cancel()); }));
  Cancel cancel;
  const auto stop_soon = [&](int64_t task, int) {
    if (task == 7) cancel.cancel();
  };
  expect(throws<Stopped>([&] { pool.run(INT64_MAX / 2, 5, order, stop_soon, cancel); }));
}

// Each worker's first task waits until all have one, so none can take another's.
void check_that_workers_start_on_their_own_shares() {
  ThreadPool pool(3);
  for (int round = 0; round < 20; ++round) {
    std::vector<int64_t> first_task(3, -1);
    std::atomic<int> started = 0;
    const auto body = [&](int64_t task, int worker) {
      if (first_task[worker] >= 0) return;
      first_task[worker] = task;
      for (++started; started < 3;) yield_cpu();
    };
    pool.run(30, 3, Order::kAny, body, Cancel());
    expect(first_task == std::vector<int64_t>{0, 10, 20});
  }
}

// One caller in three is stopped at some point, and the others must not notice.
void check_callers(Engine& engine) {
  const Tensor row = Tensor::random(kFloat32, {150'001}, 100, Layout::kDense);
  const Tensor matrix = Tensor::random(kFloat32, {128, 128}, 9, Layout::kDense);
  struct Results {
    Tensor sums{kFloat32, {150'001}}, shares{kFloat32, {150'001}}, square{kFloat32, {128, 128}};
    Tensor best{kFloat32, {50}}, places{kInt64, {50}};
  };
  const auto compute = [&](const Results& results, const Cancel& cancel) {
    engine.scan(row, results.sums, 0, cancel);
    engine.softmax(row, results.shares, 0, cancel);
    engine.gemm(matrix, matrix, results.square, cancel);
    engine.topk(row, results.best, results.places, 0, true, cancel);
  };
  const Results expected;
  compute(expected, Cancel());
  on_threads(6, [&](int caller) {
    const Results results;
    if (caller % 3 == 0) {
      const Cancel deadline(0.002 * (caller + 1));
      expect(throws<Stopped>([&] {
        while (true) compute(results, deadline);
      }));
    }
    for (int round = 0; round < 2; ++round) {
      compute(results, Cancel());
      for (const auto member :
           {&Results::sums, &Results::shares, &Results::square, &Results::places}) {
        const Tensor &actual = results.*member, &wanted = expected.*member;
        expect(std::memcmp(actual.data, wanted.data, wanted.size() * wanted.item_size()) == 0);
      }
    }
  });
}

// Left alone, this search of one value repeated 2^50 times would take days.
void check_cancel_from_another_thread(Engine& engine) {
  Tensor src(kFloat32, {1});
  src.shape[0] = int64_t{1} << 50;
  src.strides[0] = 0;
  const Tensor values(kFloat32, {1}), indices(kInt64, {1});
  Cancel cancel;
  on_threads(2, [&](int role) {
    if (role == 0) {
      expect(throws<Stopped>([&] { engine.topk(src, values, indices, 0, true, cancel); }));
    } else {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      cancel.cancel();
    }
  });
}

}  // namespace

void check_concurrency(Engine& engine) {
  for (const Order order : {Order::kAny, Order::kAscending}) check_parallel_for(order);
  check_that_workers_start_on_their_own_shares();
  check_callers(engine);
  check_cancel_from_another_thread(engine);
}

}  // namespace kw::check
