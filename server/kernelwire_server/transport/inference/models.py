"""The methods that describe the server and its models."""

from collections.abc import Sequence

from kernelwire import __version__, wire
from kernelwire.errors import NotFound, show_name
from kernelwire.v1.signature_pb2 import InputInfo, OutputInfo
from kernelwire_server.compiler.graph import Graph
from kernelwire_server.service.served.catalog import Catalog, version_of
from kernelwire_server.service.served.usage import Usage
from kernelwire_server.sessions.session import LiveSession
from kernelwire_server.transport.backend import Backend
from kernelwire_server.transport.inference import inference_pb2 as pb
from kernelwire_server.transport.inference.tensors import DATATYPES
from kernelwire_server.transport.rpc.rpcs import Rpc

VERSION = "1"
_NAME = "kernelwire"
_EXTENSIONS = ["model_configuration", "model_repository", "sequence", "statistics"]


def find_model(served: Catalog, session: LiveSession | None, name: str, version: str) -> Graph:
    """The version that the session runs, yet to be linked."""
    if version not in ("", VERSION):
        raise NotFound(f"version is {show_name(version)}; a model has only version {VERSION}")
    if not served.has(session, name):
        known = ", ".join(map(show_name, sorted(served.present)))
        raise NotFound(
            f"the server has no model named {show_name(name)}; it has "
            f"{known or 'none, since it has no --functions or no files'}"
        )
    return served.find(session, name)


def server_metadata(
    backend: Backend, rpc: Rpc, request: pb.ServerMetadataRequest
) -> pb.ServerMetadataResponse:
    return pb.ServerMetadataResponse(name=_NAME, version=__version__, extensions=_EXTENSIONS)


def model_ready(backend: Backend, rpc: Rpc, request: pb.ModelReadyRequest) -> pb.ModelReadyResponse:
    served = backend.service.served
    is_there = request.version in ("", VERSION) and request.name in served.present
    return pb.ModelReadyResponse(ready=is_there and not served.fault_of(request.name))


def model_metadata(
    backend: Backend, rpc: Rpc, request: pb.ModelMetadataRequest
) -> pb.ModelMetadataResponse:
    info = version_of(find_model(backend.service.served, None, request.name, request.version)).info
    response = pb.ModelMetadataResponse(name=info.name, versions=[VERSION], platform=_NAME)
    for listed, tensors in (response.inputs, info.inputs), (response.outputs, info.output_tensors):
        for name, datatype, shape in _described(tensors[:]):
            listed.add(name=name, datatype=datatype, shape=shape)
    return response


def model_config(
    backend: Backend, rpc: Rpc, request: pb.ModelConfigRequest
) -> pb.ModelConfigResponse:
    service = backend.service
    graph = find_model(service.served, None, request.name, request.version)
    info = version_of(graph).info
    config = pb.ModelConfig(name=info.name, platform=_NAME, backend=_NAME)
    for listed, tensors in (config.input, info.inputs), (config.output, info.output_tensors):
        for name, datatype, shape in _described(tensors[:]):
            listed.add(name=name, data_type=f"TYPE_{datatype or 'INVALID'}", dims=shape)
    if graph.effect:
        idle_seconds = service.limits.idle_session_seconds
        config.sequence_batching.max_sequence_idle_microseconds = round(idle_seconds * 1e6)
    elif graph.batches:
        config.dynamic_batching.SetInParent()
    return pb.ModelConfigResponse(config=config)


def model_statistics(
    backend: Backend, rpc: Rpc, request: pb.ModelStatisticsRequest
) -> pb.ModelStatisticsResponse:
    served, response = backend.service.served, pb.ModelStatisticsResponse()
    if request.name:
        find_model(served, None, request.name, request.version)
    for name in [request.name] if request.name else sorted(served.present):
        usage = served.usage.get(name) or Usage()
        sizes = usage.by_batch_size.copy()
        count, failures = sizes.total(), usage.calls.copy().total() - usage.calls["OK"]
        success, instant = {"count": count, "ns": round(usage.seconds * 1e9)}, {"count": count}
        response.model_stats.add(
            name=name,
            version=VERSION,
            last_inference=round(usage.last_call * 1e3),
            inference_count=count,
            execution_count=round(sum(calls / size for size, calls in sizes.items())),
            inference_stats={
                "success": success,
                "fail": {"count": failures, "ns": round(usage.failed_seconds * 1e9)},
                "compute_infer": success,
                **dict.fromkeys(["queue", "compute_input", "compute_output"], instant),
            },
        )
    return response


def repository_index(
    backend: Backend, rpc: Rpc, request: pb.RepositoryIndexRequest
) -> pb.RepositoryIndexResponse:
    if request.repository_name:
        raise NotFound("the server has one repository, its --functions folder, which has no name")
    served, response = backend.service.served, pb.RepositoryIndexResponse()
    for name in sorted(served.present.keys() | (refused := served.refused).keys()):
        fault = served.fault_of(name)
        if name.isprintable() and not (fault and request.ready):
            state, reason = "UNAVAILABLE" if fault else "READY", refused.get(name, fault)
            response.models.add(name=name, version=VERSION, state=state, reason=reason)
    return response


def _described(tensors: Sequence[InputInfo | OutputInfo]) -> list[tuple[str, str, list[int]]]:
    """Each one's name, datatype and shape."""
    return [
        (
            each.name,
            DATATYPES[wire.dtype_numbered(each.dtype)],
            [
                size.min if size.HasField("max") and size.max == size.min else -1
                for size in each.shape
            ],
        )
        if each.dtype
        else (each.name, "", [-1])
        for each in tensors
    ]
