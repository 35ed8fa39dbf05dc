#include "core/buffer_pool.h"

#include <pthread.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <stdexcept>
#include <utility>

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
// Of one block in brief use, and of all as a share of the limit.
constexpr int64_t kMostSurplus = 8 << 20, kSurplusShare = 32;
// A smaller block is copied in under a millisecond when it can't grow in place.
constexpr int64_t kHeadroomFromBytes = 4 << 20;
// In multiples of a block: the headroom that it gets, and what is left when it gets more.
constexpr int64_t kHeadroom = 64, kLeastHeadroom = 16;
// Each takes one of the 65,530 mappings that Linux allows a process.
constexpr int kMostWithHeadroom = 8192;
std::atomic<int> blocks_with_headroom = 0;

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

Block BufferPool::take(int64_t bytes, Use use) {
  check_size(bytes);
  if (bytes > limit_) throw OverBudget(bytes);
  const int64_t capacity = tight_capacity(bytes);
  if (is_mapped(capacity)) {
    if (const Block idle = take_idle(bytes, use); idle.data) return idle;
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
Block BufferPool::take_idle(int64_t bytes, Use use) {
  const std::lock_guard lock(pools_mutex);
  const int64_t most_surplus =
      use == Use::kBrief ? std::min(kMostSurplus, limit_ / kSurplusShare - surplus_) : 0;
  for (auto idle = idle_.rbegin(); idle != idle_.rend(); ++idle) {
    Block block = idle->block;
    block.surplus = fits_closely(block, bytes) ? 0 : block.capacity - bytes;
    if (block.surplus < 0 || block.surplus > most_surplus) continue;
    idle_.erase(std::next(idle).base());
    pooled_ -= block.capacity;
    in_use_ += block.capacity;
    surplus_ += block.surplus;
    return block;
  }
  return {};
}

void BufferPool::give_back(Block block) {
  const int64_t most_pooled = limit_ / 2;
  surplus_ -= std::exchange(block.surplus, 0);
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

Reservation::Reservation(std::shared_ptr<BufferPool> pool, int64_t bytes) : pool_(std::move(pool)) {
  resize(bytes);
}

void Reservation::resize(int64_t bytes) {
  check_size(bytes);
  if (bytes <= bytes_) {
    pool_->refund(bytes_ - bytes);
  } else if (!pool_->charge(bytes - bytes_)) {
    throw OverBudget(bytes);
  }
  bytes_ = bytes;
}

Reservation::~Reservation() { pool_->refund(bytes_); }

Buffer::Buffer(std::shared_ptr<BufferPool> pool, int64_t bytes, Use use)
    : pool_(std::move(pool)), block_(pool_->take(bytes, use)), size_(bytes) {
  block_.dirty = std::max(block_.dirty, bytes);
}

Buffer::~Buffer() {
  drop_headroom();
  pool_->give_back(block_);
}

bool Buffer::resize(int64_t bytes, bool may_move) {
  check_size(bytes);
  may_move &= pins_ == 0;
  if (bytes > block_.capacity && !grow(bytes, may_move)) return false;
  if (bytes < size_) shrink(bytes, may_move);
  const int64_t stale = std::min(bytes, block_.dirty) - size_;
  if (stale > 0) std::memset(block_.data + size_, 0, stale);
  block_.dirty = std::max(block_.dirty, bytes);
  size_ = bytes;
  return true;
}

int64_t Buffer::drop_front(int64_t most_bytes, bool may_move) {
  int64_t bytes = std::min(most_bytes, size_);
  if (bytes <= 0 || pins_ > 0) return 0;
  if (may_move && !is_mapped(size_ - bytes)) {
    std::memmove(block_.data, block_.data + bytes, size_ - bytes);
    shrink(size_ - bytes, true);
    return bytes;
  }
  // Part of a huge page would free nothing.
  const int64_t unit = bytes > pages::kHugePage ? pages::kHugePage : pages::size();
  bytes = std::min(bytes, block_.capacity - kMappedBytes);
  if (bytes > 0) bytes -= reinterpret_cast<uintptr_t>(block_.data + bytes) % unit;
  if (bytes <= 0) return 0;
  pages::unmap(block_.data, bytes);
  block_ = {block_.data + bytes, block_.capacity - bytes, block_.dirty - bytes};
  size_ -= bytes;
  pool_->refund(bytes);
  return bytes;
}

bool Buffer::drop_surplus() {
  const int64_t surplus = std::exchange(block_.surplus, 0);
  pool_->surplus_ -= surplus;
  if (surplus > 0) shrink(size_, false);
  return surplus > 0;
}

void Buffer::keep_headroom() {
  const int64_t capacity = block_.capacity;
  if (capacity < kHeadroomFromBytes || headroom_ / kLeastHeadroom >= capacity || pins_ > 0) return;
  if (headroom_ == 0 && blocks_with_headroom >= kMostWithHeadroom) return;
  std::byte* moved = pages::move_before_headroom(block_.data, capacity, capacity * kHeadroom);
  if (!moved) return;
  drop_headroom();
  block_.data = moved;
  headroom_ = capacity * kHeadroom;
  ++blocks_with_headroom;
}

void Buffer::drop_headroom() {
  if (headroom_ == 0) return;
  pages::unmap(block_.data + block_.capacity, std::exchange(headroom_, 0));
  --blocks_with_headroom;
}

bool Buffer::grow(int64_t bytes, bool may_move) {
  if (bytes > pool_->limit()) throw OverBudget(bytes);
  const int64_t old_capacity = block_.capacity;
  int64_t capacity = roomy_capacity(bytes);
  if (!pool_->charge(capacity - old_capacity)) {
    capacity = tight_capacity(bytes);
    if (!pool_->charge(capacity - old_capacity)) throw OverBudget(bytes);
  }
  if (is_mapped(old_capacity) && grow_in_place(capacity)) return true;
  if (may_move && move_to(capacity)) return true;
  pool_->refund(capacity - old_capacity);
  if (!may_move) return false;
  throw OverBudget(bytes);
}

bool Buffer::grow_in_place(int64_t capacity) {
  std::byte* end = block_.data + block_.capacity;
  const int64_t more = capacity - block_.capacity;
  if (headroom_ <= more) drop_headroom();
  if (headroom_ > 0) pages::unmap(end, more), headroom_ -= more;
  if (pages::grow_in_place(block_.data, block_.capacity, capacity)) {
    block_.capacity = capacity;
    return true;
  }
  if (headroom_ > 0) {  // Another thread has just mapped the gap.
    pages::unmap(end + more, std::exchange(headroom_, 0));
    --blocks_with_headroom;
  }
  return false;
}

void Buffer::shrink(int64_t bytes, bool may_move) {
  size_ = bytes;
  if (pins_ > 0 || fits_closely(block_, bytes)) return;
  const int64_t capacity = tight_capacity(may_move ? bytes : std::max(bytes, kMappedBytes));
  const int64_t surplus = block_.capacity - capacity;
  if (surplus <= 0) return;
  if (capacity < kHeadroomFromBytes) drop_headroom();
  if (is_mapped(capacity)) {
    if (headroom_ == 0) {
      pages::unmap(block_.data + capacity, surplus);
    } else if (pages::turn_into_headroom(block_.data + capacity, surplus)) {
      headroom_ += surplus;
    } else {
      return;
    }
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
