"""Moving tensors between the host and the GPU, a chunk at a time through fixed staging memory."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from kernelwire.dtypes import UINT8
from kernelwire_server._native import Cancel
from kernelwire_server.devices.cpu import Cpu
from kernelwire_server.devices.device import raise_if_stopped
from kernelwire_server.devices.view import HostView, contiguous
from kernelwire_server.devices.vulkan.dispatch import Dispatcher
from kernelwire_server.devices.vulkan.elementwise import copy
from kernelwire_server.devices.vulkan.layout import chunks, collapsed
from kernelwire_server.devices.vulkan.memory import Block, GpuView, Storage
from kernelwire_server.devices.vulkan.queue import CHUNK, POLL_SECONDS, STAGING, round_up

SMALL_UPLOAD = 1 << 20
"""Up to this many bytes travel inside a batch, and need no submission of their own."""


class Transfer:
    """Textures, strided views and parts of words pass through the copy shader on the GPU's side."""

    def __init__(self, cpu: Cpu, gpu: Dispatcher) -> None:
        self._cpu = cpu
        self._gpu = gpu
        self._queue = gpu.queue
        self._lock = threading.RLock()
        self._staging = Storage(gpu.queue, Block(STAGING, CHUNK, ("buffer",)), CHUNK, deque())

    def upload(self, host: HostView, dst: GpuView, cancel: Cancel) -> None:
        if dst.storage.texture and dst.nbytes > CHUNK and not host.is_contiguous:
            # Only chunks of a flat tensor are sure to end between texels.
            flat = contiguous(self._cpu.allocate(host.dtype, host.shape), host.dtype, host.shape)
            self._cpu.copy(host, flat, cancel)
            host = flat
        for source, target in chunks(collapsed([host, dst]), CHUNK // dst.dtype.itemsize):
            start = target.offset * target.dtype.itemsize
            end = start + target.nbytes
            whole_words = start % 4 == 0 and (end % 4 == 0 or end == target.storage.nbytes)
            direct = whole_words and target.is_contiguous and not target.storage.texture
            if direct:
                self._write(source, target.storage, start, cancel)
            else:
                with self._turn(cancel):
                    self._write(source, self._staging, 0, cancel)
                    staged = contiguous(self._staging, target.dtype, target.shape)
                    copy(self._gpu, staged, target, cancel)

    def download(self, src: GpuView, host: HostView, cancel: Cancel) -> None:
        itemsize = src.dtype.itemsize
        # A read starts on a word, up to three bytes early.
        for source, target in chunks(collapsed([src, host]), (CHUNK - 32) // itemsize):
            with self._turn(cancel):
                if source.storage.texture or not source.is_contiguous:
                    staged = contiguous(self._staging, source.dtype, source.shape)
                    copy(self._gpu, source, staged, cancel)
                    source = staged
                start = source.offset * itemsize
                early = start % 4
                size = round_up(early + source.nbytes, 4)
                self._queue.finish(cancel, "read", source.storage.block.number, start - early, size)
                read = contiguous(self._queue.incoming, src.dtype, source.shape, early // itemsize)
                self._cpu.copy(read, target, cancel)

    def _write(self, host: HostView, storage: Storage, offset: int, cancel: Cancel) -> None:
        size = round_up(host.nbytes, 4)
        if size <= SMALL_UPLOAD:
            words = np.zeros(size, UINT8)
            self._cpu.copy(host, contiguous(words, host.dtype, host.shape), cancel)
            self._queue.write_constant(words.tobytes(), storage.block.number, offset, cancel)
            return
        with self._turn(cancel):
            self._cpu.copy(host, contiguous(self._queue.outgoing, host.dtype, host.shape), cancel)
            self._queue.finish(cancel, "write", storage.block.number, offset, size)

    @contextmanager
    def _turn(self, cancel: Cancel) -> Iterator[None]:
        """Sole use of the staging memory."""
        raise_if_stopped(cancel)
        while not self._lock.acquire(timeout=POLL_SECONDS):
            raise_if_stopped(cancel)
        try:
            yield
        finally:
            self._lock.release()
