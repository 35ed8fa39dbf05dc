// One call in a transaction: it grows and binds the tensors, runs the code, and stages the result.
#pragma once

#include "state/executable.h"
#include "state/transaction.h"

namespace kw {

// Nothing is changed or charged before `run`.
class Launch {
 public:
  // Runs the code in place of the CPU's runtime, and gives the results' memory to their slots.
  using Walk = std::function<void(Launch&)>;

  struct Output {
    Spec spec;
    std::vector<int64_t> strides;
    uint32_t slot;
    int64_t offset;  // In elements, from the start of the window.
    Window window = {};
    std::shared_ptr<Pin> pin = {};  // If the window is a session's.
  };

  // Where an error came from. Each is -1 unless it is the cause.
  struct Culprit {
    int64_t write = -1, instruction = -1;
  };

  // How a receipt's entry is charged. Dropping and truncating must work when memory is full. A
  // pop fails unless there is room for its reply too.
  enum class Charge { kNever, kIfFree, kAlways, kWithReply };

  // Null unless the guards hold for the bound tensors' sizes, followed by these.
  static std::unique_ptr<Launch> start(Transaction& transaction,
                                       std::shared_ptr<const Executable> executable,
                                       std::span<const int64_t> arguments);

  const Sizes& sizes() const { return sizes_; }
  const std::vector<Output>& outputs() const { return outputs_; }
  const std::map<uint32_t, Window>& slots() const { return slots_; }
  // The CPU's memory of a slot that has some.
  Region region(uint32_t slot) const;
  // A pin on it if it is a session's, and else null.
  std::shared_ptr<Pin> pin(uint32_t slot, Pin::Holder holder = Pin::Holder::kRun) const;
  // The value that a slot is filled with.
  int64_t size_in(uint32_t slot) const;
  Culprit culprit() const { return culprit_; }
  int64_t output_bytes() const;
  // What it adds to the size of the session's named tensors. It may be negative.
  int64_t growth() const;
  // The bound names that must be loaded before it can run.
  std::vector<uint32_t> unloaded() const;
  // The most CPU memory that it takes at once. `culprit` then has the largest part's cause.
  int64_t bytes_needed();
  // Whether so much is free.
  bool fits() { return bytes_needed() <= cpu_.room(); }
  // Waits for those who still read the rows that its rings have forgotten, and frees those.
  void free_forgotten_rows(const Cancel& cancel);

  void give(uint32_t slot, Window window);
  // The output is to end up in this memory.
  void aim(size_t output, Window window);
  // Lets it share its products with other runs on the CPU.
  void allow(Batching batching) { batching_ = batching; }
  int64_t batch_size() const { return batch_size_; }
  // With `keep`, the outputs are for `results`. With `seconds`, each instruction is timed.
  void run(const Cancel& cancel, bool keep, const Walk& walk, std::vector<double>* seconds);
  std::vector<TensorPtr> results(std::span<const std::string> names);
  void append_bytes(const Output& output, std::string& text) const;
  // Adds a receipt to the transaction, with a copy of the outputs if there is room.
  void remember(std::string id, int64_t fingerprint, Charge charge, const Cancel& cancel);

 private:
  Launch(Transaction& transaction, std::shared_ptr<const Executable> executable, Sizes sizes);

  int64_t size(Register where) const;
  Output result(size_t number) const;
  Device& device_of(bool on_cpu) const;
  const Tensor& old(const Write& write) const;

  // In `launch_writes.cpp`.
  std::vector<Range> replaced(const Write& write) const;
  std::vector<Range> disturbed(const Write& write) const;
  int64_t bytes_needed(const Write& write) const;
  bool is_read(const Storage& storage, std::span<const Range> ranges, Pin::Holder least) const;
  bool clear_of_readers(const Window& window, std::span<const Range> ranges, const Cancel& cancel);
  bool clear_of_all_readers(const Window& window, const Cancel& cancel);
  void open(const Write& write, const Cancel& cancel);
  void provide(const Write& write, const Journal& journal, const Cancel& cancel);
  void stage(const Write& write, const Cancel& cancel);
  void note_change(const Write& write, const Tensor& tensor, std::optional<int64_t> cut);

  void run_on_cpu(const Cancel& cancel, std::vector<double>* seconds);
  void finish_outputs(bool keep);

  Transaction& transaction_;
  Session& session_;
  Cpu& cpu_;
  const std::shared_ptr<const Executable> executable_;
  const Sizes sizes_;
  std::vector<Output> outputs_;
  std::map<uint32_t, Window> slots_;
  std::map<uint32_t, uint32_t> names_;  // Of the slots that hold a session's memory.
  std::vector<std::pair<size_t, Window>> moves_;
  Culprit culprit_;
  Batching batching_ = Batching::kNever;
  int64_t batch_size_ = 1;
  int64_t bytes_needed_ = 0;
  bool has_run_ = false, has_waited_ = false;
};

}  // namespace kw
