// A tensor's memory, on any device, and who is reading it.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/cancel.h"
#include "runtime/region.h"

namespace kw {

class Device;
class Pin;

// Bytes of a storage, by positions that stay the same when its first bytes are given up.
struct Range {
  int64_t begin = 0, end = 0;

  int64_t size() const { return end - begin; }
  bool overlaps(Range other) const {
    return std::max(begin, other.begin) < std::min(end, other.end);
  }
  bool contains(Range other) const {
    return begin <= other.begin && other.begin <= other.end && other.end <= end;
  }
};

// A session's lock. It is held only for moments, and never while another device is called.
struct Monitor {
  std::mutex mutex;
  std::condition_variable changed;
};

class Storage {
 public:
  // What the session's writer is doing with it.
  enum class Use { kNone, kBound, kOverwritten };

  explicit Storage(std::shared_ptr<Device> device) : device_(std::move(device)) {}
  Storage(const Storage&) = delete;
  virtual ~Storage() = default;

  Device& device() const { return *device_; }
  virtual Range extent() const = 0;
  // Empty on another device. Throws std::invalid_argument unless the storage has those bytes.
  virtual Region region(Range) const { return {}; }

  // False for memory that a caller has lent.
  virtual bool can_be_named() const { return true; }

  // The session's monitor guards these.
  std::vector<const Pin*> pins;
  Use use = Use::kNone;

 private:
  const std::shared_ptr<Device> device_;
};

struct Window {
  std::shared_ptr<Storage> storage;  // Null while the bytes are only on the disk.
  Range bytes;

  // Throws std::invalid_argument unless it lies inside.
  Window part(int64_t offset, int64_t size) const;
  Region region() const { return storage->region(bytes); }
};

// While it exists, the bytes of its window neither change nor move.
class Pin {
 public:
  // A writer waits for the first kind, and works on a copy beside the last. It does either for a
  // download, as memory allows.
  enum class Holder { kRun, kDownload, kResult };

  // With the monitor's mutex held. Destroy it without.
  Pin(std::shared_ptr<Monitor> monitor, Window window, Holder holder);
  Pin(const Pin&) = delete;
  ~Pin();

  const Window window;
  const Region region;
  const Holder holder;

 private:
  const std::shared_ptr<Monitor> monitor_;
};

// What a transaction needs of a device. Only a session's writer changes its storage.
class Device : public std::enable_shared_from_this<Device> {
 public:
  virtual ~Device() = default;

  virtual std::string name() const = 0;
  virtual bool is_cpu() const = 0;
  // What it can allocate with nothing giving way.
  virtual int64_t room() const = 0;
  // Uninitialised.
  virtual Window allocate(int64_t bytes, const Cancel& cancel) = 0;
  // Of one size.
  virtual void copy(const Window& from, const Window& to, DType dtype, const Cancel& cancel) = 0;
  // Row `i` of `rows` goes to row `places[i]` of `to`.
  virtual void scatter_rows(const Window& rows, std::span<const int64_t> places, const Window& to,
                            DType dtype) = 0;
  // The same bytes and then zeros, in place of whatever followed them. It has no storage if pinned
  // bytes would have to move.
  virtual Window grow(const Window& window, int64_t bytes, Monitor& monitor,
                      const Cancel& cancel) = 0;
  // Gives back what it cheaply can of the bytes outside `keep`.
  virtual void trim(Storage& storage, Range keep, Monitor& monitor) = 0;

  Window clone(const Window& window, DType dtype, const Cancel& cancel);
};

}  // namespace kw
