"""Registers every gRPC method, with reflection and health."""

import functools
from collections.abc import Callable

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from grpc_reflection.v1alpha import reflection_pb2_grpc

from kernelwire.v1 import kernels_pb2, program_pb2, server_pb2, sessions_pb2
from kernelwire_server.transport.backend import Backend
from kernelwire_server.transport.rpc import (
    follow_method,
    health,
    kernel_methods,
    server_methods,
    session_methods,
    snapshots,
)
from kernelwire_server.transport.rpc.reflection import Reflection
from kernelwire_server.transport.rpc.rpcs import Rpcs

_SERVICES = [
    service
    for module in (kernels_pb2, sessions_pb2, server_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
]

_UNARY: dict[str, Callable[..., Message]] = {
    "Run": kernel_methods.run,
    "ListFunctions": kernel_methods.list_functions,
    "Create": session_methods.create,
    "Delete": session_methods.delete,
    "List": session_methods.list_sessions,
    "Describe": session_methods.describe,
    "Info": server_methods.info,
    "OpenSharedMemory": server_methods.open_shared_memory,
}
_STREAMING = {
    "Exchange": kernel_methods.serve_exchange,
    "Dump": snapshots.dump,
    "Restore": snapshots.restore,
    "Hold": session_methods.hold,
    "Follow": follow_method.follow,
}

# Any other method runs the step of its name: `SliceCopy` runs `slice_copy`.
_STEP_OF_METHOD = {
    "".join(word.capitalize() for word in field.name.split("_")): field.name
    for field in program_pb2.Step.DESCRIPTOR.oneofs_by_name["operator"].fields
}


def add_services(server: grpc.Server, rpcs: Rpcs, backend: Backend) -> health.Health:
    checks = health.Health([service.full_name for service in _SERVICES], rpcs.placement)
    for service in _SERVICES:
        handlers = {method.name: _handler(method, rpcs, backend) for method in service.methods}
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(service.full_name, handlers)]
        )
    server.add_generic_rpc_handlers([checks.handler()])
    reflection_pb2_grpc.add_ServerReflectionServicer_to_server(Reflection(rpcs, _SERVICES), server)
    return checks


def _handler(
    method: MethodDescriptor, rpcs: Rpcs, backend: Backend
) -> "grpc.RpcMethodHandler[bytes, bytes]":
    label = f"{method.containing_service.name}/{method.name}"
    if method.name in _STREAMING:
        return rpcs.stream(label, functools.partial(_STREAMING[method.name], backend))
    if method.name in _UNARY:
        handle = functools.partial(_UNARY[method.name], backend)
    else:
        step, response_type = _STEP_OF_METHOD[method.name], GetMessageClass(method.output_type)
        handle = functools.partial(kernel_methods.run_step, backend, step, response_type)
    return rpcs.unary(label, GetMessageClass(method.input_type), handle)
