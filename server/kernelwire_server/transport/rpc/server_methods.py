"""The methods of the `Server` service."""

import dataclasses

from kernelwire import __version__
from kernelwire.v1 import server_pb2 as pb
from kernelwire_server._native import ISA
from kernelwire_server.service.census import census
from kernelwire_server.transport.backend import Backend
from kernelwire_server.transport.rpc.rpcs import Rpc


def info(backend: Backend, rpc: Rpc, request: pb.InfoRequest) -> pb.InfoResponse:
    devices = backend.service.devices
    cpu = devices.cpu
    memory = census(backend.service, backend.arenas.used_bytes)
    in_use = sum(memory.values()) - memory["pool"]
    response = pb.InfoResponse(
        version=__version__,
        instruction_set=ISA,
        threads=cpu.engine.threads,
        limits=dataclasses.asdict(backend.service.limits),
        memory_in_use=in_use,
        memory_pooled=memory["pool"],
        memory=memory,
        owner=rpc.owner,
        owner_memory=backend.service.accounts[rpc.owner].held,
        admin=rpc.is_admin,
    )
    response.devices.add(
        name=cpu.name, adapter=ISA, memory_limit=cpu.memory_limit, memory_in_use=in_use
    )
    if vulkan := devices.vulkan_if_present():
        fields = pb.DeviceInfo.DESCRIPTOR.fields
        response.devices.add(**{field.name: getattr(vulkan, field.name) for field in fields})
    return response


def open_shared_memory(
    backend: Backend, rpc: Rpc, request: pb.OpenSharedMemoryRequest
) -> pb.OpenSharedMemoryResponse:
    socket = backend.segment_socket
    if socket is None or rpc.proxied:
        return pb.OpenSharedMemoryResponse()
    return pb.OpenSharedMemoryResponse(
        socket=socket.name, arena=socket.issue_ticket(rpc.owner), lines=True
    )
