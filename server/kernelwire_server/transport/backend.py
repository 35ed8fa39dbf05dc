"""What the gRPC methods work on."""

from typing import NamedTuple

from kernelwire_server.service.service import Service
from kernelwire_server.transport.arenas import Arenas
from kernelwire_server.transport.relay import Relay
from kernelwire_server.transport.segment_socket import SegmentSocket
from kernelwire_server.transport.workers import Workers


class Backend(NamedTuple):
    service: Service
    arenas: Arenas
    segment_socket: SegmentSocket | None
    workers: Workers
    relay: Relay
