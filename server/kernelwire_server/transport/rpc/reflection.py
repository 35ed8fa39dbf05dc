"""The standard reflection service, for callers who are let in."""

from collections.abc import Iterator, Sequence
from typing import Any

import grpc
from google.protobuf.descriptor import FileDescriptor, ServiceDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from kernelwire.v1 import errors_pb2
from kernelwire_server.transport.rpc import health
from kernelwire_server.transport.rpc.rpcs import Rpcs


class Reflection:
    def __init__(self, rpcs: Rpcs, services: Sequence[ServiceDescriptor]) -> None:
        # In the process's own pool, ErrorInfo would clash with googleapis-common-protos.
        pool = DescriptorPool()
        others = [module.DESCRIPTOR for module in (errors_pb2, health_pb2, reflection_pb2)]
        for file in [*(service.file for service in services), *others]:
            _add(pool, file)
        pool.Add(_standard_error_info())
        names = [service.full_name for service in services]
        self._standard = reflection.ReflectionServicer(
            [*names, health.SERVICE_NAME, reflection.SERVICE_NAME], pool
        )
        self._rpcs = rpcs

    def ServerReflectionInfo(self, requests: Iterator[Any], context: grpc.ServicerContext) -> Any:
        self._rpcs.open("Reflection", context)
        return self._standard.ServerReflectionInfo(requests, context)


def _add(pool: DescriptorPool, file: FileDescriptor) -> None:
    try:
        pool.FindFileByName(file.name)
    except KeyError:
        for dependency in file.dependencies:
            _add(pool, dependency)
        pool.AddSerializedFile(file.serialized_pb)


def _standard_error_info() -> FileDescriptorProto:
    """grpcurl looks up `google.rpc.ErrorInfo` here, to print an error's reason."""
    file = FileDescriptorProto(
        name="google/rpc/error_details.proto", package="google.rpc", syntax="proto3"
    )
    errors_pb2.ErrorInfo.DESCRIPTOR.CopyToProto(message := file.message_type.add())
    for field in message.field:
        if field.type_name:
            field.type_name = field.type_name.replace("kernelwire.v1", file.package)
    return file
