from kernelwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class JoinRequest(_message.Message):
    __slots__ = ("tensors", "dim", "raw")
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    tensors: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    dim: int
    raw: bool
    def __init__(self, tensors: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., dim: _Optional[int] = ..., raw: bool = ...) -> None: ...

class SqueezeRequest(_message.Message):
    __slots__ = ("input", "dim", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    dim: _containers.RepeatedScalarFieldContainer[int]
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dim: _Optional[_Iterable[int]] = ..., raw: bool = ...) -> None: ...

class UnsqueezeRequest(_message.Message):
    __slots__ = ("input", "dim", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    dim: int
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dim: _Optional[int] = ..., raw: bool = ...) -> None: ...

class FlattenRequest(_message.Message):
    __slots__ = ("input", "start_dim", "end_dim", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    START_DIM_FIELD_NUMBER: _ClassVar[int]
    END_DIM_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    start_dim: int
    end_dim: int
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., start_dim: _Optional[int] = ..., end_dim: _Optional[int] = ..., raw: bool = ...) -> None: ...

class ExpandRequest(_message.Message):
    __slots__ = ("input", "size", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    size: _containers.RepeatedScalarFieldContainer[int]
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., size: _Optional[_Iterable[int]] = ..., raw: bool = ...) -> None: ...

class FlipRequest(_message.Message):
    __slots__ = ("input", "dims", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    DIMS_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    dims: _containers.RepeatedScalarFieldContainer[int]
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dims: _Optional[_Iterable[int]] = ..., raw: bool = ...) -> None: ...

class TriangleRequest(_message.Message):
    __slots__ = ("input", "diagonal", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    DIAGONAL_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    diagonal: int
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., diagonal: _Optional[int] = ..., raw: bool = ...) -> None: ...

class PadRequest(_message.Message):
    __slots__ = ("input", "pad", "value", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    PAD_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    pad: _containers.RepeatedScalarFieldContainer[int]
    value: _tensor_pb2.Tensor
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., pad: _Optional[_Iterable[int]] = ..., value: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., raw: bool = ...) -> None: ...
