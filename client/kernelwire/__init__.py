"""The Kernelwire SDK: tensor operators with PyTorch's results, on a server.

import kernelwire as kw

with kw.connect("127.0.0.1:50051") as k:
    y = k.cumsum(x, dim=1)
"""

from kernelwire import aio
from kernelwire.channel import Tls
from kernelwire.client import Client, connect
from kernelwire.errors import (
    Cancelled,
    DataLoss,
    DeadlineExceeded,
    Error,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    ResourceExhausted,
    Unauthenticated,
    Unavailable,
)
from kernelwire.info import DeviceInfo, Info
from kernelwire.patience import timeout
from kernelwire.session import RemoteTensor, Session
from kernelwire.tracing import Program, Traced

__version__ = "0.1.0"

__all__ = [
    "Cancelled",
    "Client",
    "DataLoss",
    "DeadlineExceeded",
    "DeviceInfo",
    "Error",
    "FailedPrecondition",
    "Info",
    "InvalidArgument",
    "NotFound",
    "Program",
    "RemoteTensor",
    "ResourceExhausted",
    "Session",
    "Tls",
    "Traced",
    "Unauthenticated",
    "Unavailable",
    "aio",
    "connect",
    "timeout",
]
