#include "runtime/batches.h"

#include <algorithm>

#include "core/clock.h"

namespace kw {
namespace {

// With more rows a product no longer waits for its operand, so it has nothing to gain.
constexpr int64_t kMostRows = 32;
// These two keep the others from waiting long for a product, or for the steps between two.
constexpr int64_t kMostMergedRows = 256;
constexpr double kMostOwnElements = 4 << 20;
constexpr double kLongestWaitForLoops = 0.05;

}  // namespace

int64_t Batches::take_part(Run& run, const Cancel& cancel, Batching batching) {
  while (run.resume_to_product(cancel) && run.product().rows() > kMostRows) {
    run.product().multiply(engine_, cancel);
    run.pass_product();
  }
  if (run.cursor().done()) return 1;
  Member member{run, cancel, batching == Batching::kInLoop};
  {
    Lock lock(mutex_);
    wait(queue_for(run.product().operand()), member, lock);
  }
  shared_runs_ += member.batch_size > 1;
  if (member.error) std::rethrow_exception(member.error);
  return member.batch_size;
}

Batches::Queue& Batches::queue_for(const std::byte* operand) {
  if (!queues_.contains(operand)) {
    std::erase_if(queues_, [moment = now()](const auto& entry) {
      const Queue& queue = entry.second;
      return queue.waiting.empty() && queue.running.empty() && queue.expected_until < moment;
    });
  }
  return queues_[operand];
}

// Loops wait for each other, or the first to come back would always run alone.
double Batches::Queue::seconds_to_start() const {
  const bool waits = expected > 0 && std::ranges::all_of(waiting, &Member::is_in_loop);
  return waits ? expected_until - now() : 0;
}

// Until the member is released. The queue may be gone from then on.
void Batches::wait(Queue& queue, Member& member, Lock& lock) {
  using enum Member::State;
  queue.waiting.push_back(&member);
  queue.expected -= member.is_in_loop && queue.expected > 0;
  while (member.state != kReleased) {
    const double seconds = queue.running.empty() ? queue.seconds_to_start() : kPollSeconds;
    if (seconds <= 0) {
      for (Member* each : queue.waiting) each->state = kRunning;
      std::swap(queue.running, queue.waiting);
      queue.began = now(), queue.expected = 0;
    }
    if (member.state == kRunning && !queue.is_led) {
      lead(queue, member, lock);
    } else if (member.state == kWaiting && member.cancel.stopped()) {
      std::erase(queue.waiting, &member);
      throw Stopped();
    } else {
      member.changed.wait_until(lock, after(std::min(seconds, kPollSeconds)));
    }
  }
}

// Until its own run is released. Only the leader changes `running`, so it reads that unlocked.
void Batches::lead(Queue& queue, const Member& own, Lock& lock) {
  queue.is_led = true;
  while (own.goes_on) {
    lock.unlock();
    while (step(queue.running)) {
    }
    lock.lock();
    const double moment = now();
    queue.expected_until = moment + std::min(moment - queue.began, kLongestWaitForLoops);
    std::erase_if(queue.running, [&](Member* each) {
      if (each->goes_on) return false;
      queue.expected += each->is_in_loop && !each->error;
      each->state = Member::State::kReleased;
      each->changed.notify_one();
      return true;
    });
  }
  queue.is_led = false;
  const std::vector<Member*>& next = queue.running.empty() ? queue.waiting : queue.running;
  if (!next.empty()) next.front()->changed.notify_one();
}

// One product, and the steps after it. Says whether all the members go on.
bool Batches::step(std::span<Member* const> members) {
  // Those that are behind go first, so that they catch up with the others.
  const auto progress = [](const Member* each) { return each->run.products_met(); };
  Member* group[kMostMergedRows];
  const Product* products[kMostMergedRows];
  int64_t offsets[kMostMergedRows];
  group[0] = *std::ranges::min_element(members, {}, progress);
  products[0] = &group[0]->run.product(), offsets[0] = 0;
  int64_t count = 1, rows = products[0]->rows();
  for (Member* each : members) {
    const Product& product = each->run.product();
    if (each == group[0] || rows + product.rows() > kMostMergedRows) continue;
    if (!product.can_merge_with(*products[0])) continue;
    offsets[count] = offsets[count - 1] + products[count - 1]->result_bytes();
    group[count] = each, products[count++] = &product, rows += product.rows();
  }

  std::unique_ptr<Buffer> results;
  try {
    if (count > 1) results = Product::multiply_together(engine_, std::span(products, count));
  } catch (const std::exception&) {  // Each then multiplies alone, and meets only its own error.
  }
  const auto advance_one = [&](int64_t at, int) {
    if (results) group[at]->batch_size = std::max(group[at]->batch_size, count);
    advance(*group[at], results ? results->data() + offsets[at] : nullptr);
  };
  const Cancel never;
  engine_.context(never).parallel_for(count, engine_.threads(), advance_one);
  return std::all_of(group, group + count, [](const Member* each) { return each->goes_on; });
}

// `result` is that of its product, if that was merged.
void Batches::advance(Member& member, std::byte* result) {
  Run& run = member.run;
  try {
    if (result) {
      run.product().finish(engine_, result, member.cancel);
    } else {
      run.product().multiply(engine_, member.cancel);
    }
    run.pass_product();
    member.goes_on =
        run.resume_to_product(member.cancel, kMostOwnElements) && run.product().rows() <= kMostRows;
  } catch (...) {
    member.error = std::current_exception(), member.goes_on = false;
  }
}

}  // namespace kw
