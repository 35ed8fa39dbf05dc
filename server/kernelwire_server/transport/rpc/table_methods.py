"""The methods of `Tables`. All but four run the step of their name."""

from typing import Any

from google.protobuf.message import Message

from kernelwire import wire
from kernelwire.errors import InvalidArgument, show_name
from kernelwire.v1 import tables_pb2 as pb
from kernelwire.v1.sessions_pb2 import WriteResponse
from kernelwire_server.devices.cpu import array_of
from kernelwire_server.devices.view import contiguous
from kernelwire_server.operators.checks import check_size
from kernelwire_server.operators.tables.definition import KEYED, QUEUE, RING, Definition, Layout
from kernelwire_server.service import codec
from kernelwire_server.service.envelope import limited
from kernelwire_server.service.tables import Found, NamedTable
from kernelwire_server.sessions.pauses import Steps
from kernelwire_server.transport.backend import Backend
from kernelwire_server.transport.rpc.kernel_methods import call_of_step, fingerprint_of
from kernelwire_server.transport.rpc.rpcs import Rpc

# The fields of `TableRows` that a step's results fill, before those of its columns.
_FIELDS = {
    "table_get": (),
    "table_pop": ("keys",),
    "table_sample": ("keys", "probabilities"),
    "table_search": ("keys", "scores"),
}


def create(backend: Backend, rpc: Rpc, request: pb.TableCreateRequest) -> pb.TableInfo:
    table, layouts = _table(backend, rpc, request), {}
    for column in limited("columns", request.columns):
        label = f"column {show_name(column.name)}"
        dtype, shape = codec.decode_dtype(f"{label}'s dtype", column.dtype), tuple(column.row_shape)
        check_size(f"a row of {label}", dtype, shape)
        layouts[column.name] = Layout(shape, dtype)
    if request.keyed and request.queue:
        raise InvalidArgument("keyed and queue are both set; a table can be only one of them")
    capacity = request.capacity if request.HasField("capacity") else None
    columns = tuple(column.name for column in request.columns)
    if (found := table.find(columns)) is None and (columns or capacity is not None):
        kind = KEYED if request.keyed else QUEUE if request.queue else RING
        table.declare(Definition(kind, capacity, columns), layouts)
    info = _info(found := found or table.get())
    held = {"capacity": found.definition.capacity, "keyed": info.keyed, "queue": info.queue}
    if layouts not in ({}, found.layouts) or any(
        request.HasField(each) and getattr(request, each) != held[each] for each in held
    ):
        shown = {name: (shape, dtype.name) for name, (shape, dtype) in found.layouts.items()}
        raise InvalidArgument(
            f"it exists with capacity={found.definition.capacity}, keyed={info.keyed}, "
            f"queue={info.queue} and the columns {shown}; ask for the same, or join it by its name "
            "alone"
        )
    return info


def describe(backend: Backend, rpc: Rpc, request: pb.TableRequest) -> pb.TableInfo:
    return _info(_table(backend, rpc, request).get())


def set_capacity(backend: Backend, rpc: Rpc, request: pb.TableSetCapacityRequest) -> pb.TableInfo:
    (table := _table(backend, rpc, request)).set_capacity(request.capacity, request.forget_before)
    return _info(table.get())


def drop(backend: Backend, rpc: Rpc, request: pb.TableRequest) -> WriteResponse:
    _table(backend, rpc, request).drop(request.request_id)
    return WriteResponse()


def run_step(backend: Backend, operator: str, rpc: Rpc, request: Any) -> Steps[Message]:
    fingerprint, found = fingerprint_of(request), _table(backend, rpc, request).get()
    if (columns := getattr(request, "columns", None)) == []:
        columns.extend(found.definition.columns)
    response = pb.TableRows(columns=columns)
    key, call, raw = call_of_step(backend, operator, rpc, request, fingerprint)
    yield from backend.service.drive(key, call)

    outputs = call.outputs
    if operator == "table_extend":
        first, taken = (array_of(view).item() for view in outputs)
        return pb.TableExtendResponse(key=first, count=taken)
    if operator not in _FIELDS:
        return WriteResponse()
    if operator == "table_search":
        count, *padded = outputs
        hits = (*[slice(None)] * (len(padded[0].shape) - 1), slice(array_of(count).item()))
        arrays = (array_of(view)[hits].copy() for view in padded)
        outputs = [contiguous(array, array.dtype, array.shape) for array in arrays]
    tensors = [getattr(response, field) for field in _FIELDS[operator]]
    for view, tensor in zip(
        outputs, tensors + [response.rows.add() for _ in response.columns], strict=True
    ):
        codec.encode(view, tensor, raw)
    return response


def _table(backend: Backend, rpc: Rpc, request: Any) -> NamedTable:
    key = rpc.session_key(request.session, request.incarnation)
    return NamedTable(backend.service, key, request.table, rpc.cancel)


def _info(found: Found) -> pb.TableInfo:
    kind, capacity, _ = found.definition
    info = pb.TableInfo(
        capacity=capacity, keyed=kind == KEYED, queue=kind == QUEUE, length=found.length
    )
    for name, (row_shape, dtype) in found.layouts.items():
        info.columns.add(name=name, row_shape=row_shape, dtype=wire.dtype_number(dtype))
    return info
