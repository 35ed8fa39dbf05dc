from kernelwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class TableExtendRequest(_message.Message):
    __slots__ = ("table", "columns", "rows", "priorities", "after", "episode_starts", "partial", "min_kept", "session", "incarnation", "request_id")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    PRIORITIES_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    EPISODE_STARTS_FIELD_NUMBER: _ClassVar[int]
    PARTIAL_FIELD_NUMBER: _ClassVar[int]
    MIN_KEPT_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    table: str
    columns: _containers.RepeatedScalarFieldContainer[str]
    rows: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    priorities: _tensor_pb2.Tensor
    after: int
    episode_starts: _tensor_pb2.Tensor
    partial: bool
    min_kept: int
    session: str
    incarnation: int
    request_id: str
    def __init__(self, table: _Optional[str] = ..., columns: _Optional[_Iterable[str]] = ..., rows: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., priorities: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., after: _Optional[int] = ..., episode_starts: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., partial: bool = ..., min_kept: _Optional[int] = ..., session: _Optional[str] = ..., incarnation: _Optional[int] = ..., request_id: _Optional[str] = ...) -> None: ...

class TableUpsertRequest(_message.Message):
    __slots__ = ("table", "columns", "rows", "keys", "max_length", "session", "incarnation", "request_id")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    MAX_LENGTH_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    table: str
    columns: _containers.RepeatedScalarFieldContainer[str]
    rows: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    keys: _tensor_pb2.Tensor
    max_length: int
    session: str
    incarnation: int
    request_id: str
    def __init__(self, table: _Optional[str] = ..., columns: _Optional[_Iterable[str]] = ..., rows: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., keys: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., max_length: _Optional[int] = ..., session: _Optional[str] = ..., incarnation: _Optional[int] = ..., request_id: _Optional[str] = ...) -> None: ...

class TableDeleteRequest(_message.Message):
    __slots__ = ("table", "columns", "keys", "session", "incarnation", "request_id")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    table: str
    columns: _containers.RepeatedScalarFieldContainer[str]
    keys: _tensor_pb2.Tensor
    session: str
    incarnation: int
    request_id: str
    def __init__(self, table: _Optional[str] = ..., columns: _Optional[_Iterable[str]] = ..., keys: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., session: _Optional[str] = ..., incarnation: _Optional[int] = ..., request_id: _Optional[str] = ...) -> None: ...

class TableGetRequest(_message.Message):
    __slots__ = ("table", "columns", "keys", "session", "incarnation", "raw")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    table: str
    columns: _containers.RepeatedScalarFieldContainer[str]
    keys: _tensor_pb2.Tensor
    session: str
    incarnation: int
    raw: bool
    def __init__(self, table: _Optional[str] = ..., columns: _Optional[_Iterable[str]] = ..., keys: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., session: _Optional[str] = ..., incarnation: _Optional[int] = ..., raw: bool = ...) -> None: ...

class TableSampleRequest(_message.Message):
    __slots__ = ("table", "columns", "count", "prioritized", "min_rows", "length", "seed", "no_wait", "session", "incarnation", "raw")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    PRIORITIZED_FIELD_NUMBER: _ClassVar[int]
    MIN_ROWS_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    NO_WAIT_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    table: str
    columns: _containers.RepeatedScalarFieldContainer[str]
    count: int
    prioritized: bool
    min_rows: int
    length: int
    seed: _tensor_pb2.Tensor
    no_wait: bool
    session: str
    incarnation: int
    raw: bool
    def __init__(self, table: _Optional[str] = ..., columns: _Optional[_Iterable[str]] = ..., count: _Optional[int] = ..., prioritized: bool = ..., min_rows: _Optional[int] = ..., length: _Optional[int] = ..., seed: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., no_wait: bool = ..., session: _Optional[str] = ..., incarnation: _Optional[int] = ..., raw: bool = ...) -> None: ...

class TableUpdatePrioritiesRequest(_message.Message):
    __slots__ = ("table", "keys", "priorities", "session", "incarnation", "request_id")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    PRIORITIES_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    table: str
    keys: _tensor_pb2.Tensor
    priorities: _tensor_pb2.Tensor
    session: str
    incarnation: int
    request_id: str
    def __init__(self, table: _Optional[str] = ..., keys: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., priorities: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., session: _Optional[str] = ..., incarnation: _Optional[int] = ..., request_id: _Optional[str] = ...) -> None: ...

class TablePopRequest(_message.Message):
    __slots__ = ("table", "columns", "count", "settled", "session", "incarnation", "request_id", "raw")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    SETTLED_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    table: str
    columns: _containers.RepeatedScalarFieldContainer[str]
    count: int
    settled: _containers.RepeatedScalarFieldContainer[str]
    session: str
    incarnation: int
    request_id: str
    raw: bool
    def __init__(self, table: _Optional[str] = ..., columns: _Optional[_Iterable[str]] = ..., count: _Optional[int] = ..., settled: _Optional[_Iterable[str]] = ..., session: _Optional[str] = ..., incarnation: _Optional[int] = ..., request_id: _Optional[str] = ..., raw: bool = ...) -> None: ...
