"""Reading and writing at indices."""

from kernelwire_server._native import Cancel
from kernelwire_server.devices.vulkan.dispatch import (
    Dispatcher,
)
from kernelwire_server.devices.vulkan.layout import (
    Unsupported,
)
from kernelwire_server.devices.vulkan.memory import GpuView


def gather(
    gpu: Dispatcher, src: GpuView, index: GpuView, dst: GpuView, axis: int, cancel: Cancel
) -> None:
    raise Unsupported


def scatter(
    gpu: Dispatcher,
    index: GpuView,
    src: GpuView,
    dst: GpuView,
    axis: int,
    adds: bool,
    cancel: Cancel,
) -> None:
    raise Unsupported
