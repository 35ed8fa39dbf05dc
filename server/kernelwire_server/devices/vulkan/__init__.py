"""The Vulkan device. Only `worker.py`, which runs in a process of its own, imports wgpu."""

from kernelwire_server.devices.vulkan.device import Vulkan

__all__ = ["Vulkan"]
