// The calls that a session applies together, wholly or not at all.
#pragma once

#include "state/session.h"

namespace kw {

// What a commit changes of one name, for the store.
struct Change {
  bool replaced = false;      // Put, dropped or new: nothing that was stored still holds.
  std::vector<Range> bytes;   // Counted from the first row ever written.
  std::vector<int64_t> cuts;  // The index of each truncation.
};

// A reader works on the versions that it finds when it binds, and pins them. A writer has the
// session's one turn. It writes straight into the tensors' memory, but others see its versions only
// once it has published them, and wait only for a tensor whose rows it replaces.
//
// One thread at a time may use it. Unless it is published, its end undoes it.
class Transaction {
 public:
  // A writer waits for its turn. Throws Stopped or Closed.
  Transaction(std::shared_ptr<Session> session, bool writes, const Cancel& cancel);
  Transaction(const Transaction&) = delete;
  ~Transaction();

  // Looks up the names of the next call. Gives their layouts, which are equal if one executable
  // may serve both.
  std::string bind(std::vector<std::string> names, const Cancel& cancel);
  // Null for a name that has nothing.
  const std::vector<TensorPtr>& bound() const { return bound_; }
  // What a writer has read from the disk, for a bound tensor that was only there.
  void load(size_t name, Window window);
  // Keeps a bound tensor's bytes as they are, past the end of the transaction.
  std::shared_ptr<Pin> pin(const Window& window, Pin::Holder holder);

  // The receipt of an earlier write with this id. Otherwise it checks for room for a new one.
  std::optional<Receipt> earlier(std::string_view id, bool needs_room);

  // A writer's own version, which is null if it has dropped the name.
  const std::map<std::string, TensorPtr>& unpublished() const { return unpublished_; }
  // Empty unless the session is durable.
  const std::map<std::string, Change>& changes() const { return changes_; }
  const std::vector<Receipt>& receipts() const { return receipts_; }
  // These count the names that this transaction has added and dropped.
  bool has_tensor(const std::string& name) const;
  int64_t tensor_count() const { return session_->tensor_count() + added_names_; }
  void publish();

 private:
  friend class Launch;

  // Rows to put back. With `places` they are a journal's, which counts once `filled` is set.
  struct Undo {
    Window rows, target;
    DType dtype;
    Window places = {}, filled = {};
  };

  bool try_bind();
  void claim(const std::shared_ptr<Storage>& storage, Storage::Use use);
  void stage(size_t name, TensorPtr tensor);
  void undo();

  const std::shared_ptr<Session> session_;
  const bool writes_;
  std::vector<std::string> names_;
  std::vector<TensorPtr> bound_;
  std::vector<int64_t> sizes_;
  // A reader's, by name. A writer has one on each tensor that it truncates, for the undo.
  std::vector<std::shared_ptr<Pin>> pins_;

  std::vector<std::shared_ptr<Storage>> claimed_;
  bool excludes_readers_ = false;
  std::map<std::string, TensorPtr> unpublished_;
  std::map<std::string, Change> changes_;
  std::vector<Receipt> receipts_;
  std::vector<Undo> undo_;
  int64_t added_names_ = 0;
  int runs_ = 0;
};

}  // namespace kw
