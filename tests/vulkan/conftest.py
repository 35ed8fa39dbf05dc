import numpy as np
import pytest

from kernelwire.errors import FailedPrecondition
from kernelwire_server._native import Cancel
from kernelwire_server.devices.cpu import Cpu, view_of
from kernelwire_server.devices.device import Node
from kernelwire_server.devices.view import contiguous
from kernelwire_server.devices.vulkan import Vulkan
from support.tools import missing


class Gpu:
    """A Vulkan device that takes and gives arrays."""

    def __init__(self, memory_limit=2 << 30):
        try:
            self.device = Vulkan(Cpu(2, 2 << 30), memory_limit)
        except FailedPrecondition:
            missing("wgpu or a Vulkan driver")

    def empty(self, dtype, shape, texture=False):
        dtype, shape = np.dtype(dtype), tuple(shape)
        return contiguous(self.device.allocate(dtype, shape, texture), dtype, shape)

    def put(self, array, texture=False):
        view = self.empty(array.dtype, array.shape, texture)
        self.device.upload(view_of(array), view, Cancel())
        return view

    def get(self, view):
        array = np.empty(view.shape, view.dtype)
        self.device.download(view, view_of(array), Cancel())
        return array

    def run(self, primitive, sources, outputs, *arguments, fallbacks=0):
        """The outputs as arrays, having checked whether shaders made them."""
        before = sum(self.device.cpu_fallbacks.values())
        getattr(self.device, primitive)(*sources, *outputs, *arguments, Cancel())
        assert sum(self.device.cpu_fallbacks.values()) - before == fallbacks
        arrays = [self.get(output) for output in outputs]
        return arrays[0] if len(arrays) == 1 else arrays

    def node(self, op, sources, dst, fallbacks=0):
        expression = (Node(op, dst.dtype, *range(len(sources))),)
        return self.run("elementwise", sources, [dst], expression, fallbacks=fallbacks)


@pytest.fixture(scope="session")
def gpu():
    gpu = Gpu()
    yield gpu
    gpu.device.close()


@pytest.fixture
def own_gpu():
    """A device with 8 MiB that the test may fill or lose."""
    gpu = Gpu(8 << 20)
    yield gpu
    gpu.device.close()


@pytest.fixture
def small_bindings(gpu, monkeypatch):
    """As if the adapter could bind only 4 KiB, so that small tensors are cut into pieces."""
    monkeypatch.setattr(gpu.device._context.gpu, "reach", 4096)
