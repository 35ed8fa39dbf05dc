// What a launch does for each tensor that it writes: before the run, and after it.
#include <algorithm>

#include "state/launch.h"

namespace kw {
namespace {

using enum Pin::Holder;

// The indices of an update are sorted so many at a time, which bounds the memory for that.
constexpr size_t kRowsAtOnce = 1 << 20;
// Copying more takes longer than a commit of its own would.
constexpr int64_t kMostCopiedInBatch = 4 << 20;

// Ranges that cover these rows, and touch no other page of the store.
void add_rows(std::span<const int64_t> places, int64_t shift, int64_t row_bytes, int64_t page_bytes,
              std::vector<Range>& ranges) {
  for (size_t start = 0; start < places.size(); start += kRowsAtOnce) {
    const auto part = places.subspan(start, std::min(kRowsAtOnce, places.size() - start));
    std::vector<int64_t> rows(part.begin(), part.end());
    std::ranges::sort(rows);
    const size_t first = ranges.size();
    for (const int64_t row : rows) {
      const int64_t begin = checked_product(checked_sum(row, shift), row_bytes);
      require(begin >= 0, "a row's index is negative");
      if (ranges.size() == first || begin - ranges.back().end >= page_bytes) {
        ranges.push_back({begin, begin});
      }
      ranges.back().end = checked_sum(begin, row_bytes);
    }
  }
}

std::span<const int64_t> numbers_in(const Window& window) {
  return {reinterpret_cast<const int64_t*>(window.region().origin),
          window.bytes.size() / sizeof(int64_t)};
}

}  // namespace

const Tensor& Launch::old(const Write& write) const {
  const TensorPtr& tensor = transaction_.bound_.at(write.name);
  require(tensor && tensor->grows(), "the code writes rows to what can't take them");
  return *tensor;
}

int64_t Launch::growth() const {
  std::map<uint32_t, int64_t> after;
  for (const uint32_t name : executable_->effects.drops) after[name] = 0;
  for (const Write& write : executable_->effects.writes) {
    if (!write.lasts) continue;
    after[write.name] = checked_sum(
        kEntryBytes, write.creates
                         ? result(write.result).spec.bytes()
                         : checked_product(size(write.length), old(write).spec.row_bytes()));
  }
  int64_t total = 0;
  for (const auto& [name, bytes] : after) {
    const TensorPtr& before = transaction_.bound_.at(name);
    total = checked_sum(total, bytes);
    if (before && !before->is_result()) total -= kEntryBytes + before->spec.bytes();
  }
  return total;
}

// The bytes that it copies to and that the tensor has already.
std::vector<Range> Launch::replaced(const Write& write) const {
  std::vector<Range> ranges;
  if (!write.overwrites) return ranges;
  const Tensor& tensor = old(write);
  const int64_t item = size_of(tensor.spec.dtype);
  const auto [begin, end] = tensor.window.bytes;
  for (const auto [first, count, by_index] : write.ranges) {
    if (size(count) == 0) continue;
    const int64_t start = checked_sum(begin, checked_product(size(first), item));
    const int64_t stop = std::min(checked_sum(start, checked_product(size(count), item)), end);
    if (start < stop) ranges.push_back({start, stop});
  }
  return ranges;
}

// All that it may change of what the storage holds now, truncated rows included.
std::vector<Range> Launch::disturbed(const Write& write) const {
  const Window& window = old(write).window;
  std::vector<Range> ranges = write.journals.empty() ? replaced(write) : std::vector{window.bytes};
  const Range truncated{window.bytes.end, window.storage->extent().end};
  if (size(write.new_bytes) > window.bytes.size() && truncated.size() > 0) {
    ranges.push_back(truncated);
  }
  return ranges;
}

int64_t Launch::bytes_needed(const Write& write) const {
  const TensorPtr& tensor = transaction_.bound_.at(write.name);
  const bool is_new = write.creates;
  const int64_t row_bytes = (is_new ? result(write.result).spec : old(write).spec).row_bytes();
  int64_t on_cpu = is_new && !(tensor && tensor->charge) ? kEntryBytes : 0, on_device = 0;
  for (const Journal& journal : write.journals) {
    on_cpu = checked_sum(on_cpu, checked_product(size(journal.length), sizeof(int64_t)));
    on_device = checked_sum(on_device, checked_product(size(journal.length), row_bytes));
  }
  const int64_t old_bytes = is_new ? 0 : tensor->window.bytes.size();
  if (write.provided) on_device = checked_sum(on_device, size(write.new_bytes) - old_bytes);
  if (!is_new && !write.only_cuts) {
    int64_t saved = 0;
    for (const Range range : replaced(write)) saved = checked_sum(saved, range.size());
    if (const auto& storage = tensor->window.storage) {
      const Session::Lock held = session_.lock();
      if (!storage->pins.empty() && is_read(*storage, disturbed(write), kResult)) saved = old_bytes;
    }
    on_device = checked_sum(on_device, saved);
  }
  return write.on_cpu ? checked_sum(on_cpu, on_device) : on_cpu;
}

// With the lock held.
bool Launch::is_read(const Storage& storage, std::span<const Range> ranges,
                     Pin::Holder least) const {
  return std::ranges::any_of(storage.pins, [&](const Pin* pin) {
    const auto overlaps = [&](Range range) { return range.overlaps(pin->window.bytes); };
    return pin->holder >= least && std::ranges::any_of(ranges, overlaps);
  });
}

// Keeps new readers off the tensor, and waits until nobody reads these bytes. False if the write
// should go to a copy instead.
bool Launch::clear_of_readers(const Window& window, std::span<const Range> ranges,
                              const Cancel& cancel) {
  if (ranges.empty()) return true;
  Storage& storage = *window.storage;
  bool is_clear = false;
  std::optional<Pin::Holder> copies_for;
  const auto attempt = [&] {
    // Those who waited for the last writer go first, so that neither side starves.
    if (!transaction_.excludes_readers_ && session_.waiting_readers_ > 0) return false;
    transaction_.excludes_readers_ = true;
    transaction_.claim(window.storage, Storage::Use::kOverwritten);
    is_clear = !is_read(storage, ranges, kRun);
    return is_clear || is_read(storage, ranges, copies_for.value_or(kDownload));
  };
  session_.until(cancel, attempt);
  if (is_clear) return true;
  // The pins of this transaction's earlier calls last until its end.
  if (transaction_.runs_ > 0) {
    if (window.bytes.size() > kMostCopiedInBatch) throw std::runtime_error("it must run alone");
    return false;
  }
  const int64_t needed = storage.device().is_cpu() ? bytes_needed_ : 0;
  if (window.bytes.size() <= storage.device().room() - needed) return false;
  copies_for = kResult;
  session_.until(cancel, attempt);
  return is_clear;
}

void Launch::free_forgotten_rows(const Cancel& cancel) {
  if (!transaction_.writes_ || transaction_.runs_ > 0) return;
  for (const Write& write : executable_->effects.writes) {
    if (write.creates || !old(write).window.storage) continue;
    const Window& window = old(write).window;
    const Range forgotten[] = {{0, window.bytes.begin}};
    session_.until(cancel, [&] {
      return !is_read(*window.storage, forgotten, kRun) ||
             is_read(*window.storage, forgotten, kResult);
    });
    session_.trim(old(write));
  }
}

// Keeps the rows that it replaces for an undo, or else turns to a copy. Then grows the tensor.
void Launch::open(const Write& write, const Cancel& cancel) {
  if (write.only_cuts || !write.provided) return;
  Device& device = device_of(write.on_cpu);
  const int64_t new_bytes = size(write.new_bytes);
  Monitor& monitor = *session_.monitor_;
  Window window;
  if (write.creates) {
    window = device.grow(device.allocate(0, cancel), new_bytes, monitor, cancel);
  } else {
    const DType dtype = old(write).spec.dtype;
    window = old(write).window;
    require(window.storage && window.storage->device().is_cpu() == write.on_cpu, "another device");
    session_.untidy_.insert(old(write).spec.name);
    if (!clear_of_readers(window, disturbed(write), cancel)) {
      window = device.clone(window, dtype, cancel);
    } else {
      for (const Range range : replaced(write)) {
        const Window rows{window.storage, range};
        transaction_.undo_.push_back({device.clone(rows, dtype, cancel), rows, dtype});
      }
    }
    while (new_bytes > window.bytes.size()) {
      if (Window grown = device.grow(window, new_bytes, monitor, cancel); grown.storage) {
        window = std::move(grown);
      } else if (window.bytes.size() <= device.room() - bytes_needed_ ||
                 !clear_of_all_readers(window, cancel)) {
        window = device.clone(window, dtype, cancel);
      }
    }
  }
  require(window.storage && write.slot < executable_->code.slots().size(), "no such slot");
  slots_[write.slot] = window;
  for (const Journal& journal : write.journals) provide(write, journal, cancel);
  if (write.counted && !slots_.contains(*write.counted)) {
    give(*write.counted, cpu_.allocate(sizeof(int64_t), cancel));
  }
}

// So that the storage can move. False if that won't happen.
bool Launch::clear_of_all_readers(const Window& window, const Cancel& cancel) {
  const Range everything[] = {{0, INT64_MAX}};
  return !std::exchange(has_waited_, true) && clear_of_readers(window, everything, cancel);
}

void Launch::provide(const Write& write, const Journal& journal, const Cancel& cancel) {
  const Spec spec = write.creates ? result(write.result).spec : old(write).spec;
  const int64_t length = size(journal.length);
  Transaction::Undo undo{
      device_of(write.on_cpu).allocate(checked_product(length, spec.row_bytes()), cancel),
      slots_.at(write.slot), spec.dtype,
      cpu_.allocate(checked_product(length, sizeof(int64_t)), cancel), cpu_.allocate(1, cancel)};
  *undo.filled.region().origin = std::byte{0};
  give(journal.rows, undo.rows), give(journal.places, undo.places);
  give(journal.filled, undo.filled);
  transaction_.undo_.push_back(std::move(undo));
}

// Makes the tensor's next version.
void Launch::stage(const Write& write, const Cancel& cancel) {
  const TensorPtr& before = transaction_.bound_.at(write.name);
  auto tensor =
      std::make_shared<Tensor>(write.creates ? Tensor{result(write.result).spec, {}} : old(write));
  Spec& spec = tensor->spec;
  const auto found = slots_.find(write.slot);
  const Window memory = found == slots_.end() ? tensor->window : found->second;
  std::optional<int64_t> cut;
  if (write.cut) cut = size(*write.cut);
  if (write.creates) {
    require(memory.storage && memory.storage->can_be_named(), "a new tensor needs its own memory");
    spec.name = transaction_.names_[write.name];
    spec.device = memory.storage->device().name();
    spec.max_rows = write.max_rows;
    tensor->history.identity = session_.next_identity_++;
    if (write.lasts) {
      tensor->charge =
          before && before->charge ? before->charge : cpu_.reserve(kEntryBytes, cancel);
    }
    names_[write.slot] = write.name;
    session_.untidy_.insert(spec.name);
  } else {
    int64_t length = size(write.length);
    if (write.counted) {
      length = std::clamp<int64_t>(numbers_in(slots_.at(*write.counted))[0], 0, length);
      if (length < spec.shape[0]) cut = spec.first_index + length;
    }
    if (size(write.skipped) > 0) session_.untidy_.insert(spec.name);
    if (cut && *cut < spec.end()) {
      tensor->history.note_truncation(*cut);
      if (before->window.storage) {
        transaction_.pins_.push_back(transaction_.pin(before->window, kResult));
        session_.untidy_.insert(spec.name);
      }
    }
    spec.shape[0] = length;
  }
  spec.first_index = size(write.first_index), spec.keep_last = write.keep_last;
  if (write.model) spec.model = *write.model;
  spec.table = write.table;
  tensor->window =
      memory.part(checked_product(size(write.skipped), spec.row_bytes()), spec.bytes());
  if (!write.lasts) return;
  if (session_.stored_.key) note_change(write, *tensor, cut);
  transaction_.stage(write.name, std::move(tensor));
}

void Launch::note_change(const Write& write, const Tensor& tensor, std::optional<int64_t> cut) {
  const Spec& spec = tensor.spec;
  Change& change = transaction_.changes_[spec.name];
  if (write.creates) change = {true, {}, {}};
  if (cut) change.cuts.push_back(*cut);
  const auto add = [&](int64_t first, int64_t count, int64_t unit) {
    const int64_t begin = checked_product(first, unit);
    change.bytes.push_back({begin, checked_sum(begin, checked_product(count, unit))});
  };
  if (!write.provided)
    add(spec.first_index, spec.shape.empty() ? 1 : spec.shape[0], spec.row_bytes());
  for (const auto [in_memory, count, first] : write.ranges) {
    add(size(first), size(count), size_of(spec.dtype));
  }
  for (const Journal& journal : write.journals) {
    add_rows(numbers_in(slots_.at(journal.places)), sizes_.at(journal.shift), spec.row_bytes(),
             session_.stored_.page_bytes, change.bytes);
  }
}

}  // namespace kw
