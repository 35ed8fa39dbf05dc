from kernelwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ArangeRequest(_message.Message):
    __slots__ = ("start", "end", "step", "float_start", "float_end", "float_step", "dtype", "raw")
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    FLOAT_START_FIELD_NUMBER: _ClassVar[int]
    FLOAT_END_FIELD_NUMBER: _ClassVar[int]
    FLOAT_STEP_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    start: int
    end: int
    step: int
    float_start: float
    float_end: float
    float_step: float
    dtype: _tensor_pb2.DType
    raw: bool
    def __init__(self, start: _Optional[int] = ..., end: _Optional[int] = ..., step: _Optional[int] = ..., float_start: _Optional[float] = ..., float_end: _Optional[float] = ..., float_step: _Optional[float] = ..., dtype: _Optional[_Union[_tensor_pb2.DType, str]] = ..., raw: bool = ...) -> None: ...

class FullRequest(_message.Message):
    __slots__ = ("size", "fill_value", "dtype", "raw")
    SIZE_FIELD_NUMBER: _ClassVar[int]
    FILL_VALUE_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    size: _containers.RepeatedScalarFieldContainer[int]
    fill_value: _tensor_pb2.Tensor
    dtype: _tensor_pb2.DType
    raw: bool
    def __init__(self, size: _Optional[_Iterable[int]] = ..., fill_value: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dtype: _Optional[_Union[_tensor_pb2.DType, str]] = ..., raw: bool = ...) -> None: ...

class BlankRequest(_message.Message):
    __slots__ = ("size", "dtype", "raw")
    SIZE_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    size: _containers.RepeatedScalarFieldContainer[int]
    dtype: _tensor_pb2.DType
    raw: bool
    def __init__(self, size: _Optional[_Iterable[int]] = ..., dtype: _Optional[_Union[_tensor_pb2.DType, str]] = ..., raw: bool = ...) -> None: ...

class RandRequest(_message.Message):
    __slots__ = ("size", "dtype", "seed", "raw")
    SIZE_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    size: _containers.RepeatedScalarFieldContainer[int]
    dtype: _tensor_pb2.DType
    seed: _tensor_pb2.Tensor
    raw: bool
    def __init__(self, size: _Optional[_Iterable[int]] = ..., dtype: _Optional[_Union[_tensor_pb2.DType, str]] = ..., seed: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., raw: bool = ...) -> None: ...

class RandintRequest(_message.Message):
    __slots__ = ("low", "high", "size", "dtype", "seed", "raw")
    LOW_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    low: int
    high: int
    size: _containers.RepeatedScalarFieldContainer[int]
    dtype: _tensor_pb2.DType
    seed: _tensor_pb2.Tensor
    raw: bool
    def __init__(self, low: _Optional[int] = ..., high: _Optional[int] = ..., size: _Optional[_Iterable[int]] = ..., dtype: _Optional[_Union[_tensor_pb2.DType, str]] = ..., seed: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., raw: bool = ...) -> None: ...

class MultinomialRequest(_message.Message):
    __slots__ = ("input", "num_samples", "replacement", "seed", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    NUM_SAMPLES_FIELD_NUMBER: _ClassVar[int]
    REPLACEMENT_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    num_samples: int
    replacement: bool
    seed: _tensor_pb2.Tensor
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., num_samples: _Optional[int] = ..., replacement: bool = ..., seed: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., raw: bool = ...) -> None: ...
