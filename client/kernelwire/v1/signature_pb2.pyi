from kernelwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class InputInfo(_message.Message):
    __slots__ = ("name", "dtype", "shape")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    name: str
    dtype: _tensor_pb2.DType
    shape: _containers.RepeatedCompositeFieldContainer[Dimension]
    def __init__(self, name: _Optional[str] = ..., dtype: _Optional[_Union[_tensor_pb2.DType, str]] = ..., shape: _Optional[_Iterable[_Union[Dimension, _Mapping]]] = ...) -> None: ...

class OutputInfo(_message.Message):
    __slots__ = ("name", "dtype", "shape")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    name: str
    dtype: _tensor_pb2.DType
    shape: _containers.RepeatedCompositeFieldContainer[Dimension]
    def __init__(self, name: _Optional[str] = ..., dtype: _Optional[_Union[_tensor_pb2.DType, str]] = ..., shape: _Optional[_Iterable[_Union[Dimension, _Mapping]]] = ...) -> None: ...

class Dimension(_message.Message):
    __slots__ = ("min", "max", "symbol", "scale", "offset")
    MIN_FIELD_NUMBER: _ClassVar[int]
    MAX_FIELD_NUMBER: _ClassVar[int]
    SYMBOL_FIELD_NUMBER: _ClassVar[int]
    SCALE_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    min: int
    max: int
    symbol: str
    scale: int
    offset: int
    def __init__(self, min: _Optional[int] = ..., max: _Optional[int] = ..., symbol: _Optional[str] = ..., scale: _Optional[int] = ..., offset: _Optional[int] = ...) -> None: ...

class Nest(_message.Message):
    __slots__ = ("kind", "items", "name", "number")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        KIND_UNSPECIFIED: _ClassVar[Nest.Kind]
        KIND_NONE: _ClassVar[Nest.Kind]
        KIND_TUPLE: _ClassVar[Nest.Kind]
        KIND_LIST: _ClassVar[Nest.Kind]
        KIND_DICT: _ClassVar[Nest.Kind]
        KIND_NAMED_TUPLE: _ClassVar[Nest.Kind]
        KIND_RECORD: _ClassVar[Nest.Kind]
    KIND_UNSPECIFIED: Nest.Kind
    KIND_NONE: Nest.Kind
    KIND_TUPLE: Nest.Kind
    KIND_LIST: Nest.Kind
    KIND_DICT: Nest.Kind
    KIND_NAMED_TUPLE: Nest.Kind
    KIND_RECORD: Nest.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    kind: Nest.Kind
    items: _containers.RepeatedCompositeFieldContainer[Nest]
    name: str
    number: int
    def __init__(self, kind: _Optional[_Union[Nest.Kind, str]] = ..., items: _Optional[_Iterable[_Union[Nest, _Mapping]]] = ..., name: _Optional[str] = ..., number: _Optional[int] = ...) -> None: ...

class FixedArgument(_message.Message):
    __slots__ = ("name", "position", "value")
    NAME_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    name: str
    position: int
    value: str
    def __init__(self, name: _Optional[str] = ..., position: _Optional[int] = ..., value: _Optional[str] = ...) -> None: ...

class FunctionInfo(_message.Message):
    __slots__ = ("name", "pinned_name", "inputs", "fixed", "outputs", "batch", "writes", "state", "arguments", "keyword_only", "output_tensors")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PINNED_NAME_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    FIXED_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    WRITES_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    KEYWORD_ONLY_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_TENSORS_FIELD_NUMBER: _ClassVar[int]
    name: str
    pinned_name: str
    inputs: _containers.RepeatedCompositeFieldContainer[InputInfo]
    fixed: _containers.RepeatedCompositeFieldContainer[FixedArgument]
    outputs: Nest
    batch: bool
    writes: bool
    state: _containers.RepeatedScalarFieldContainer[str]
    arguments: Nest
    keyword_only: _containers.RepeatedScalarFieldContainer[str]
    output_tensors: _containers.RepeatedCompositeFieldContainer[OutputInfo]
    def __init__(self, name: _Optional[str] = ..., pinned_name: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[InputInfo, _Mapping]]] = ..., fixed: _Optional[_Iterable[_Union[FixedArgument, _Mapping]]] = ..., outputs: _Optional[_Union[Nest, _Mapping]] = ..., batch: bool = ..., writes: bool = ..., state: _Optional[_Iterable[str]] = ..., arguments: _Optional[_Union[Nest, _Mapping]] = ..., keyword_only: _Optional[_Iterable[str]] = ..., output_tensors: _Optional[_Iterable[_Union[OutputInfo, _Mapping]]] = ...) -> None: ...

class ListFunctionsRequest(_message.Message):
    __slots__ = ("session", "incarnation")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    session: str
    incarnation: int
    def __init__(self, session: _Optional[str] = ..., incarnation: _Optional[int] = ...) -> None: ...

class ListFunctionsResponse(_message.Message):
    __slots__ = ("functions",)
    FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    functions: _containers.RepeatedCompositeFieldContainer[FunctionInfo]
    def __init__(self, functions: _Optional[_Iterable[_Union[FunctionInfo, _Mapping]]] = ...) -> None: ...
