"""Finds a device by its name."""

import contextlib
import threading
from typing import TYPE_CHECKING, Any

import numpy as np

from kernelwire.dtypes import UINT8, Array
from kernelwire.errors import FailedPrecondition, InvalidArgument, show_name
from kernelwire_server._native import Buffer, Cancel
from kernelwire_server.devices.cpu import Cpu, array_of
from kernelwire_server.devices.device import Device
from kernelwire_server.devices.records import TensorSpec
from kernelwire_server.devices.view import View, contiguous

if TYPE_CHECKING:
    from kernelwire_server.devices.vulkan import Vulkan


class Devices:
    """The CPU, and Vulkan from its first use. An adapter that was picked must open at once."""

    def __init__(
        self, cpu: Cpu, gpu_memory_limit: int | None = None, gpu_adapter: int | None = None
    ) -> None:
        self.cpu = cpu
        self.opened_vulkan: Vulkan | None = None
        self._gpu_memory_limit = gpu_memory_limit
        self._gpu_adapter = gpu_adapter
        self._looked = False
        self._opening = threading.Lock()
        if gpu_adapter is not None:
            self._vulkan()

    def get(self, name: str) -> Device:
        match name.strip().lower():
            case "cpu":
                return self.cpu
            case "vulkan":
                return self._vulkan()
        raise InvalidArgument(f"device is {show_name(name)}; it must be 'cpu' or 'vulkan'")

    def read(self, view: View[Any], device: str, first: int, count: int, cancel: Cancel) -> Array:
        """The bytes of some elements of a contiguous tensor. On the CPU they are not copied."""
        part = contiguous(view.storage, view.dtype, (count,), view.offset + first)
        if device != "cpu":
            host = contiguous(np.empty(part.nbytes, UINT8), view.dtype, part.shape)
            self.get(device).download(part, host, cancel)
            part = host
        return array_of(part).view(UINT8)

    def placed(self, spec: TensorSpec, host: Buffer) -> object:
        """Storage on the tensor's device, with these elements."""
        if (device := self.get(spec.device)) is self.cpu:
            return host
        storage = device.allocate(spec.dtype, spec.shape, spec.texture)
        source, target = (contiguous(each, spec.dtype, spec.shape) for each in (host, storage))
        device.upload(source, target, Cancel())
        return storage

    def vulkan_if_present(self) -> "Vulkan | None":
        """Looks only once, since a failed search takes a second. `get` always looks again."""
        if not self._looked:
            with contextlib.suppress(FailedPrecondition):
                self._vulkan()
            self._looked = True
        return self.opened_vulkan

    def close(self) -> None:
        if self.opened_vulkan:
            self.opened_vulkan.close()

    def _vulkan(self) -> "Vulkan":
        from kernelwire_server.devices.vulkan import Vulkan

        with self._opening:
            if self.opened_vulkan is None:
                self.opened_vulkan = Vulkan(self.cpu, self._gpu_memory_limit, self._gpu_adapter)
            return self.opened_vulkan
