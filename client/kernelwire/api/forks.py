"""Copies a session: on its server or, if the copy's id belongs on another, through this process."""

import secrets
import tempfile
import uuid

from kernelwire.api.dumps import FilePieces
from kernelwire.api.link import Link
from kernelwire.errors import ResourceExhausted, session_taken
from kernelwire.process.threads import shielded
from kernelwire.transport import snapshots
from kernelwire.transport.peer import Peer
from kernelwire.transport.rpc.calls import unary
from kernelwire.v1.sessions_pb2 import (
    CreateRequest,
    DeleteRequest,
    ForkRequest,
    RestoreRequest,
    SessionInfo,
)

_IDS_TO_TRY = 1000


@shielded
def fork(source: Link, copy: CreateRequest) -> Link:
    endpoint, copy.request_id = source.endpoint, secrets.token_hex(12)
    policy, metadata = endpoint.retry_policy(), endpoint.metadata(source.session_id)
    address_of = endpoint.directory.address_of

    def attempt(peer: Peer) -> SessionInfo | None:
        # While a session moves, its server may be one that no new id leads to.
        for _ in range(_IDS_TO_TRY if copy.generated else 0):
            if address_of(copy.id) == peer.address:
                break
            copy.id = uuid.uuid4().hex
        if address_of(copy.id) != peer.address:
            return None
        peer.free_dropped()
        request = ForkRequest(copy=copy, **source.fields)
        info: SessionInfo = unary(
            peer.stubs["Sessions/Fork"], request, metadata, policy.remaining()
        )
        return info

    info = endpoint.retry(policy, source.session_id, attempt)
    return Link(endpoint, info) if info else _copied_across(source, copy)


def _copied_across(source: Link, copy: CreateRequest) -> Link:
    endpoint = source.endpoint
    if not copy.HasField("durable"):
        copy.durable = source.info.durable
    source.describe(page_size=1)  # A dump goes by the id alone, which may be a new session's.
    with tempfile.TemporaryFile() as spool:
        infos = snapshots.download(endpoint, source.session_id, spool, False).tensors
        target = Link(endpoint, endpoint.call("Sessions/Create", copy, copy.id))
        if target.describe(page_size=1):
            raise session_taken(copy.id)
        pieces = FilePieces(spool, 0, map(snapshots.nbytes_of, infos))
        try:
            snapshots.upload(endpoint, RestoreRequest(session=copy.id), infos, pieces, False)
        except ResourceExhausted:
            endpoint.call("Sessions/Delete", DeleteRequest(**target.fields), copy.id)
            raise
    return target
