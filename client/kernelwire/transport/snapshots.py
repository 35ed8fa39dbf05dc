"""`Sessions.Dump` and `Sessions.Restore`. Neither is tried again, unless its session has moved."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, TypeVar

from kernelwire import wire
from kernelwire.dtypes import Array
from kernelwire.errors import Reason, Unavailable
from kernelwire.inputs.arrays import pieces
from kernelwire.process import threads
from kernelwire.process.interrupts import on_failure
from kernelwire.transport.endpoint import Endpoint
from kernelwire.transport.peer import Peer
from kernelwire.transport.rpc.calls import StreamingCall
from kernelwire.transport.transfer import progress_bar
from kernelwire.v1.sessions_pb2 import DumpRequest, DumpResponse, RestoreRequest
from kernelwire.v1.tensor_pb2 import TensorInfo

T = TypeVar("T")


def download(endpoint: Endpoint, id: str, sink: IO[bytes], progress: bool) -> DumpResponse:
    """Writes the tensors' bytes in order. Gives the first message, with all the tensors in it."""

    def read(replies: Iterator[bytes]) -> DumpResponse:
        sink.seek(0)
        sink.truncate()
        header = DumpResponse.FromString(next(replies))
        while len(header.tensors) < header.count:
            header.tensors.extend(DumpResponse.FromString(next(replies)).tensors)
        with progress_bar(sum(map(nbytes_of, header.tensors)), progress) as bar:
            for reply in replies:
                bar.update(sink.write(DumpResponse.FromString(reply).chunk))
        return header

    request = DumpRequest(session=id).SerializeToString()
    return _stream(endpoint, "Dump", id, lambda: iter([request]), read)


def upload(
    endpoint: Endpoint,
    first: RestoreRequest,
    infos: Sequence[TensorInfo],
    arrays: Iterable[Array],
    progress: bool,
) -> None:
    """Each attempt iterates over `arrays` anew."""
    with progress_bar(sum(map(nbytes_of, infos)), progress) as bar:

        def messages() -> Iterator[bytes]:
            header = copy.deepcopy(first)
            bar.update(-bar.n)
            for page in wire.pages(infos):
                header.MergeFrom(RestoreRequest(count=len(infos), tensors=page))
                yield header.SerializeToString()
                header = RestoreRequest()
            for piece in (each for array in arrays for each in pieces(array, wire.CHUNK_BYTES)):
                bar.update(piece.size)
                yield wire.frame_chunk(piece)

        _stream(endpoint, "Restore", first.session, messages, list)


def nbytes_of(info: TensorInfo) -> int:
    return math.prod(info.shape) * wire.dtype_numbered(info.dtype).itemsize


@threads.shielded
def _stream(
    endpoint: Endpoint,
    method: str,
    session_id: str,
    requests: Callable[[], Iterator[bytes]],
    read: Callable[[Iterator[bytes]], T],
) -> T:
    policy, metadata = endpoint.retry_policy(), endpoint.metadata(session_id)

    def attempt(peer: Peer) -> T:
        if policy.attempts == 1:  # A stale address would end the call.
            endpoint.directory.look_up(session_id, policy.remaining())
            peer = endpoint.peer(session_id)
        channel, timeout = peer.stubs.channel, policy.remaining()
        call = StreamingCall(channel, f"Sessions/{method}", requests(), metadata, timeout)
        try:
            with on_failure(call.cancel):
                return read(iter(call))
        except Unavailable as error:
            policy.retries = error.reason is Reason.SESSION_MOVED
            raise

    return endpoint.retry(policy, session_id, attempt)
