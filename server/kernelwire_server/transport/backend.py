"""What the gRPC methods work on."""

from typing import NamedTuple

from kernelwire_server.service.admission import Admission
from kernelwire_server.service.service import Service
from kernelwire_server.transport.follower_sender import FollowerSender
from kernelwire_server.transport.same_host.arenas import Arenas
from kernelwire_server.transport.same_host.segment_socket import SegmentSocket
from kernelwire_server.workers import Workers


class Backend(NamedTuple):
    service: Service
    admission: Admission
    arenas: Arenas
    segment_socket: SegmentSocket | None
    workers: Workers
    follower_sender: FollowerSender
