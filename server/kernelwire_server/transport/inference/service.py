"""The handlers of `inference.GRPCInferenceService`."""

import functools
from collections.abc import Callable

import grpc
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from kernelwire.errors import Unimplemented
from kernelwire_server.transport.backend import Backend
from kernelwire_server.transport.inference import infer, models
from kernelwire_server.transport.inference import inference_pb2 as pb
from kernelwire_server.transport.rpc.health import Health
from kernelwire_server.transport.rpc.rpcs import Rpc, Rpcs

SERVICE = pb.DESCRIPTOR.services_by_name["GRPCInferenceService"]

_UNARY: dict[str, Callable[..., Message | bytes]] = {
    "ServerMetadata": models.server_metadata,
    "ModelReady": models.model_ready,
    "ModelMetadata": models.model_metadata,
    "ModelConfig": models.model_config,
    "ModelStatistics": models.model_statistics,
    "RepositoryIndex": models.repository_index,
    "ModelInfer": infer.infer,
}
# The rest of Triton's methods, each with what to do instead.
_LACKING = {
    "RepositoryModelLoad": "put the model's file in the --functions folder",
    "RepositoryModelUnload": "remove the model's file from the --functions folder",
    "TraceSetting": "see profile=True in Kernelwire's SDK",
    "LogSettings": "start the server with --log-level",
} | {
    f"{kind}SharedMemory{action}": "Kernelwire's SDK has shared memory of its own"
    for kind in ("System", "Cuda")
    for action in ("Status", "Register", "Unregister")
}


def handler(rpcs: Rpcs, backend: Backend, health: Health) -> grpc.GenericRpcHandler:
    handlers = {
        "ServerLive": health.probe(lambda _: pb.ServerLiveResponse(live=True)),
        "ServerReady": health.probe(lambda serves: pb.ServerReadyResponse(ready=serves)),
        "ModelStreamInfer": rpcs.stream(
            "Inference/ModelStreamInfer", functools.partial(infer.serve_stream, backend)
        ),
    }
    for name, handle in _UNARY.items():
        kind = GetMessageClass(SERVICE.methods_by_name[name].input_type)
        handlers[name] = rpcs.unary(f"Inference/{name}", kind, functools.partial(handle, backend))
    for name in _LACKING:
        # A message with no fields takes any request.
        refuse = functools.partial(_refuse, name)
        handlers[name] = rpcs.unary(f"Inference/{name}", pb.ServerLiveRequest, refuse)
    return grpc.method_handlers_generic_handler(SERVICE.full_name, handlers)


def _refuse(method: str, rpc: Rpc, request: Message) -> Message:
    raise Unimplemented(f"Kernelwire has no {method}; {_LACKING[method]}")
