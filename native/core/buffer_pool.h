// Tensor memory under one budget: charged before it is allocated, and recycled while warm.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <vector>

namespace kw {

// The pool's limit, or the system, refused.
struct OverBudget : std::exception {
  explicit OverBudget(int64_t bytes) : requested(bytes) {}
  const char* what() const noexcept override;
  int64_t requested;
};

// Small blocks come from the heap, and large ones are mappings of their own.
struct Block {
  std::byte* data = nullptr;
  int64_t capacity = 0;
  int64_t dirty = 0;    // The bytes from here on are zeros.
  int64_t surplus = 0;  // What it has beyond a brief use's request.
};

// A brief use may get a much larger block than it asks for. A model's layers then share a few
// blocks, which stay in the cache, whatever the sizes of their results.
enum class Use { kLasting, kBrief };

// Keeps `in_use() + pooled()` within `limit()`, dropping pooled blocks before it refuses.
class BufferPool {
 public:
  explicit BufferPool(int64_t limit);
  BufferPool(const BufferPool&) = delete;
  ~BufferPool();

  int64_t limit() const { return limit_; }
  int64_t in_use() const { return in_use_; }
  int64_t room() const { return limit_ - in_use_; }
  int64_t pooled() const { return pooled_; }
  // Gives the blocks that have been pooled this long back to the system.
  void trim(double idle_seconds);

 private:
  friend class Buffer;
  friend class Reservation;

  struct IdleBlock {
    Block block;
    double since;
  };
  class Evictions;

  bool charge(int64_t bytes);
  void refund(int64_t bytes) { in_use_ -= bytes; }
  Block take(int64_t bytes, Use use);
  Block take_idle(int64_t bytes, Use use);
  void give_back(Block block);

  const int64_t limit_;
  std::atomic<int64_t> in_use_ = 0;
  std::atomic<int64_t> pooled_ = 0;
  std::atomic<int64_t> surplus_ = 0;
  std::vector<IdleBlock> idle_;  // Oldest first.
};

// Bytes charged to a pool for memory held elsewhere.
class Reservation {
 public:
  Reservation(std::shared_ptr<BufferPool> pool, int64_t bytes);
  Reservation(const Reservation&) = delete;
  ~Reservation();

  void resize(int64_t bytes);

 private:
  const std::shared_ptr<BufferPool> pool_;
  int64_t bytes_ = 0;
};

// Uninitialised bytes from a pool, 64-byte aligned. One thread at a time may resize or pin it.
class Buffer {
 public:
  Buffer(std::shared_ptr<BufferPool> pool, int64_t bytes, Use use = Use::kLasting);
  Buffer(const Buffer&) = delete;
  ~Buffer();

  std::byte* data() const { return block_.data; }
  int64_t size() const { return size_; }
  int64_t capacity() const { return block_.capacity; }

  // Keeps the first bytes and reads as zeros after them. False if the block would have to move,
  // and may not or is pinned.
  bool resize(int64_t bytes, bool may_move = true);
  // Gives up as many of the first bytes as it can, and says how many. A large block unmaps whole
  // pages, so the rest stays where it is.
  int64_t drop_front(int64_t most_bytes, bool may_move);
  // Gives up what a brief use got beyond its request. False if there was none.
  bool drop_surplus();
  // Moves a large block, by its page tables, to where it can grow or slide for long without moving.
  void keep_headroom();

  // Keeps a buffer's bytes mapped and in place.
  class Pin {
   public:
    explicit Pin(Buffer& buffer) : pins_(buffer.pins_) { ++pins_; }
    Pin(const Pin&) = delete;
    ~Pin() { --pins_; }

   private:
    std::atomic<int>& pins_;
  };

 private:
  bool grow(int64_t bytes, bool may_move);
  bool grow_in_place(int64_t capacity);
  void shrink(int64_t bytes, bool may_move);
  bool move_to(int64_t capacity);
  void drop_headroom();

  const std::shared_ptr<BufferPool> pool_;
  Block block_;
  int64_t size_;
  int64_t headroom_ = 0;
  std::atomic<int> pins_ = 0;
};

}  // namespace kw
