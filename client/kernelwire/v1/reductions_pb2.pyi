from kernelwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SumRequest(_message.Message):
    __slots__ = ("input", "dim", "keepdim", "dtype", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    KEEPDIM_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    dim: _containers.RepeatedScalarFieldContainer[int]
    keepdim: bool
    dtype: _tensor_pb2.DType
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dim: _Optional[_Iterable[int]] = ..., keepdim: bool = ..., dtype: _Optional[_Union[_tensor_pb2.DType, str]] = ..., raw: bool = ...) -> None: ...

class ProdRequest(_message.Message):
    __slots__ = ("input", "dim", "keepdim", "dtype", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    KEEPDIM_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    dim: int
    keepdim: bool
    dtype: _tensor_pb2.DType
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dim: _Optional[int] = ..., keepdim: bool = ..., dtype: _Optional[_Union[_tensor_pb2.DType, str]] = ..., raw: bool = ...) -> None: ...

class ReduceRequest(_message.Message):
    __slots__ = ("input", "dim", "keepdim", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    KEEPDIM_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    dim: _containers.RepeatedScalarFieldContainer[int]
    keepdim: bool
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dim: _Optional[_Iterable[int]] = ..., keepdim: bool = ..., raw: bool = ...) -> None: ...

class ExtremeRequest(_message.Message):
    __slots__ = ("input", "dim", "keepdim", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    KEEPDIM_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    dim: int
    keepdim: bool
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dim: _Optional[int] = ..., keepdim: bool = ..., raw: bool = ...) -> None: ...

class VarRequest(_message.Message):
    __slots__ = ("input", "dim", "keepdim", "correction", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    KEEPDIM_FIELD_NUMBER: _ClassVar[int]
    CORRECTION_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    dim: _containers.RepeatedScalarFieldContainer[int]
    keepdim: bool
    correction: float
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dim: _Optional[_Iterable[int]] = ..., keepdim: bool = ..., correction: _Optional[float] = ..., raw: bool = ...) -> None: ...
