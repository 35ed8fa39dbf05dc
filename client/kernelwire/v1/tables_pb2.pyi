from kernelwire.v1 import program_pb2 as _program_pb2
from kernelwire.v1 import sessions_pb2 as _sessions_pb2
from kernelwire.v1 import table_steps_pb2 as _table_steps_pb2
from kernelwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class TableCreateRequest(_message.Message):
    __slots__ = ("table", "columns", "capacity", "keyed", "queue", "session", "incarnation")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    CAPACITY_FIELD_NUMBER: _ClassVar[int]
    KEYED_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    table: str
    columns: _containers.RepeatedCompositeFieldContainer[ColumnInfo]
    capacity: int
    keyed: bool
    queue: bool
    session: str
    incarnation: int
    def __init__(self, table: _Optional[str] = ..., columns: _Optional[_Iterable[_Union[ColumnInfo, _Mapping]]] = ..., capacity: _Optional[int] = ..., keyed: bool = ..., queue: bool = ..., session: _Optional[str] = ..., incarnation: _Optional[int] = ...) -> None: ...

class ColumnInfo(_message.Message):
    __slots__ = ("name", "row_shape", "dtype")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ROW_SHAPE_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    name: str
    row_shape: _containers.RepeatedScalarFieldContainer[int]
    dtype: _tensor_pb2.DType
    def __init__(self, name: _Optional[str] = ..., row_shape: _Optional[_Iterable[int]] = ..., dtype: _Optional[_Union[_tensor_pb2.DType, str]] = ...) -> None: ...

class TableRequest(_message.Message):
    __slots__ = ("table", "session", "incarnation", "request_id")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    table: str
    session: str
    incarnation: int
    request_id: str
    def __init__(self, table: _Optional[str] = ..., session: _Optional[str] = ..., incarnation: _Optional[int] = ..., request_id: _Optional[str] = ...) -> None: ...

class TableSetCapacityRequest(_message.Message):
    __slots__ = ("table", "capacity", "forget_before", "session", "incarnation")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    CAPACITY_FIELD_NUMBER: _ClassVar[int]
    FORGET_BEFORE_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    table: str
    capacity: int
    forget_before: int
    session: str
    incarnation: int
    def __init__(self, table: _Optional[str] = ..., capacity: _Optional[int] = ..., forget_before: _Optional[int] = ..., session: _Optional[str] = ..., incarnation: _Optional[int] = ...) -> None: ...

class TableInfo(_message.Message):
    __slots__ = ("columns", "capacity", "keyed", "queue", "length")
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    CAPACITY_FIELD_NUMBER: _ClassVar[int]
    KEYED_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    columns: _containers.RepeatedCompositeFieldContainer[ColumnInfo]
    capacity: int
    keyed: bool
    queue: bool
    length: int
    def __init__(self, columns: _Optional[_Iterable[_Union[ColumnInfo, _Mapping]]] = ..., capacity: _Optional[int] = ..., keyed: bool = ..., queue: bool = ..., length: _Optional[int] = ...) -> None: ...

class TableExtendResponse(_message.Message):
    __slots__ = ("key", "count")
    KEY_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    key: int
    count: int
    def __init__(self, key: _Optional[int] = ..., count: _Optional[int] = ...) -> None: ...

class TableRows(_message.Message):
    __slots__ = ("keys", "probabilities", "scores", "columns", "rows")
    KEYS_FIELD_NUMBER: _ClassVar[int]
    PROBABILITIES_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    keys: _tensor_pb2.Tensor
    probabilities: _tensor_pb2.Tensor
    scores: _tensor_pb2.Tensor
    columns: _containers.RepeatedScalarFieldContainer[str]
    rows: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    def __init__(self, keys: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., probabilities: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., scores: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., columns: _Optional[_Iterable[str]] = ..., rows: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ...) -> None: ...
