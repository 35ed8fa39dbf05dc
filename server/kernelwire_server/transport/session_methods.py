"""The methods of `Sessions` that aren't program steps."""

from collections.abc import Iterator

import grpc

from kernelwire.errors import InvalidArgument
from kernelwire.v1 import sessions_pb2 as pb
from kernelwire_server.limits import check_name
from kernelwire_server.service.codec import encode_spec
from kernelwire_server.sessions.records import SessionSpec
from kernelwire_server.sessions.registry import SessionKey
from kernelwire_server.transport.backend import Backend
from kernelwire_server.transport.rpcs import Rpc, Rpcs, Send


def create(backend: Backend, rpc: Rpc, request: pb.CreateRequest) -> pb.SessionInfo:
    if request.id or request.join_only:
        check_name("id", request.id)
        key = rpc.session_key(request.id)
    elif rpc.proxied:
        raise InvalidArgument(
            "id is required behind a proxy; choose one, and add it as the kernelwire-session header"
        )
    else:
        key = SessionKey(rpc.owner, "")
    ttl = request.ttl if request.HasField("ttl") else None
    durable = request.durable if request.HasField("durable") else None
    if request.join_only:
        info = _info(backend.service.sessions.join(key, ttl, durable))
    else:
        options = (ttl, durable, request.generated, _request_id(request))
        info = _info(backend.service.sessions.create(key, *options, rpc.cancel))
    info.arena_unknown = bool(request.arena) and request.arena not in backend.arenas
    return info


def delete(backend: Backend, rpc: Rpc, request: pb.DeleteRequest) -> pb.DeleteResponse:
    key = rpc.session_key(request.id or request.session, request.incarnation)
    backend.service.sessions.delete(key, _request_id(request), rpc.cancel)
    return pb.DeleteResponse()


def list_sessions(backend: Backend, rpc: Rpc, request: pb.ListRequest) -> pb.ListResponse:
    return pb.ListResponse(sessions=map(_info, backend.service.sessions.owned_by(rpc.owner)))


def describe(backend: Backend, rpc: Rpc, request: pb.DescribeRequest) -> pb.DescribeResponse:
    key = rpc.session_key(request.session, request.incarnation)
    with backend.service.sessions.using(key) as session, session.lock.reading(rpc.cancel):
        session.check_open()
        if request.HasField("name"):
            specs = [session.describe(request.name)]
        elif request.HasField("only"):
            specs = [named.spec] if (named := session.tensors.get(request.only)) else []
        else:
            specs = session.listing()
    return pb.DescribeResponse(tensors=map(encode_spec, specs))


def hold(
    rpcs: Rpcs,
    backend: Backend,
    requests: Iterator[bytes],
    context: grpc.ServicerContext,
    send: Send,
) -> None:
    rpc = rpcs.open("Sessions/Hold", context)
    message = next(requests, b"")
    with rpcs.call(rpc):
        request = rpc.parse(pb.HoldRequest, message)
        check_name("holder", request.holder)
        key = rpc.session_key(request.session, request.incarnation)
        session = backend.service.sessions.find(key)
        rpcs.gateway.check_room_to_park()
    send(pb.HoldResponse().SerializeToString())
    rpcs.gateway.park(rpc)
    let_go = session.results.hold(request.holder, lambda: send(None))
    if not context.add_callback(let_go):
        let_go()
    if session.closed:  # Too early to have ended this stream.
        context.cancel()


def _request_id(request: pb.CreateRequest | pb.DeleteRequest) -> str:
    if request.request_id:
        check_name("request_id", request.request_id)
    return request.request_id


def _info(spec: SessionSpec) -> pb.SessionInfo:
    return pb.SessionInfo(
        id=spec.id, incarnation=spec.incarnation, ttl=spec.ttl, durable=spec.durable
    )
