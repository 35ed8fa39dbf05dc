"""The process that owns wgpu. It serves the requests of one `Queue`, in order, on one thread.

wgpu aborts its process if the device is lost during a submission or a wait, and a driver may crash
outright. Here that ends only the worker, and the server sees a closed socket. This file runs as a
script and imports nothing of Kernelwire's, so that it starts quickly.
"""

import mmap
import sys
from multiprocessing.connection import Connection
from typing import Any

import wgpu
from wgpu.backends.wgpu_native import _api, extras

Usage = wgpu.BufferUsage
TIMESTAMP_FEATURES = {"timestamp-query", "timestamp-query-inside-encoders"}


class Worker:
    """Resources go by the numbers that the server gives them."""

    def list_adapters(self) -> list[str]:
        extras.set_instance_extras(backends=["Vulkan"])
        self.adapters = wgpu.gpu.enumerate_adapters_sync()
        return [adapter.info["device"] for adapter in self.adapters]

    def open(
        self, number: int | None, fd: int, constants: int, chunk: int, staging: int
    ) -> dict[str, Any] | None:
        """Describes the adapter, if there is one."""
        if number is not None:
            adapter = self.adapters[number]
        else:
            try:
                adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
            except RuntimeError:
                return None
        self.device = device = adapter.request_device_sync(
            required_features=TIMESTAMP_FEATURES & adapter.features
        )
        shared = memoryview(mmap.mmap(fd, 2 * chunk))
        self.sent, self.received = shared[:chunk], shared[chunk:]
        self.constants = device.create_buffer(
            size=constants, usage=Usage.UNIFORM | Usage.COPY_SRC | Usage.COPY_DST
        )
        self.inbox = device.create_buffer(size=chunk, usage=Usage.COPY_SRC | Usage.COPY_DST)
        self.outbox = device.create_buffer(size=chunk, usage=Usage.MAP_READ | Usage.COPY_DST)
        self.ticks = device.create_buffer(size=16, usage=Usage.QUERY_RESOLVE | Usage.COPY_SRC)
        self.resources: dict[int, Any] = {}
        self.create_buffer(staging, chunk)
        info = dict(adapter.info, timestamps=device.features >= TIMESTAMP_FEATURES)
        return {"info": info, "limits": device.limits}

    def create_buffer(self, number: int, nbytes: int) -> None:
        usage = Usage.STORAGE | Usage.COPY_SRC | Usage.COPY_DST
        self.resources[number] = self.device.create_buffer(size=nbytes, usage=usage)

    def create_texture(self, number: int, format: str, extent: tuple[int, int, int]) -> None:
        usage = wgpu.TextureUsage.TEXTURE_BINDING | wgpu.TextureUsage.STORAGE_BINDING
        self.resources[number] = self.device.create_texture(
            size=extent, dimension="3d", format=format, usage=usage
        ).create_view()

    def create_pipeline(self, number: int, source: str) -> None:
        module = self.device.create_shader_module(code=source)
        pipeline = self.device.create_compute_pipeline(layout="auto", compute={"module": module})
        self.resources[number] = pipeline, pipeline.get_bind_group_layout(0)

    def release(self, numbers: list[int]) -> None:
        for number in numbers:
            del self.resources[number]

    def submit(self, commands: list[tuple[Any, ...]], constants: bytes, timed: bool) -> float:
        """Run one batch to its end. Returns its seconds on the device, if they are timed."""
        queue = self.device.queue
        if constants:
            queue.write_buffer(self.constants, 0, constants)
        encoder = self.device.create_command_encoder()
        self.unread = 0
        if timed:
            clock = self.device.create_query_set(type="timestamp", count=2)
            extras.write_timestamp(encoder, clock, 0)
        for name, *arguments in commands:
            getattr(self, name)(encoder, *arguments)
        if timed:
            extras.write_timestamp(encoder, clock, 1)
            encoder.resolve_query_set(clock, 0, 2, self.ticks, 0)
        queue.submit([encoder.finish()])

        # The outbox maps once the work is done, and fails to if the device is lost.
        size = self.unread or 4
        self.outbox.map_sync(wgpu.MapMode.READ, 0, size)
        self.received[: self.unread] = self.outbox.read_mapped(0, size, copy=False)[: self.unread]
        self.outbox.unmap()
        if not timed:
            return 0.0
        start, end = queue.read_buffer(self.ticks).cast("Q")
        return float((end - start) * _api.libf.wgpuQueueGetTimestampPeriod(queue._internal) / 1e9)

    # The commands of a batch.

    def dispatch(
        self,
        encoder: Any,
        number: int,
        grid: tuple[int, int],
        bindings: list[tuple[int, int, int]],
        groups: int,
    ) -> None:
        pipeline, layout = self.resources[number]
        resources = [{"buffer": self.constants, "offset": grid[0], "size": grid[1]}]
        for number, offset, size in bindings:
            bound = self.resources[number]
            is_buffer = isinstance(bound, wgpu.GPUBuffer)
            resources.append(
                {"buffer": bound, "offset": offset, "size": size} if is_buffer else bound
            )
        entries = [{"binding": i, "resource": resource} for i, resource in enumerate(resources)]
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(pipeline)
        compute.set_bind_group(0, self.device.create_bind_group(layout=layout, entries=entries))
        compute.dispatch_workgroups(groups)
        compute.end()

    def copy(self, encoder: Any, source: int, target: int, size: int) -> None:
        encoder.copy_buffer_to_buffer(self.resources[source], 0, self.resources[target], 0, size)

    def clear(self, encoder: Any, target: int, offset: int, size: int) -> None:
        encoder.clear_buffer(self.resources[target], offset, size)

    def write_constant(self, encoder: Any, start: int, target: int, offset: int, size: int) -> None:
        encoder.copy_buffer_to_buffer(self.constants, start, self.resources[target], offset, size)

    def write(self, encoder: Any, target: int, offset: int, size: int) -> None:
        # write_buffer runs ahead of the whole batch, whose earlier commands may use the target.
        self.device.queue.write_buffer(self.inbox, 0, self.sent[:size])
        encoder.copy_buffer_to_buffer(self.inbox, 0, self.resources[target], offset, size)

    def read(self, encoder: Any, source: int, offset: int, size: int) -> None:
        encoder.copy_buffer_to_buffer(self.resources[source], offset, self.outbox, 0, size)
        self.unread = size


def serve(connection: Connection) -> None:
    """Answer each request with `(refusal, result)`. A batch that fails ends the process."""
    worker = Worker()
    try:
        while True:
            name, *arguments = connection.recv()
            try:
                connection.send((None, getattr(worker, name)(*arguments)))
            except wgpu.GPUError as error:
                if name == "submit" or "device is lost" in str(error):
                    raise
                connection.send((str(error), None))
    except (EOFError, ConnectionError):
        return  # The server has gone.


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
