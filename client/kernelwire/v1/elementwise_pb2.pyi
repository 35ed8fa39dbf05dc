from kernelwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class RoundRequest(_message.Message):
    __slots__ = ("input", "decimals", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    DECIMALS_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    decimals: int
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., decimals: _Optional[int] = ..., raw: bool = ...) -> None: ...

class GeluRequest(_message.Message):
    __slots__ = ("input", "approximate", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    APPROXIMATE_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    approximate: str
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., approximate: _Optional[str] = ..., raw: bool = ...) -> None: ...

class PowRequest(_message.Message):
    __slots__ = ("input", "exponent", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    EXPONENT_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    exponent: _tensor_pb2.Tensor
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., exponent: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., raw: bool = ...) -> None: ...

class ClampRequest(_message.Message):
    __slots__ = ("input", "min", "max", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    MIN_FIELD_NUMBER: _ClassVar[int]
    MAX_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    min: _tensor_pb2.Tensor
    max: _tensor_pb2.Tensor
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., min: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., max: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., raw: bool = ...) -> None: ...

class MaskedFillRequest(_message.Message):
    __slots__ = ("input", "mask", "value", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    mask: _tensor_pb2.Tensor
    value: _tensor_pb2.Tensor
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., mask: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., value: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., raw: bool = ...) -> None: ...
