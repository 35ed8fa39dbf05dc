"""Shared memory and local sockets, as a client without the SDK would use them."""

import socket
import struct

import numpy as np

from kernelwire.v1.kernels_pb2 import ExchangeRequest, ExchangeResponse
from kernelwire.v1.kernels_pb2_grpc import KernelsStub
from kernelwire.v1.server_pb2 import OpenSharedMemoryRequest, SegmentRequest, SegmentResponse
from kernelwire.v1.server_pb2_grpc import ServerStub
from kernelwire.wire import socket_address
from support.stubs import raw


def is_shared(array):
    address = array.__array_interface__["data"][0]
    with open("/proc/self/maps") as maps:
        spans = [line.split()[0].split("-") for line in maps if "memfd:kernelwire" in line]
    return any(int(start, 16) <= address < int(end, 16) for start, end in spans)


class RawClient:
    """The protocol of `server.proto`, without the SDK."""

    def __init__(self, channel):
        self.channel = channel
        offer = ServerStub(channel).OpenSharedMemory(OpenSharedMemoryRequest())
        self.key, self.path = offer.arena, socket_address(offer.socket)
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.socket.connect(self.path)
        self.ask(arena=self.key)

    def close(self):
        self.socket.close()

    def ask(self, **action):
        self.socket.send(SegmentRequest(**action).SerializeToString())
        packet, descriptors, _, _ = socket.recv_fds(self.socket, 4096, 1)
        return SegmentResponse.FromString(packet), descriptors

    def local_socket(self):
        """None if the server refuses."""
        _, descriptors = self.ask(line=True)
        return RawSocket(descriptors[0]) if descriptors else None

    def echo(self, **where):
        tensor = raw(np.empty(where["size"], np.uint8), shared=where)
        run = {
            "program": {"parameters": ["x"], "outputs": ["x"]},
            "inputs": [tensor],
            "arena": self.key,
        }
        (reply,) = KernelsStub(self.channel).Exchange(iter([ExchangeRequest(run=run)]))
        return reply.result.outputs[0].data


def framed(message):
    return struct.pack("<I", len(message)) + message


class RawSocket(socket.socket):
    def __init__(self, descriptor):
        super().__init__(fileno=descriptor)
        self.settimeout(60)

    def call(self, **part):
        self.sendall(framed(ExchangeRequest(**part).SerializeToString()))
        return self.reply()

    def reply(self):
        """None once the server has hung up."""
        size = self._exactly(4)
        message = size and self._exactly(*struct.unpack("<I", size))
        return message and ExchangeResponse.FromString(message)

    def _exactly(self, size):
        data = b""
        while len(data) < size:
            try:
                piece = self.recv(size - len(data))
            except ConnectionResetError:
                return None
            if not piece:
                return None
            data += piece
        return data
