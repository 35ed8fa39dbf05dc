"""Registers every gRPC method, with reflection and health."""

import functools
from collections.abc import Callable

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from grpc_reflection.v1alpha import reflection_pb2_grpc

from kernelwire.v1 import kernels_pb2, program_pb2, server_pb2, sessions_pb2, tables_pb2
from kernelwire.v1.program_pb2 import RunRequest
from kernelwire_server.sessions.pauses import Steps
from kernelwire_server.transport.backend import Backend
from kernelwire_server.transport.inference import service as inference
from kernelwire_server.transport.rpc import (
    follow_method,
    health,
    kernel_methods,
    server_methods,
    session_methods,
    snapshots,
    table_methods,
)
from kernelwire_server.transport.rpc.reflection import Reflection
from kernelwire_server.transport.rpc.rpcs import Rpcs

_SERVICES = [
    service
    for module in (kernels_pb2, sessions_pb2, tables_pb2, server_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
]

_UNARY: dict[str, Callable[..., Message]] = {
    "Kernels/ListFunctions": kernel_methods.list_functions,
    "Sessions/Create": session_methods.create,
    "Sessions/Fork": snapshots.fork,
    "Sessions/Reset": session_methods.reset,
    "Sessions/Delete": session_methods.delete,
    "Sessions/List": session_methods.list_sessions,
    "Sessions/Describe": session_methods.describe,
    "Tables/Create": table_methods.create,
    "Tables/Describe": table_methods.describe,
    "Tables/SetCapacity": table_methods.set_capacity,
    "Tables/Drop": table_methods.drop,
    "Server/Info": server_methods.info,
    "Server/OpenSharedMemory": server_methods.open_shared_memory,
}
_STREAMING: dict[str, Callable[..., Steps[None] | None]] = {
    "Kernels/Exchange": kernel_methods.serve_exchange,
    "Sessions/Dump": snapshots.dump,
    "Sessions/Restore": snapshots.restore,
    "Sessions/Iterate": session_methods.serve_loop,
    "Sessions/Hold": session_methods.hold,
    "Sessions/Follow": follow_method.follow,
}

# Any other method but `Run` runs the step of its name: `SliceCopy` runs `slice_copy`, and
# `Tables/Pop` runs `table_pop`.
_STEP_OF_METHOD = {
    "".join(word.capitalize() for word in field.name.split("_")): field.name
    for field in program_pb2.Step.DESCRIPTOR.oneofs_by_name["operator"].fields
}


def add_services(server: grpc.Server, rpcs: Rpcs, backend: Backend) -> health.Health:
    services = [*_SERVICES, inference.SERVICE]
    checks = health.Health([service.full_name for service in services], rpcs.placement)
    # gRPC asks each in turn, and these calls are the ones that can't share a stream.
    server.add_generic_rpc_handlers([inference.handler(rpcs, backend, checks)])
    for service in _SERVICES:
        handlers = {method.name: _handler(method, rpcs, backend) for method in service.methods}
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(service.full_name, handlers)]
        )
    server.add_generic_rpc_handlers([checks.handler()])
    reflection_pb2_grpc.add_ServerReflectionServicer_to_server(Reflection(rpcs, services), server)
    return checks


def _handler(
    method: MethodDescriptor, rpcs: Rpcs, backend: Backend
) -> "grpc.RpcMethodHandler[bytes, bytes]":
    label = f"{method.containing_service.name}/{method.name}"
    request_type = GetMessageClass(method.input_type)
    if label in _STREAMING:
        return rpcs.stream(label, functools.partial(_STREAMING[label], backend))
    if label in _UNARY:
        return rpcs.unary(label, request_type, functools.partial(_UNARY[label], backend))
    if label == "Kernels/Run":
        return rpcs.pausing_unary(label, RunRequest, functools.partial(kernel_methods.run, backend))
    if label.startswith("Tables/"):
        step = _STEP_OF_METHOD[f"Table{method.name}"]
        steps = functools.partial(table_methods.run_step, backend, step)
        return rpcs.pausing_unary(label, request_type, steps)
    step, response_type = _STEP_OF_METHOD[method.name], GetMessageClass(method.output_type)
    handle = functools.partial(kernel_methods.run_step, backend, step, response_type)
    return rpcs.unary(label, request_type, handle)
