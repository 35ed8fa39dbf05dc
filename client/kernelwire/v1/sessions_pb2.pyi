from kernelwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class CreateRequest(_message.Message):
    __slots__ = ("id", "ttl", "durable", "generated", "join_only", "arena", "request_id")
    ID_FIELD_NUMBER: _ClassVar[int]
    TTL_FIELD_NUMBER: _ClassVar[int]
    DURABLE_FIELD_NUMBER: _ClassVar[int]
    GENERATED_FIELD_NUMBER: _ClassVar[int]
    JOIN_ONLY_FIELD_NUMBER: _ClassVar[int]
    ARENA_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    ttl: float
    durable: bool
    generated: bool
    join_only: bool
    arena: bytes
    request_id: str
    def __init__(self, id: _Optional[str] = ..., ttl: _Optional[float] = ..., durable: bool = ..., generated: bool = ..., join_only: bool = ..., arena: _Optional[bytes] = ..., request_id: _Optional[str] = ...) -> None: ...

class SessionInfo(_message.Message):
    __slots__ = ("id", "incarnation", "ttl", "durable", "arena_unknown", "owner", "tensors", "tensor_bytes", "results", "result_bytes", "idle_seconds")
    ID_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    TTL_FIELD_NUMBER: _ClassVar[int]
    DURABLE_FIELD_NUMBER: _ClassVar[int]
    ARENA_UNKNOWN_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    TENSOR_BYTES_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    RESULT_BYTES_FIELD_NUMBER: _ClassVar[int]
    IDLE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    id: str
    incarnation: int
    ttl: float
    durable: bool
    arena_unknown: bool
    owner: str
    tensors: int
    tensor_bytes: int
    results: int
    result_bytes: int
    idle_seconds: float
    def __init__(self, id: _Optional[str] = ..., incarnation: _Optional[int] = ..., ttl: _Optional[float] = ..., durable: bool = ..., arena_unknown: bool = ..., owner: _Optional[str] = ..., tensors: _Optional[int] = ..., tensor_bytes: _Optional[int] = ..., results: _Optional[int] = ..., result_bytes: _Optional[int] = ..., idle_seconds: _Optional[float] = ...) -> None: ...

class DeleteRequest(_message.Message):
    __slots__ = ("id", "session", "owner", "incarnation", "request_id")
    ID_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    session: str
    owner: str
    incarnation: int
    request_id: str
    def __init__(self, id: _Optional[str] = ..., session: _Optional[str] = ..., owner: _Optional[str] = ..., incarnation: _Optional[int] = ..., request_id: _Optional[str] = ...) -> None: ...

class DeleteResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListRequest(_message.Message):
    __slots__ = ("owner", "all_owners", "page_size", "page_token")
    OWNER_FIELD_NUMBER: _ClassVar[int]
    ALL_OWNERS_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    owner: str
    all_owners: bool
    page_size: int
    page_token: str
    def __init__(self, owner: _Optional[str] = ..., all_owners: bool = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListResponse(_message.Message):
    __slots__ = ("sessions", "next_page_token")
    SESSIONS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    sessions: _containers.RepeatedCompositeFieldContainer[SessionInfo]
    next_page_token: str
    def __init__(self, sessions: _Optional[_Iterable[_Union[SessionInfo, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class DescribeRequest(_message.Message):
    __slots__ = ("name", "only", "inspect", "owner", "page_size", "page_token", "session", "incarnation")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ONLY_FIELD_NUMBER: _ClassVar[int]
    INSPECT_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    name: str
    only: str
    inspect: bool
    owner: str
    page_size: int
    page_token: str
    session: str
    incarnation: int
    def __init__(self, name: _Optional[str] = ..., only: _Optional[str] = ..., inspect: bool = ..., owner: _Optional[str] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., session: _Optional[str] = ..., incarnation: _Optional[int] = ...) -> None: ...

class ResetRequest(_message.Message):
    __slots__ = ("functions", "session", "incarnation")
    FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    functions: _containers.RepeatedScalarFieldContainer[str]
    session: str
    incarnation: int
    def __init__(self, functions: _Optional[_Iterable[str]] = ..., session: _Optional[str] = ..., incarnation: _Optional[int] = ...) -> None: ...

class DescribeResponse(_message.Message):
    __slots__ = ("tensors", "next_page_token", "info", "results")
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    INFO_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    tensors: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.TensorInfo]
    next_page_token: str
    info: SessionInfo
    results: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.TensorInfo]
    def __init__(self, tensors: _Optional[_Iterable[_Union[_tensor_pb2.TensorInfo, _Mapping]]] = ..., next_page_token: _Optional[str] = ..., info: _Optional[_Union[SessionInfo, _Mapping]] = ..., results: _Optional[_Iterable[_Union[_tensor_pb2.TensorInfo, _Mapping]]] = ...) -> None: ...

class DumpRequest(_message.Message):
    __slots__ = ("session", "incarnation")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    session: str
    incarnation: int
    def __init__(self, session: _Optional[str] = ..., incarnation: _Optional[int] = ...) -> None: ...

class DumpResponse(_message.Message):
    __slots__ = ("count", "tensors", "durable", "chunk")
    COUNT_FIELD_NUMBER: _ClassVar[int]
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    DURABLE_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    count: int
    tensors: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.TensorInfo]
    durable: bool
    chunk: bytes
    def __init__(self, count: _Optional[int] = ..., tensors: _Optional[_Iterable[_Union[_tensor_pb2.TensorInfo, _Mapping]]] = ..., durable: bool = ..., chunk: _Optional[bytes] = ...) -> None: ...

class RestoreRequest(_message.Message):
    __slots__ = ("count", "tensors", "durable", "overwrite", "session", "chunk")
    COUNT_FIELD_NUMBER: _ClassVar[int]
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    DURABLE_FIELD_NUMBER: _ClassVar[int]
    OVERWRITE_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    count: int
    tensors: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.TensorInfo]
    durable: bool
    overwrite: bool
    session: str
    chunk: bytes
    def __init__(self, count: _Optional[int] = ..., tensors: _Optional[_Iterable[_Union[_tensor_pb2.TensorInfo, _Mapping]]] = ..., durable: bool = ..., overwrite: bool = ..., session: _Optional[str] = ..., chunk: _Optional[bytes] = ...) -> None: ...

class ForkRequest(_message.Message):
    __slots__ = ("copy", "session", "incarnation")
    COPY_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    copy: CreateRequest
    session: str
    incarnation: int
    def __init__(self, copy: _Optional[_Union[CreateRequest, _Mapping]] = ..., session: _Optional[str] = ..., incarnation: _Optional[int] = ...) -> None: ...

class PutRequest(_message.Message):
    __slots__ = ("name", "value", "device", "storage", "session", "incarnation", "request_id")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    STORAGE_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: _tensor_pb2.Tensor
    device: str
    storage: str
    session: str
    incarnation: int
    request_id: str
    def __init__(self, name: _Optional[str] = ..., value: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., device: _Optional[str] = ..., storage: _Optional[str] = ..., session: _Optional[str] = ..., incarnation: _Optional[int] = ..., request_id: _Optional[str] = ...) -> None: ...

class StateRequest(_message.Message):
    __slots__ = ("name", "initial", "beside", "session", "incarnation", "request_id", "raw")
    NAME_FIELD_NUMBER: _ClassVar[int]
    INITIAL_FIELD_NUMBER: _ClassVar[int]
    BESIDE_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    name: str
    initial: _tensor_pb2.Tensor
    beside: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    session: str
    incarnation: int
    request_id: str
    raw: bool
    def __init__(self, name: _Optional[str] = ..., initial: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., beside: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., session: _Optional[str] = ..., incarnation: _Optional[int] = ..., request_id: _Optional[str] = ..., raw: bool = ...) -> None: ...

class GetRequest(_message.Message):
    __slots__ = ("name", "session", "incarnation", "raw")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    name: str
    session: str
    incarnation: int
    raw: bool
    def __init__(self, name: _Optional[str] = ..., session: _Optional[str] = ..., incarnation: _Optional[int] = ..., raw: bool = ...) -> None: ...

class CopyIndexRequest(_message.Message):
    __slots__ = ("name", "value", "index", "session", "incarnation", "request_id")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: _tensor_pb2.Tensor
    index: int
    session: str
    incarnation: int
    request_id: str
    def __init__(self, name: _Optional[str] = ..., value: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., index: _Optional[int] = ..., session: _Optional[str] = ..., incarnation: _Optional[int] = ..., request_id: _Optional[str] = ...) -> None: ...

class ExtendRequest(_message.Message):
    __slots__ = ("name", "value", "session", "incarnation", "request_id")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: _tensor_pb2.Tensor
    session: str
    incarnation: int
    request_id: str
    def __init__(self, name: _Optional[str] = ..., value: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., session: _Optional[str] = ..., incarnation: _Optional[int] = ..., request_id: _Optional[str] = ...) -> None: ...

class IndexResponse(_message.Message):
    __slots__ = ("index",)
    INDEX_FIELD_NUMBER: _ClassVar[int]
    index: int
    def __init__(self, index: _Optional[int] = ...) -> None: ...

class AccumulatorRequest(_message.Message):
    __slots__ = ("name", "row_shape", "dtype", "max_rows", "device", "keep_last", "session", "incarnation", "request_id")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ROW_SHAPE_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    MAX_ROWS_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    KEEP_LAST_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    name: str
    row_shape: _containers.RepeatedScalarFieldContainer[int]
    dtype: _tensor_pb2.DType
    max_rows: int
    device: str
    keep_last: int
    session: str
    incarnation: int
    request_id: str
    def __init__(self, name: _Optional[str] = ..., row_shape: _Optional[_Iterable[int]] = ..., dtype: _Optional[_Union[_tensor_pb2.DType, str]] = ..., max_rows: _Optional[int] = ..., device: _Optional[str] = ..., keep_last: _Optional[int] = ..., session: _Optional[str] = ..., incarnation: _Optional[int] = ..., request_id: _Optional[str] = ...) -> None: ...

class TruncateRequest(_message.Message):
    __slots__ = ("name", "index", "session", "incarnation", "request_id")
    NAME_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    name: str
    index: int
    session: str
    incarnation: int
    request_id: str
    def __init__(self, name: _Optional[str] = ..., index: _Optional[int] = ..., session: _Optional[str] = ..., incarnation: _Optional[int] = ..., request_id: _Optional[str] = ...) -> None: ...

class UpdateRequest(_message.Message):
    __slots__ = ("name", "indices", "rows", "session", "incarnation", "request_id")
    NAME_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    name: str
    indices: _tensor_pb2.Tensor
    rows: _tensor_pb2.Tensor
    session: str
    incarnation: int
    request_id: str
    def __init__(self, name: _Optional[str] = ..., indices: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., rows: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., session: _Optional[str] = ..., incarnation: _Optional[int] = ..., request_id: _Optional[str] = ...) -> None: ...

class FirstIndexRequest(_message.Message):
    __slots__ = ("name", "session", "incarnation")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    name: str
    session: str
    incarnation: int
    def __init__(self, name: _Optional[str] = ..., session: _Optional[str] = ..., incarnation: _Optional[int] = ...) -> None: ...

class DropRequest(_message.Message):
    __slots__ = ("name", "session", "incarnation", "request_id")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    name: str
    session: str
    incarnation: int
    request_id: str
    def __init__(self, name: _Optional[str] = ..., session: _Optional[str] = ..., incarnation: _Optional[int] = ..., request_id: _Optional[str] = ...) -> None: ...

class WriteResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class FollowRequest(_message.Message):
    __slots__ = ("name", "start", "history", "session", "incarnation", "raw")
    NAME_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    name: str
    start: int
    history: History
    session: str
    incarnation: int
    raw: bool
    def __init__(self, name: _Optional[str] = ..., start: _Optional[int] = ..., history: _Optional[_Union[History, _Mapping]] = ..., session: _Optional[str] = ..., incarnation: _Optional[int] = ..., raw: bool = ...) -> None: ...

class FollowResponse(_message.Message):
    __slots__ = ("index", "rows", "history", "chunk")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    index: int
    rows: _tensor_pb2.Tensor
    history: History
    chunk: bytes
    def __init__(self, index: _Optional[int] = ..., rows: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., history: _Optional[_Union[History, _Mapping]] = ..., chunk: _Optional[bytes] = ...) -> None: ...

class History(_message.Message):
    __slots__ = ("tensor", "truncations")
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    TRUNCATIONS_FIELD_NUMBER: _ClassVar[int]
    tensor: int
    truncations: int
    def __init__(self, tensor: _Optional[int] = ..., truncations: _Optional[int] = ...) -> None: ...

class IterateRequest(_message.Message):
    __slots__ = ("function", "inputs", "carried", "max_turns", "session", "incarnation", "raw")
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    CARRIED_FIELD_NUMBER: _ClassVar[int]
    MAX_TURNS_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    function: str
    inputs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    carried: int
    max_turns: int
    session: str
    incarnation: int
    raw: bool
    def __init__(self, function: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., carried: _Optional[int] = ..., max_turns: _Optional[int] = ..., session: _Optional[str] = ..., incarnation: _Optional[int] = ..., raw: bool = ...) -> None: ...

class IterateResponse(_message.Message):
    __slots__ = ("outputs",)
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    outputs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    def __init__(self, outputs: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ...) -> None: ...

class HoldRequest(_message.Message):
    __slots__ = ("holder", "session", "incarnation")
    HOLDER_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    holder: str
    session: str
    incarnation: int
    def __init__(self, holder: _Optional[str] = ..., session: _Optional[str] = ..., incarnation: _Optional[int] = ...) -> None: ...

class HoldResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
