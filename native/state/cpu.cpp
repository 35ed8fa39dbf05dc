#include "state/cpu.h"

#include <cstring>

namespace kw {
namespace {

// Unmapping more at once would show in the time of an append.
constexpr int64_t kMostSlackBytes = 4 << 20;
// A copy this small is over before another thread could have started.
constexpr int64_t kQuickCopyBytes = 64 << 10;

View bytes_at(const Region& region, int64_t offset, int64_t size, Access access) {
  View view{nullptr, DType::kUInt8, 1, {size}, {1}};
  region.place(view, offset, access);
  return view;
}

}  // namespace

Region CpuStorage::region(Range bytes) const {
  require(extent().contains(bytes), "a tensor lies outside its storage");
  return {buffer->data() + (bytes.begin - front), 0, bytes.size()};
}

Window Cpu::window_on(std::shared_ptr<Buffer> buffer) {
  const Range all{0, buffer->size()};
  return {std::make_shared<CpuStorage>(shared_from_this(), std::move(buffer)), all};
}

std::unique_ptr<Reservation> Cpu::reserve(int64_t bytes, const Cancel& cancel) {
  return within_budget([&] { return std::make_unique<Reservation>(engine_->memory(), bytes); },
                       cancel);
}

std::unique_ptr<Reservation> Cpu::reserve_if_free(int64_t bytes) {
  do {
    try {
      return std::make_unique<Reservation>(engine_->memory(), bytes);
    } catch (const OverBudget&) {
    }
  } while (give_up_spares());
  return nullptr;
}

Window Cpu::allocate(int64_t bytes, const Cancel& cancel) {
  return window_on(
      within_budget([&] { return std::make_shared<Buffer>(engine_->memory(), bytes); }, cancel));
}

void Cpu::copy(const Window& from, const Window& to, DType, const Cancel& cancel) {
  copy(from.region(), 0, to.region(), from.bytes.size(), cancel);
}

void Cpu::copy(const Region& from, int64_t offset, const Region& to, int64_t size,
               const Cancel& cancel) {
  const View source = bytes_at(from, offset, size, Access::kRead);
  const View target = bytes_at(to, 0, size, Access::kWrite);
  if (size > kQuickCopyBytes) return block([&] { engine_->copy(source, target, cancel); });
  if (size > 0) std::memmove(target.data, source.data, size);
}

void Cpu::scatter_rows(const Window& rows, std::span<const int64_t> places, const Window& to,
                       DType) {
  const int64_t size = rows.bytes.size() / std::ssize(places);
  const std::byte* row = rows.region().origin;
  block([&] {
    for (const int64_t place : places) {
      std::memcpy(to.part(checked_product(place, size), size).region().origin, row, size);
      row += size;
    }
  });
}

Window Cpu::grow(const Window& window, int64_t bytes, Monitor& monitor, const Cancel& cancel) {
  auto& storage = dynamic_cast<CpuStorage&>(*window.storage);
  const Range grown{window.bytes.begin, checked_sum(window.bytes.begin, bytes)};
  const auto resize = [&] {
    const std::lock_guard lock(monitor.mutex);
    const bool may_move = storage.pins.empty();
    storage.buffer->resize(window.bytes.end - storage.front, may_move);
    return storage.buffer->resize(grown.end - storage.front, may_move);
  };
  const bool could = within_budget(resize, cancel, window.bytes.end - storage.front);
  return {could ? window.storage : nullptr, grown};
}

void Cpu::trim(Storage& any, Range keep, Monitor& monitor) {
  auto& storage = dynamic_cast<CpuStorage&>(any);
  const std::lock_guard lock(monitor.mutex);
  const bool may_move = storage.pins.empty();
  if (keep.end < storage.extent().end) storage.buffer->resize(keep.end - storage.front, may_move);
  // With no room left it keeps none, so that it can go on turning.
  const int64_t slack = keep.begin - storage.front;
  if (slack > std::min({allowed_slack(keep.size()), kMostSlackBytes, room()})) {
    storage.front += storage.buffer->drop_front(slack, may_move);
  }
  if (may_move) storage.buffer->keep_headroom();
}

}  // namespace kw
