"""The Kernelwire SDK: tensor operators with PyTorch's results, on a server.

import kernelwire as kw

with kw.connect("127.0.0.1:50051") as k:
    y = k.cumsum(x, dim=1)
"""

from kernelwire import aio
from kernelwire.api.client import Client, connect
from kernelwire.api.conversations.conversation import Conversation
from kernelwire.api.follower import Follower
from kernelwire.api.info import DeviceInfo, Info
from kernelwire.api.listing import SessionInfo, TensorInfo
from kernelwire.api.session import RemoteTensor, Session
from kernelwire.api.tables.table import Batch, Hits, Table
from kernelwire.api.tables.writer import TableWriter
from kernelwire.api.writer import Writer
from kernelwire.errors import (
    Cancelled,
    DataLoss,
    DeadlineExceeded,
    Error,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    PermissionDenied,
    Reason,
    ResourceExhausted,
    Unauthenticated,
    Unavailable,
    Unimplemented,
)
from kernelwire.exported import from_torch, from_transformers
from kernelwire.process.retry_policy import timeout
from kernelwire.quantized import Quantized, quantize
from kernelwire.tracing.function import Function, function, load
from kernelwire.tracing.operators import Indexed
from kernelwire.tracing.profile import Profile
from kernelwire.tracing.program import Program
from kernelwire.tracing.signature import Dimension, InputInfo
from kernelwire.tracing.traced import Traced
from kernelwire.transport.rpc.channel import Tls

__version__ = "0.1.0"

__all__ = [
    "Batch",
    "Cancelled",
    "Client",
    "Conversation",
    "DataLoss",
    "DeadlineExceeded",
    "DeviceInfo",
    "Dimension",
    "Error",
    "FailedPrecondition",
    "Follower",
    "Function",
    "Hits",
    "Indexed",
    "Info",
    "InputInfo",
    "InvalidArgument",
    "NotFound",
    "PermissionDenied",
    "Profile",
    "Program",
    "Quantized",
    "Reason",
    "RemoteTensor",
    "ResourceExhausted",
    "Session",
    "SessionInfo",
    "Table",
    "TableWriter",
    "TensorInfo",
    "Tls",
    "Traced",
    "Unauthenticated",
    "Unavailable",
    "Unimplemented",
    "Writer",
    "aio",
    "connect",
    "from_torch",
    "from_transformers",
    "function",
    "load",
    "quantize",
    "timeout",
]
