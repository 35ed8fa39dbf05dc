// The replies to writes, kept for retries within a share of the memory limit.
#pragma once

#include <list>
#include <unordered_map>

#include "state/tensor.h"

namespace kw {

// Each output with its bytes. A kept result has a name instead.
using Reply = std::vector<std::pair<Spec, std::string>>;

// A larger reply is kept only if it must stay.
inline constexpr int64_t kMostReplyBytes = 1 << 20;

// What a reply takes beyond its receipt's entry, which has room for an index.
int64_t reply_cost(int64_t outputs, int64_t bytes);

struct Receipt {
  std::string id;
  int64_t fingerprint;                 // Tells a retry from another request under the same id.
  std::shared_ptr<const Reply> reply;  // Null if there was no room for it.
  double written_at;
  bool reply_stays = false;  // It may be the only copy of rows that were popped.
  // To the memory limit, and to the owner.
  std::shared_ptr<Reservation> charges[2] = {}, reply_charges[2] = {};
};

// To forget a receipt early could apply a write twice, so a new write is refused instead.
struct TooManyReceipts : std::exception {
  TooManyReceipts(int64_t room, int64_t count) : room_bytes(room), in_session(count) {}
  const char* what() const noexcept override { return "request ids take all of their room"; }
  int64_t room_bytes, in_session;
};

class Receipts;

// What the receipts of all sessions take together.
class ReceiptLedger {
 public:
  // A stored receipt that was forgotten, or that lost its reply.
  struct Retired {
    int64_t session;
    std::string id;
    bool whole, had_outputs;
    double written_at;
  };

  explicit ReceiptLedger(int64_t memory_limit) : memory_limit_(memory_limit) {}

  std::vector<Retired> take_retired();

 private:
  friend class Receipts;

  struct LargeReply {
    Receipts* receipts;
    std::string_view id;
    int64_t bytes;
  };

  const int64_t memory_limit_;
  std::mutex mutex_;  // Guards the receipts of every session too.
  int64_t count_ = 0, reply_bytes_ = 0;
  std::list<LargeReply> large_replies_;  // Oldest first.
  std::vector<Retired> retired_;
};

// One session's. A receipt may lose a reply that needn't stay, but never goes before its time.
class Receipts {
 public:
  // `stored_as` is the session's key in the store, or 0 if it is not durable.
  Receipts(std::shared_ptr<ReceiptLedger> ledger, int64_t stored_as)
      : ledger_(std::move(ledger)), stored_as_(stored_as) {}
  Receipts(const Receipts&) = delete;
  ~Receipts() { clear(); }

  std::optional<Receipt> find(std::string_view id) const;
  std::vector<Receipt> list() const;
  // Throws TooManyReceipts.
  void check_room() const;
  void add(Receipt receipt);
  void forget(std::string_view id);
  void forget_reply(std::string_view id);
  void forget_before(double moment);
  void clear();

 private:
  struct Entry {
    Receipt receipt;
    std::optional<std::list<ReceiptLedger::LargeReply>::iterator> large = {};
  };
  using Entries = std::list<Entry>;

  void retire(const Receipt& receipt, bool whole);
  void drop_reply(Entry& entry);
  void remove(Entries::iterator entry);

  const std::shared_ptr<ReceiptLedger> ledger_;
  const int64_t stored_as_;
  Entries entries_;  // Oldest first.
  std::unordered_map<std::string_view, Entries::iterator> by_id_;
};

}  // namespace kw
