#include "python/devices.h"

#include "python/gil.h"
#include "python/records.h"

namespace py = pybind11;

namespace kw {
namespace {

py::object known(const Cancel& cancel) {
  return py::cast(&cancel, py::return_value_policy::reference);
}

class PythonCpu final : public Cpu {
 public:
  PythonCpu(std::shared_ptr<Engine> engine, py::object policy)
      : Cpu(std::move(engine)), policy_(std::move(policy)) {}

  void block(const std::function<void()>& work) override { without_gil(work); }
  void reclaim(int64_t bytes, int64_t held, const Cancel& cancel) override {
    policy_.attr("reclaim")(bytes, known(cancel), held);
  }
  bool give_up_spares() override { return policy_.attr("give_up_spares")().cast<bool>(); }

 private:
  const py::object policy_;
};

// An array or bytes. It keeps the object alive.
class LentObject final : public LentStorage {
 public:
  LentObject(Cpu& cpu, const Borrowed& memory)
      : LentStorage(cpu, memory.region()), object(memory.owner()) {}

  const py::object object;
};

class DeviceStorage final : public Storage {
 public:
  DeviceStorage(Device& device, py::object storage)
      : Storage(device.shared_from_this()),
        object(std::move(storage)),
        size(saturated(object.attr("nbytes"))) {}

  Range extent() const override { return {0, size}; }

  const py::object object;
  int64_t size;
};

Window whole(Device& device, py::object storage) {
  auto wrapped = std::make_shared<DeviceStorage>(device, std::move(storage));
  return {wrapped, wrapped->extent()};
}

class Accelerator final : public Device {
 public:
  explicit Accelerator(py::object device)
      : device_(std::move(device)), name_(device_.attr("name").cast<std::string>()) {}

  std::string name() const override { return name_; }
  bool is_cpu() const override { return false; }
  int64_t room() const override { return saturated(device_.attr("room")); }

  Window allocate(int64_t bytes, const Cancel&) override {
    return whole(*this,
                 device_.attr("allocate")(numpy_dtype(DType::kUInt8), py::make_tuple(bytes)));
  }

  void copy(const Window& from, const Window& to, DType dtype, const Cancel& cancel) override {
    device_.attr("copy")(rows_of(from, dtype, 0), rows_of(to, dtype, 0), known(cancel));
  }

  void scatter_rows(const Window& rows, std::span<const int64_t> places, const Window& to,
                    DType dtype) override {
    const int64_t row_bytes = rows.bytes.size() / std::ssize(places);
    device_.attr("scatter_rows")(rows_of(rows, dtype, row_bytes),
                                 py::array_t<int64_t>(places.size(), places.data()),
                                 rows_of(to, dtype, row_bytes));
  }

  Window grow(const Window& window, int64_t bytes, Monitor& monitor, const Cancel&) override {
    auto& storage = dynamic_cast<DeviceStorage&>(*window.storage);
    const Range grown{window.bytes.begin, checked_sum(window.bytes.begin, bytes)};
    trim(storage, window.bytes, monitor);
    py::object resized = device_.attr("resize")(storage.object, grown.end);
    if (!resized.is(storage.object)) return {whole(*this, std::move(resized)).storage, grown};
    storage.size = grown.end;
    return {window.storage, grown};
  }

  void trim(Storage& any, Range keep, Monitor&) override {
    auto& storage = dynamic_cast<DeviceStorage&>(any);
    if (keep.end >= storage.size) return;
    device_.attr("resize")(storage.object, keep.end);
    storage.size = keep.end;
  }

 private:
  // Flat, if `row_bytes` is 0.
  static py::object rows_of(const Window& window, DType dtype, int64_t row_bytes) {
    const int64_t item = size_of(dtype), size = window.bytes.size();
    const auto shape = row_bytes ? std::vector{size / row_bytes, row_bytes / item}
                                 : std::vector<int64_t>(1, size / item);
    return make_view(dynamic_cast<DeviceStorage&>(*window.storage).object, dtype, shape,
                     window.bytes.begin / item);
  }

  const py::object device_;
  const std::string name_;
};

}  // namespace

std::shared_ptr<Cpu> cpu_for(std::shared_ptr<Engine> engine, py::object policy) {
  return std::make_shared<PythonCpu>(std::move(engine), std::move(policy));
}

std::shared_ptr<Device> accelerator_for(py::object device) {
  return device.is_none() ? nullptr : std::make_shared<Accelerator>(std::move(device));
}

Window window_of(py::handle storage, Cpu& cpu, Device* accelerator) {
  if (PyBytes_Check(storage.ptr()) || py::isinstance<py::array>(storage)) {
    auto lent = std::make_shared<LentObject>(cpu, Borrowed(storage));
    return {lent, lent->extent()};
  }
  if (accelerator && !py::isinstance<Buffer>(storage)) {
    return whole(*accelerator, py::reinterpret_borrow<py::object>(storage));
  }
  if (!py::isinstance<Buffer>(storage)) throw py::type_error("that is no storage of the CPU");
  return cpu.window_on(storage.cast<std::shared_ptr<Buffer>>());
}

std::pair<py::object, int64_t> storage_of(const Window& window, const Region& region,
                                          std::shared_ptr<Pin> pin) {
  const Storage* storage = window.storage.get();
  if (const auto* other = dynamic_cast<const DeviceStorage*>(storage)) {
    return {other->object, window.bytes.begin};
  }
  if (const auto* lent = dynamic_cast<const LentObject*>(storage)) {
    return {lent->object, 0};
  }
  const std::shared_ptr<Buffer> buffer = buffer_of(window);
  if (!pin && buffer->data() == region.origin) return {py::cast(buffer), 0};
  using Lease = std::pair<std::shared_ptr<Storage>, std::shared_ptr<Pin>>;
  const py::capsule lease(new Lease(window.storage, std::move(pin)),
                          [](void* held) { delete static_cast<Lease*>(held); });
  return {py::array_t<uint8_t>(region.high, reinterpret_cast<uint8_t*>(region.origin), lease), 0};
}

std::shared_ptr<Buffer> buffer_of(const Window& window) {
  const auto* storage = dynamic_cast<const CpuStorage*>(window.storage.get());
  return storage ? storage->buffer : nullptr;
}

}  // namespace kw
