// A session's named tensors, results and receipts, as of its last commit.
#pragma once

#include <map>
#include <set>

#include "state/cpu.h"
#include "state/receipts.h"

namespace kw {

// The session was deleted.
struct Closed : std::exception {
  const char* what() const noexcept override { return "the session is closed"; }
};

// Any thread may call any method. `Transaction` is what changes named tensors.
class Session {
 public:
  // The pools count what the session's owner holds, and have no limit.
  struct Owner {
    std::shared_ptr<BufferPool> tensors, receipts;
  };
  // A durable session's key in the store, and the size of the store's pages.
  struct Stored {
    int64_t key = 0, page_bytes = 0;
  };

  // The identities of its tensors count up from `first_identity`.
  Session(std::shared_ptr<Cpu> cpu, std::shared_ptr<ReceiptLedger> ledger, Owner owner,
          Stored stored, int64_t first_identity);

  Cpu& cpu() const { return *cpu_; }
  Receipts& receipts() { return receipts_; }
  // A named tensor, or null.
  TensorPtr find(std::string_view name) const;
  // The named tensors whose names follow `after`, in order.
  std::vector<TensorPtr> list(std::string_view after, size_t most) const;
  int64_t tensor_count() const;
  int64_t tensor_bytes() const;
  bool has_writer() const;

  void add_result(TensorPtr result);
  void remove_result(const std::string& name);

  // A named tensor that is only on the disk.
  void add_stored(Spec spec, History history);
  // Whether nothing else holds its memory, so that unloading would free it.
  bool can_unload(std::string_view name) const;
  bool unload(std::string_view name);

  // Gives back the rows that were still being read at their commit, unless a writer is at work.
  void tidy_if_idle();
  // Frees everything. Later transactions throw Closed.
  void close();

  // When a `Shortcut` last used it, which Python doesn't see.
  std::atomic<double> last_shortcut = 0;

 private:
  friend class Transaction;
  friend class Launch;
  using Lock = std::unique_lock<std::mutex>;
  using Tensors = std::map<std::string, TensorPtr, std::less<>>;

  Lock lock() const { return Lock(monitor_->mutex); }
  // Calls `attempt`, with the lock held, until it says that it is done. Throws Stopped.
  template <class Attempt>
  void until(const Cancel& cancel, Attempt attempt);
  void wait(const Cancel& cancel, const std::function<bool()>& attempt);

  // These need the lock. What they return must outlive it.
  const TensorPtr& lookup(std::string_view name) const;
  bool is_idle(std::string_view name) const;
  [[nodiscard]] TensorPtr replace(const std::string& name, TensorPtr tensor);

  // These need the writer's turn.
  void tidy();
  bool tidy(const Tensor& tensor);
  Range trim(const Tensor& tensor);
  void end_turn();

  const std::shared_ptr<Cpu> cpu_;
  const std::shared_ptr<Monitor> monitor_ = std::make_shared<Monitor>();
  const Owner owner_;
  const Stored stored_;
  Receipts receipts_;

  // The monitor guards these.
  Tensors tensors_, results_;
  int64_t tensor_bytes_ = 0;
  Reservation owners_charge_;
  bool has_writer_ = false, closed_ = false;
  int waiting_readers_ = 0;

  // The writer's turn guards these.
  int64_t next_identity_;
  std::set<std::string> untidy_;  // The tensors whose storage may hold more than their rows.
};

template <class Attempt>
void Session::until(const Cancel& cancel, Attempt attempt) {
  if (const Lock held = lock(); attempt()) return;
  wait(cancel, attempt);
}

}  // namespace kw
