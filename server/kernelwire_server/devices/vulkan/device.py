"""The device interface on Vulkan: shaders where they apply, and the CPU's kernels elsewhere."""

import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kernelwire.dtypes import FLOAT64, INT64, UINT8, Array, DType, Shape
from kernelwire.errors import DataLoss, FailedPrecondition, ResourceExhausted
from kernelwire_server._native import Cancel, Job
from kernelwire_server.devices.cpu import Cpu
from kernelwire_server.devices.device import Legend, Node, Storages
from kernelwire_server.devices.view import HostView, View, contiguous
from kernelwire_server.devices.vulkan import (
    attention,
    elementwise,
    indexing,
    lines,
    products,
    reduce,
    topk,
)
from kernelwire_server.devices.vulkan.dispatch import Dispatcher
from kernelwire_server.devices.vulkan.layout import Unsupported
from kernelwire_server.devices.vulkan.memory import GpuView, Memory, Storage, texture_extent
from kernelwire_server.devices.vulkan.queue import Queue, data_loss, round_up
from kernelwire_server.devices.vulkan.transfer import Transfer
from kernelwire_server.devices.vulkan.walk import walk

_log = logging.getLogger(__name__)

DEFAULT_MEMORY_LIMIT = 4 << 30
"""wgpu does not say how much memory an adapter has."""

POOL_IDLE_SECONDS = 5


def _no_shaders(*arguments: Any) -> None:
    raise Unsupported


class Primitive(NamedTuple):
    shaders: Callable[..., None]
    """Takes a Dispatcher first. It may raise Unsupported, but not after changing data in place."""
    outputs: int = 1
    in_place: bool = False


PRIMITIVES = {
    "attention": Primitive(attention.attention),
    "copy": Primitive(elementwise.copy),
    "elementwise": Primitive(elementwise.elementwise),
    "gather": Primitive(indexing.gather),
    "gemm": Primitive(products.gemm),
    "product_scan": Primitive(_no_shaders),
    "quantized_gemm": Primitive(products.quantized_gemm),
    "reduce": Primitive(reduce.reduce),
    "scan": Primitive(lines.scan),
    "scatter": Primitive(indexing.scatter, in_place=True),
    "search": Primitive(_no_shaders),
    "softmax": Primitive(lines.softmax),
    "sort": Primitive(_no_shaders, outputs=2),
    "topk": Primitive(topk.topk, outputs=2),
}
"""Each becomes a method of the device. Its outputs are its last views, and are never empty."""


class Context:
    """One opening of the adapter. When it is lost its tensors go with it, and another is opened."""

    def __init__(self, cpu: Cpu, memory_limit: int | None, adapter: int | None) -> None:
        self.queue = Queue(adapter)
        if memory_limit is None:
            memory_limit = DEFAULT_MEMORY_LIMIT
            if self.queue.info["adapter_type"] != "DiscreteGPU":  # Its memory is the host's.
                memory_limit = min(memory_limit, cpu.pool.limit // 2)
        self.memory = Memory(self.queue, memory_limit)
        self.gpu = Dispatcher(self.queue, self.memory)
        self.transfer = Transfer(cpu, self.gpu)


class Vulkan:
    name = "vulkan"
    copy: Callable[..., None]
    scatter: Callable[..., None]

    def __init__(self, cpu: Cpu, memory_limit: int | None, adapter: int | None = None) -> None:
        self._cpu = cpu
        self._adapter_number = adapter
        self._context = Context(cpu, memory_limit, adapter)
        self.memory_limit = self._context.memory.limit
        # Beside its sources, a reduction binds two buffers.
        limits = self._context.queue.limits
        buffers = limits["max-storage-buffers-per-shader-stage"] - 2
        self.most_sources = min(
            cpu.most_sources, buffers, limits["max-sampled-textures-per-shader-stage"]
        )
        self._reopening = threading.Lock()
        self._counting = threading.Lock()
        self._shader_runs: Counter[str] = Counter()
        self._cpu_fallbacks: Counter[str] = Counter()
        self._closed = threading.Event()
        for name in PRIMITIVES:
            setattr(self, name, partial(self._run, name))
        if self.is_software:
            _log.warning(
                "the Vulkan adapter is software, and slower than the cpu device",
                extra={"fields": {"adapter": self.adapter}},
            )
        threading.Thread(target=self._trim, name="kernelwire-vulkan-pool", daemon=True).start()

    @property
    def adapter(self) -> str:
        info = self._context.queue.info
        return f"{info['device']}, software" if self.is_software else str(info["device"])

    @property
    def is_software(self) -> bool:
        return bool(self._context.queue.info["adapter_type"] == "CPU")

    @property
    def memory_in_use(self) -> int:
        return 0 if self._context.queue.lost else self._context.memory.in_use

    @property
    def room(self) -> int:
        return self.memory_limit - self.memory_in_use

    @property
    def shader_runs(self) -> Mapping[str, int]:
        with self._counting:
            return self._shader_runs.copy()

    @property
    def cpu_fallbacks(self) -> Mapping[str, int]:
        with self._counting:
            return self._cpu_fallbacks.copy()

    @property
    def pipelines(self) -> int:
        return len(self._context.gpu.pipelines)

    @property
    def submissions(self) -> int:
        return self._context.queue.submissions

    def device_seconds(self, call: Callable[[], object]) -> float:
        """By the GPU's own clock, how long the work submitted during `call` took."""
        queue = self._context.queue
        if not queue.info["timestamps"]:
            raise FailedPrecondition(f"{self.adapter} has no timestamp queries")
        queue.finish(Cancel())
        queue.timed, queue.device_seconds = True, 0.0
        try:
            call()
            queue.finish(Cancel())
        finally:
            queue.timed = False
        return queue.device_seconds

    def close(self) -> None:
        with self._reopening:
            self._closed.set()
            self._context.queue.close()

    def allocate(self, dtype: DType, shape: Shape, texture: bool = False) -> Storage:
        memory = self._working_context().memory
        if texture:
            return memory.texture(dtype, shape)
        return memory.buffer(math.prod(shape) * dtype.itemsize)

    def fits_texture(self, dtype: DType, shape: Shape) -> bool:
        deepest = min(self._context.queue.limits["max-texture-dimension-3d"], 2048)
        return texture_extent(dtype, shape)[2] <= deepest

    def resize(self, storage: Storage, nbytes: int) -> Storage:
        kept = storage.nbytes
        if nbytes <= kept:
            storage.nbytes = nbytes
            return storage

        context = self._context_of(storage)
        word = round_up(kept, 4)
        if nbytes > storage.block.capacity:
            try:  # Room to spare makes appends take amortised constant time.
                moved = context.memory.buffer(max(nbytes, kept * 3 // 2))
            except ResourceExhausted:
                moved = context.memory.buffer(nbytes)
            context.queue.record("copy", storage.block.number, moved.block.number, word)
            storage = moved
        # Whole words are cleared by a command, and the bytes before the first by a shader.
        if kept < word:
            zeros = contiguous(np.zeros(4, UINT8), UINT8, (word - kept,))
            context.transfer.upload(zeros, zeros.on(storage)._replace(offset=kept), Cancel())
        if word < nbytes:
            context.queue.record("clear", storage.block.number, word, round_up(nbytes, 4) - word)
        storage.nbytes = nbytes
        return storage

    def upload(self, host: HostView, dst: GpuView, cancel: Cancel) -> None:
        context = self._context_of(dst.storage)
        if dst.size:
            context.transfer.upload(host, dst, cancel)

    def download(self, src: GpuView, host: HostView, cancel: Cancel) -> None:
        context = self._context_of(src.storage)
        if src.size:
            context.transfer.download(src, host, cancel)

    def scatter_rows(self, rows: GpuView, places: Array, dst: GpuView) -> None:
        host = contiguous(places, INT64, (len(places), 1))
        self.upload(host, index := host.on(self.allocate(INT64, host.shape)), Cancel())
        self.scatter(index.broadcast(rows.shape), rows, dst, -2, False, Cancel())

    def execute(
        self,
        legend: Legend,
        cancel: Cancel,
        seconds: list[float] | None,
        job: Job,
        storages: Storages,
        origins: dict[int, int],
    ) -> None:
        if seconds is not None:
            seconds += [0.0] * len(legend.labels)
        last, uploaded = time.perf_counter(), self._working_context().memory.uploaded
        try:
            for position in walk(self._cpu, uploaded, job, legend, storages, origins, cancel):
                if seconds is not None:
                    self.finish(cancel)
                    now = time.perf_counter()
                    seconds[position] += now - last
                    last = now
            self.finish(cancel)
        except BaseException:
            storages.clear()  # The traceback would keep their pins.
            raise

    def finish(self, cancel: Cancel) -> None:
        self._context.queue.finish(cancel)

    def _run(self, name: str, *arguments: Any) -> None:
        """The arguments are a primitive's views, its options and a Cancel."""
        primitive = PRIMITIVES[name]
        views = [argument for argument in arguments if isinstance(argument, View)]
        context = self._context_of(*(view.storage for view in views))
        if views[-1].size == 0:
            return
        try:
            primitive.shaders(context.gpu, *arguments)
            counts = self._shader_runs
        except Unsupported:
            self._fall_back(name, views, *arguments[len(views) :])
            counts = self._cpu_fallbacks
        with self._counting:
            counts[_counter_key(name, views, arguments[len(views)])] += 1

    def _fall_back(self, name: str, views: list[GpuView], *rest: Any) -> None:
        primitive, cancel = PRIMITIVES[name], rest[-1]
        first_output = len(views) - primitive.outputs
        read = len(views) if primitive.in_place else first_output
        hosts = [self._downloaded(view, cancel) for view in views[:read]]
        hosts += [self._on_host(view.dtype, view.shape) for view in views[read:]]
        getattr(self._cpu.engine, name)(*hosts, *rest)
        for host, view in zip(hosts[first_output:], views[first_output:], strict=True):
            self.upload(host, view, cancel)

    def _on_host(self, dtype: DType, shape: Shape) -> HostView:
        return contiguous(self._cpu.allocate(dtype, shape), dtype, shape)

    def _downloaded(self, view: GpuView, cancel: Cancel) -> HostView:
        """A CPU copy in which broadcast dimensions still take no room."""
        sizes = zip(view.shape, view.strides, strict=True)
        shape = tuple(size if stride else min(size, 1) for size, stride in sizes)
        host = self._on_host(view.dtype, shape)
        self.download(view._replace(shape=shape), host, cancel)
        return host.broadcast(view.shape)

    def _context_of(self, *storages: Storage) -> Context:
        context = self._context
        if context.queue.lost or any(storage.queue is not context.queue for storage in storages):
            raise data_loss()
        return context

    def _working_context(self) -> Context:
        if self._context.queue.lost:
            with self._reopening:
                if self._closed.is_set():
                    raise data_loss()
                if self._context.queue.lost:
                    self._context.queue.close()
                    self._context = Context(self._cpu, self.memory_limit, self._adapter_number)
        return self._context

    def _trim(self) -> None:
        while not self._closed.wait(POOL_IDLE_SECONDS):
            with suppress(DataLoss):
                self._context.memory.trim(POOL_IDLE_SECONDS)


def _counter_key(name: str, views: Sequence[GpuView], first_option: Any) -> str:
    """As `select/float32` or `copy/int8/texture`."""
    nodes: Sequence[Node] = first_option if name in ("elementwise", "reduce") else []
    if name == "copy" and views[0].dtype != views[1].dtype:
        name = "cast"
    elif name == "elementwise" and len(nodes) == 1:
        lone = {"where": "select", "cast": "cast"}
        name = lone.get(nodes[0].op, "binary" if nodes[0].b >= 0 else name)
    dtype = views[-1 if name in ("elementwise", "select", "scatter") else 0].dtype
    if FLOAT64 in [view.dtype for view in views] + [node.dtype for node in nodes]:
        dtype = FLOAT64
    texture = "/texture" if any(view.storage.texture for view in views) else ""
    return f"{name}/{dtype.name}{texture}"
