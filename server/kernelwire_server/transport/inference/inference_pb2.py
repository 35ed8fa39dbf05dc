"""The messages of `inference.proto`, in a pool of their own.

tritonclient and kserve put the same names in the process's pool, where a second copy is an error.
"""

from importlib import resources

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

_ENCODED = resources.files(__package__).joinpath("inference.binpb").read_bytes()
(_FILE,) = descriptor_pb2.FileDescriptorSet.FromString(_ENCODED).file

DESCRIPTOR = descriptor_pool.DescriptorPool().AddSerializedFile(_FILE.SerializeToString())
DataType = EnumTypeWrapper(DESCRIPTOR.enum_types_by_name["DataType"])
globals().update(
    (name, message_factory.GetMessageClass(message))
    for name, message in DESCRIPTOR.message_types_by_name.items()
)
