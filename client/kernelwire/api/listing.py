"""What `Client.inspect` and `Client.inspect_all` report."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from kernelwire import wire
from kernelwire.api.fields import fields_of
from kernelwire.dtypes import DType, Shape
from kernelwire.transport.endpoint import Endpoint
from kernelwire.v1 import sessions_pb2, tensor_pb2


@dataclass(frozen=True)
class SessionInfo:
    id: str
    owner: str
    durable: bool
    tensors: int
    tensor_bytes: int
    results: int
    """Those without a name, which clients' handles keep."""
    result_bytes: int
    idle_seconds: float
    ttl: float | None
    expires_in: float | None
    """Seconds, unless it is used first."""


@dataclass(frozen=True)
class TensorInfo:
    name: str
    dtype: DType
    shape: Shape
    device: str
    storage: str
    nbytes: int
    max_rows: int | None
    keep_last: int | None
    first_index: int
    is_result: bool = False
    """It is a kept result that has no holder, and so stays until it is dropped."""


def list_sessions(endpoint: Endpoint, owner: str | None, all_owners: bool) -> list[SessionInfo]:
    """On every replica, if there is a proxy."""
    request = sessions_pb2.ListRequest(
        owner=owner, all_owners=all_owners, page_size=wire.PAGE_ITEMS
    )
    sessions = [
        _session(message)
        for first, ask in endpoint.every_replica("Sessions/List", request)
        for page in _pages(first, ask, request)
        for message in page.sessions
    ]
    return sorted(sessions, key=lambda each: (each.owner, each.id))


def describe(
    endpoint: Endpoint, id: str, owner: str | None
) -> tuple[SessionInfo, list[TensorInfo]]:
    request = sessions_pb2.DescribeRequest(
        session=id, owner=owner, inspect=True, page_size=wire.PAGE_ITEMS
    )

    def ask(request: sessions_pb2.DescribeRequest) -> Any:
        return endpoint.call("Sessions/Describe", request, id)

    pages = list(_pages(ask(request), ask, request))
    tensors = [_tensor(each, False) for page in pages for each in page.tensors]
    results = [_tensor(each, True) for page in pages for each in page.results]
    return _session(pages[-1].info), tensors + results


def _pages(page: Any, ask: Callable[[Any], Any], request: Any) -> Iterator[Any]:
    yield page
    while page.next_page_token:
        request.page_token = page.next_page_token
        yield (page := ask(request))


def _session(message: sessions_pb2.SessionInfo) -> SessionInfo:
    fields = fields_of(message, SessionInfo)
    ttl = fields["ttl"]
    return SessionInfo(**fields, expires_in=ttl and max(ttl - message.idle_seconds, 0))


def _tensor(message: tensor_pb2.TensorInfo, is_result: bool) -> TensorInfo:
    layout: dict[str, Any] = {
        "dtype": wire.dtype_numbered(message.dtype),
        "shape": tuple(message.shape),
        "is_result": is_result,
    }
    return TensorInfo(**fields_of(message, TensorInfo) | layout)
