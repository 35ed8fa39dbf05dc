"""The names of gRPC headers."""

import functools
import string
import urllib.parse

SESSION_HEADER = "kernelwire-session"
PROXY_HEADER = "kernelwire-proxy"
REPLICA_COUNT_HEADER = "kernelwire-replicas"
REPLICA_HEADER = "kernelwire-replica"
REFUSAL_HEADER = "kernelwire-refusal-bin"
REFUSAL_DETAILS_HEADER = "kernelwire-refusal-details-bin"
STATUS_DETAILS_HEADER = "grpc-status-details-bin"


@functools.lru_cache(1024)
def session_header(session_id: str) -> str:
    return urllib.parse.quote(session_id, safe=string.punctuation.replace("%", ""))
