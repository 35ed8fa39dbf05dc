// Python's devices and their storage, as a transaction sees them.
#pragma once

#include "python/views.h"
#include "state/cpu.h"

namespace kw {

// It lets go of the GIL for long work, and asks `devices/cpu.py` for memory.
std::shared_ptr<Cpu> cpu_for(std::shared_ptr<Engine> engine, pybind11::object policy);
// For a `Device` of `devices/device.py`.
std::shared_ptr<Device> accelerator_for(pybind11::object device);

// All of a Buffer, an array, bytes, or else the accelerator's storage.
Window window_of(pybind11::handle storage, Cpu& cpu, Device* accelerator = nullptr);

// The storage of a view on the window, and where in it the window starts, in bytes. On the CPU,
// `region` is the window's, and `pin` is kept for as long as the storage is.
std::pair<pybind11::object, int64_t> storage_of(const Window& window, const Region& region,
                                                std::shared_ptr<Pin> pin);
// Null unless it is the CPU's own memory.
std::shared_ptr<Buffer> buffer_of(const Window& window);

}  // namespace kw
