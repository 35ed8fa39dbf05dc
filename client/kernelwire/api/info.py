"""What `Client.info` reports."""

from dataclasses import dataclass, field

from kernelwire.api.fields import fields_of
from kernelwire.v1.server_pb2 import InfoResponse


@dataclass(frozen=True)
class DeviceInfo:
    name: str
    adapter: str
    memory_limit: int
    memory_in_use: int
    shader_runs: dict[str, int]
    """On Vulkan, by keys such as "select/float32" and "copy/int8/texture"."""
    cpu_fallbacks: dict[str, int]
    """What the CPU kernels ran because the adapter's shaders couldn't."""
    pipelines: int
    submissions: int


@dataclass(frozen=True)
class Info:
    version: str
    instruction_set: str
    threads: int
    devices: list[DeviceInfo]
    limits: dict[str, float]
    memory_in_use: int
    memory_pooled: int
    shared_memory: bool
    """Whether this client's large tensors go through shared memory, or else are streamed."""
    memory: dict[str, int] = field(default_factory=dict)
    """By kind. `pool` is `memory_pooled`, and the rest add up to `memory_in_use`."""
    owner: str = ""
    owner_memory: dict[str, int] = field(default_factory=dict)
    """What counts against this client's owner's limit, by the same kinds."""
    admin: bool = False

    @classmethod
    def of(cls, response: InfoResponse, shared_memory: bool) -> "Info":
        devices = [DeviceInfo(**fields_of(device, DeviceInfo)) for device in response.devices]
        fields = fields_of(response, cls)
        fields.update(devices=devices, shared_memory=shared_memory)
        return cls(**fields)
