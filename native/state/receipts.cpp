#include "state/receipts.h"

#include <utility>

namespace kw {
namespace {

constexpr int64_t kSmallReplyBytes = 256;
// Parts of the memory limit: for replies that take more than their receipt's own entry, for the
// entries of sessions with many, and for all entries.
constexpr int64_t kRepliesPart = 16, kCrowdedPart = 4, kEntriesPart = 2;
// The SDK leaves one for each write in flight.
constexpr size_t kMany = 256;

}  // namespace

int64_t reply_cost(int64_t outputs, int64_t bytes) {
  return outputs <= 1 && bytes <= kSmallReplyBytes ? 0 : checked_sum(bytes, kEntryBytes * outputs);
}

std::vector<ReceiptLedger::Retired> ReceiptLedger::take_retired() {
  const std::lock_guard lock(mutex_);
  return std::exchange(retired_, {});
}

std::optional<Receipt> Receipts::find(std::string_view id) const {
  const std::lock_guard lock(ledger_->mutex_);
  const auto found = by_id_.find(id);
  if (found == by_id_.end()) return std::nullopt;
  return found->second->receipt;
}

std::vector<Receipt> Receipts::list() const {
  const std::lock_guard lock(ledger_->mutex_);
  std::vector<Receipt> all;
  for (const Entry& entry : entries_) all.push_back(entry.receipt);
  return all;
}

void Receipts::check_room() const {
  const std::lock_guard lock(ledger_->mutex_);
  const int64_t room =
      ledger_->memory_limit_ / (entries_.size() < kMany ? kEntriesPart : kCrowdedPart);
  if (ledger_->count_ * kEntryBytes >= room) throw TooManyReceipts(room, entries_.size());
}

void Receipts::add(Receipt receipt) {
  int64_t bytes = 0;
  if (receipt.reply && !receipt.reply_stays) {
    for (const auto& [spec, data] : *receipt.reply) bytes += data.size();
    bytes = reply_cost(receipt.reply->size(), bytes);
  }
  ReceiptLedger& ledger = *ledger_;
  const std::lock_guard lock(ledger.mutex_);
  if (by_id_.contains(receipt.id)) return;
  const auto entry = entries_.insert(entries_.end(), {std::move(receipt)});
  by_id_.emplace(entry->receipt.id, entry);
  ++ledger.count_;
  if (bytes == 0) return;
  // Older replies give way, since a retry comes soon or never.
  while (ledger.reply_bytes_ + bytes > std::max(ledger.memory_limit_ / kRepliesPart, bytes)) {
    Receipts& others = *ledger.large_replies_.front().receipts;
    Entry& oldest = *others.by_id_.at(ledger.large_replies_.front().id);
    others.retire(oldest.receipt, false);
    others.drop_reply(oldest);
  }
  entry->large =
      ledger.large_replies_.insert(ledger.large_replies_.end(), {this, entry->receipt.id, bytes});
  ledger.reply_bytes_ += bytes;
}

void Receipts::forget(std::string_view id) {
  const std::lock_guard lock(ledger_->mutex_);
  if (const auto found = by_id_.find(id); found != by_id_.end()) {
    retire(found->second->receipt, true);
    remove(found->second);
  }
}

void Receipts::forget_reply(std::string_view id) {
  const std::lock_guard lock(ledger_->mutex_);
  if (const auto found = by_id_.find(id); found != by_id_.end()) {
    retire(found->second->receipt, false);
    drop_reply(*found->second);
  }
}

void Receipts::forget_before(double moment) {
  const std::lock_guard lock(ledger_->mutex_);
  while (!entries_.empty() && entries_.front().receipt.written_at < moment) {
    retire(entries_.front().receipt, true);
    remove(entries_.begin());
  }
}

void Receipts::clear() {
  const std::lock_guard lock(ledger_->mutex_);
  while (!entries_.empty()) remove(entries_.begin());
}

void Receipts::retire(const Receipt& receipt, bool whole) {
  if (stored_as_ == 0) return;
  const bool had_outputs = receipt.reply && !receipt.reply->empty();
  ledger_->retired_.push_back({stored_as_, receipt.id, whole, had_outputs, receipt.written_at});
}

void Receipts::drop_reply(Entry& entry) {
  if (const auto large = std::exchange(entry.large, std::nullopt)) {
    ledger_->reply_bytes_ -= (*large)->bytes;
    ledger_->large_replies_.erase(*large);
  }
  entry.receipt.reply.reset();
  for (auto& charge : entry.receipt.reply_charges) charge.reset();
}

void Receipts::remove(Entries::iterator entry) {
  drop_reply(*entry);
  by_id_.erase(entry->receipt.id);
  entries_.erase(entry);
  --ledger_->count_;
}

}  // namespace kw
