// The CPU as a transaction's device: buffers from the engine's pool.
#pragma once

#include <functional>

#include "core/engine.h"
#include "runtime/batches.h"
#include "state/storage.h"

namespace kw {

// Work on fewer elements takes microseconds, and getting the GIL back can take milliseconds.
inline constexpr double kQuickWork = 4096;

class CpuStorage final : public Storage {
 public:
  CpuStorage(std::shared_ptr<Device> cpu, std::shared_ptr<Buffer> bytes)
      : Storage(std::move(cpu)), buffer(std::move(bytes)) {}

  Range extent() const override { return {front, front + buffer->size()}; }
  Region region(Range bytes) const override;

  const std::shared_ptr<Buffer> buffer;
  int64_t front = 0;  // The position of the buffer's first byte.
};

// Memory that a call has for its duration.
class LentStorage : public Storage {
 public:
  LentStorage(Device& cpu, Region all) : Storage(cpu.shared_from_this()), all_(all) {}

  Range extent() const override { return {0, all_.high}; }
  Region region(Range) const override { return all_; }
  bool can_be_named() const override { return false; }

 private:
  const Region all_;
};

// The first three methods are how the program around it takes part.
class Cpu : public Device {
 public:
  explicit Cpu(std::shared_ptr<Engine> engine) : engine_(std::move(engine)), batches_(*engine_) {}

  // Runs work that may take long, or wait.
  virtual void block(const std::function<void()>& work) { work(); }
  // Frees memory for a block that the pool refused, of which `held` bytes are charged, or throws.
  virtual void reclaim(int64_t bytes, int64_t /*held*/, const Cancel&) { throw OverBudget(bytes); }
  // Frees memory that costs next to nothing to lose. Says whether there was any.
  virtual bool give_up_spares() { return false; }

  Engine& engine() const { return *engine_; }
  Batches& batches() { return batches_; }
  Window window_on(std::shared_ptr<Buffer> buffer);
  std::unique_ptr<Reservation> reserve(int64_t bytes, const Cancel& cancel);
  // Null if something would have to give way.
  std::unique_ptr<Reservation> reserve_if_free(int64_t bytes);

  // The source starts `offset` bytes into its region.
  void copy(const Region& from, int64_t offset, const Region& to, int64_t bytes,
            const Cancel& cancel);

  std::string name() const override { return "cpu"; }
  bool is_cpu() const override { return true; }
  int64_t room() const override { return engine_->memory()->room(); }
  Window allocate(int64_t bytes, const Cancel& cancel) override;
  void copy(const Window& from, const Window& to, DType dtype, const Cancel& cancel) override;
  void scatter_rows(const Window& rows, std::span<const int64_t> places, const Window& to,
                    DType dtype) override;
  Window grow(const Window& window, int64_t bytes, Monitor& monitor, const Cancel& cancel) override;
  void trim(Storage& storage, Range keep, Monitor& monitor) override;

  // Calls `claim` again for as long as memory can be freed for it.
  template <class Claim>
  auto within_budget(Claim claim, const Cancel& cancel, int64_t held = 0) {
    while (true) {
      try {
        return claim();
      } catch (const OverBudget& refusal) {
        reclaim(refusal.requested, held, cancel);
      }
    }
  }

 private:
  const std::shared_ptr<Engine> engine_;
  Batches batches_;
};

// What a ring may keep of its forgotten rows, so that it seldom has to give some back.
inline int64_t allowed_slack(int64_t bytes) { return std::max<int64_t>(bytes / 16, 16 << 10); }

}  // namespace kw
