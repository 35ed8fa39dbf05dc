#include "core/buffer_pool.h"

#include <pthread.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <stdexcept>

#include "core/clock.h"
#include "core/pages.h"

namespace kw {
namespace {

constexpr int64_t kAlignment = 64;
// Below this malloc recycles well by itself, and rounding to pages would waste over a sixteenth.
constexpr int64_t kMappedBytes = 64 << 10;
// Past any address space, and far enough below the end of int64 for sums of sizes.
constexpr int64_t kLargestLimit = int64_t{1} << 60;
constexpr size_t kMostIdleBlocks = 128;

// One lock for all pools, so that a fork can take it and leave each of them consistent.
std::mutex pools_mutex;
[[maybe_unused]] const int fork_handlers = pthread_atfork(
    [] { pools_mutex.lock(); }, [] { pools_mutex.unlock(); }, [] { pools_mutex.unlock(); });

void check_size(int64_t bytes) {
  if (bytes < 0) throw std::invalid_argument("a size in bytes can't be negative");
}

bool is_mapped(int64_t capacity) { return capacity >= kMappedBytes; }

int64_t granule(int64_t bytes) { return is_mapped(bytes) ? pages::size() : kAlignment; }

int64_t tight_capacity(int64_t bytes) {
  const int64_t unit = granule(bytes);
  return (bytes + unit - 1) / unit * unit;
}

// A sixteenth to spare makes growth geometric.
int64_t roomy_capacity(int64_t bytes) {
  const int64_t wanted = bytes + bytes / 16;
  return std::max(tight_capacity(bytes), wanted - wanted % granule(wanted));
}

bool fits_closely(const Block& block, int64_t bytes) {
  return bytes <= block.capacity &&
         block.capacity <= std::max(tight_capacity(bytes), bytes + bytes / 12);
}

// The block has no data if the system refuses.
Block new_block(int64_t capacity) {
  if (is_mapped(capacity)) return {pages::map(capacity), capacity, 0};
  void* data = std::aligned_alloc(kAlignment, std::max(capacity, kAlignment));
  return {static_cast<std::byte*>(data), capacity, capacity};
}

void free_block(const Block& block) {
  if (is_mapped(block.capacity)) return pages::unmap(block.data, block.capacity);
  std::free(block.data);
}

}  // namespace

const char* OverBudget::what() const noexcept { return "the memory limit was reached"; }

// Holds the lock, and unmaps the blocks that were evicted once it is released: that can be slow.
class BufferPool::Evictions {
 public:
  explicit Evictions(BufferPool& pool) : pool_(pool) { pools_mutex.lock(); }

  ~Evictions() {
    pools_mutex.unlock();
    for (size_t i = 0; i < count_; ++i) pages::unmap(evicted_[i].data, evicted_[i].bytes);
  }

  template <class Condition>
  void evict_oldest_while(Condition holds) {
    while (!pool_.idle_.empty() && holds()) {
      const Block& block = pool_.idle_.front().block;
      evicted_[count_++] = {block.data, block.capacity};
      pool_.pooled_ -= block.capacity;
      pool_.idle_.erase(pool_.idle_.begin());
    }
  }

 private:
  struct Mapping {
    std::byte* data;
    int64_t bytes;
  };

  BufferPool& pool_;
  Mapping evicted_[kMostIdleBlocks + 1];
  size_t count_ = 0;
};

BufferPool::BufferPool(int64_t limit) : limit_(std::min(limit, kLargestLimit)) {
  check_size(limit);
  idle_.reserve(kMostIdleBlocks + 1);
}

BufferPool::~BufferPool() { trim(0); }

void BufferPool::trim(double idle_seconds) {
  Evictions evictions(*this);
  const double cutoff = now() - idle_seconds;
  evictions.evict_oldest_while([&] { return idle_.front().since <= cutoff; });
}

bool BufferPool::charge(int64_t bytes) {
  Evictions evictions(*this);
  if (bytes > limit_ - in_use_) return false;
  evictions.evict_oldest_while([&] { return in_use_ + pooled_ + bytes > limit_; });
  in_use_ += bytes;
  return true;
}

Block BufferPool::take(int64_t bytes) {
  check_size(bytes);
  if (bytes > limit_) throw OverBudget(bytes);
  const int64_t capacity = tight_capacity(bytes);
  if (is_mapped(capacity)) {
    if (const Block idle = take_idle(bytes); idle.data) return idle;
  }
  if (!charge(capacity)) throw OverBudget(bytes);
  Block block = new_block(capacity);
  if (!block.data) {
    trim(0);
    block = new_block(capacity);
  }
  if (block.data) return block;
  refund(capacity);
  throw OverBudget(bytes);
}

// The newest block that fits is the likeliest to be in cache.
Block BufferPool::take_idle(int64_t bytes) {
  const std::lock_guard lock(pools_mutex);
  for (auto idle = idle_.rbegin(); idle != idle_.rend(); ++idle) {
    const Block block = idle->block;
    if (!fits_closely(block, bytes)) continue;
    idle_.erase(std::next(idle).base());
    pooled_ -= block.capacity;
    in_use_ += block.capacity;
    return block;
  }
  return {};
}

void BufferPool::give_back(Block block) {
  const int64_t most_pooled = limit_ / 2;
  if (!is_mapped(block.capacity) || block.capacity > most_pooled) {
    free_block(block);
    return refund(block.capacity);
  }
  Evictions evictions(*this);
  idle_.push_back({block, now()});
  in_use_ -= block.capacity;
  pooled_ += block.capacity;
  evictions.evict_oldest_while(
      [&] { return idle_.size() > kMostIdleBlocks || pooled_ > most_pooled; });
}

Reservation::Reservation(std::shared_ptr<BufferPool> pool, int64_t bytes)
    : pool_(std::move(pool)), bytes_(bytes) {
  check_size(bytes);
  if (!pool_->charge(bytes)) throw OverBudget(bytes);
}

Reservation::~Reservation() { pool_->refund(bytes_); }

Buffer::Buffer(std::shared_ptr<BufferPool> pool, int64_t bytes)
    : pool_(std::move(pool)), block_(pool_->take(bytes)), size_(bytes) {
  block_.dirty = std::max(block_.dirty, bytes);
}

Buffer::~Buffer() { pool_->give_back(block_); }

bool Buffer::resize(int64_t bytes) {
  check_size(bytes);
  if (bytes > block_.capacity && !grow(bytes)) return false;
  if (bytes < size_) shrink(bytes);
  const int64_t stale = std::min(bytes, block_.dirty) - size_;
  if (stale > 0) std::memset(block_.data + size_, 0, stale);
  block_.dirty = std::max(block_.dirty, bytes);
  size_ = bytes;
  return true;
}

bool Buffer::grow(int64_t bytes) {
  if (bytes > pool_->limit()) throw OverBudget(bytes);
  const int64_t old_capacity = block_.capacity;
  int64_t capacity = roomy_capacity(bytes);
  if (!pool_->charge(capacity - old_capacity)) {
    capacity = tight_capacity(bytes);
    if (!pool_->charge(capacity - old_capacity)) throw OverBudget(bytes);
  }
  if (is_mapped(old_capacity) && pages::grow_in_place(block_.data, old_capacity, capacity)) {
    block_.capacity = capacity;
    return true;
  }
  const bool pinned = pins_ > 0;
  if (!pinned && move_to(capacity)) return true;
  pool_->refund(capacity - old_capacity);
  if (pinned) return false;
  throw OverBudget(bytes);
}

void Buffer::shrink(int64_t bytes) {
  size_ = bytes;
  if (pins_ > 0 || fits_closely(block_, bytes)) return;
  const int64_t capacity = tight_capacity(bytes);
  const int64_t surplus = block_.capacity - capacity;
  if (is_mapped(capacity)) {
    pages::unmap(block_.data + capacity, surplus);
    block_ = {block_.data, capacity, std::min(block_.dirty, capacity)};
  } else if (!move_to(capacity)) {
    return;
  }
  pool_->refund(surplus);
}

bool Buffer::move_to(int64_t capacity) {
  if (is_mapped(block_.capacity) && is_mapped(capacity)) {
    std::byte* data = pages::grow_elsewhere(block_.data, block_.capacity, capacity);
    if (data) block_ = {data, capacity, block_.dirty};
    return data != nullptr;
  }
  const Block moved = new_block(capacity);
  if (!moved.data) return false;
  std::memcpy(moved.data, block_.data, size_);
  free_block(block_);
  block_ = {moved.data, capacity, std::max(moved.dirty, size_)};
  return true;
}

}  // namespace kw
