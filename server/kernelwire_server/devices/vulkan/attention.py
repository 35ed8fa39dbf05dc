"""Scaled dot-product attention."""

from kernelwire_server._native import Cancel
from kernelwire_server.devices.vulkan.dispatch import (
    Dispatcher,
)
from kernelwire_server.devices.vulkan.layout import (
    Unsupported,
)
from kernelwire_server.devices.vulkan.memory import GpuView


def attention(
    gpu: Dispatcher,
    q: GpuView,
    k: GpuView,
    v: GpuView,
    mask: GpuView,
    scale: GpuView,
    dst: GpuView,
    causal: bool,
    cancel: Cancel,
) -> None:
    raise Unsupported
