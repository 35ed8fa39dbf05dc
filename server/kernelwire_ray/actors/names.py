"""How a cluster's actors are named, found and called."""

import os
import time
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError

from kernelwire.errors import Error, Unavailable, show_name

NAMESPACE = "kernelwire"
RESTART_SECONDS = 60.0
"""Without a timeout, how long a call waits for a shard to come back."""

_POLL_SECONDS = 0.01

_is_forked = False


def this_node() -> str:
    """Empty if this process can't use Ray."""
    return (
        ray.get_runtime_context().get_node_id() if ray.is_initialized() and not _is_forked else ""
    )


def shard_label(cluster: str, number: int) -> str:
    return f"shard {number} of cluster {show_name(cluster)}"


def shard_name(cluster: str, number: int | str) -> str:
    """The coordinator has the cluster's own name."""
    return f"{cluster}/shard-{number}"


def find(name: str) -> Any:
    """None if there is no such actor."""
    try:
        return ray.get_actor(name, NAMESPACE)
    except ValueError:
        return None


def starting_with(prefix: str) -> list[str]:
    named = ray.util.list_named_actors(all_namespaces=True)
    ours = (each["name"] for each in named if each["namespace"] == NAMESPACE)
    return [name for name in ours if name.startswith(prefix)]


def kill(name: str, actor: Any) -> None:
    """It returns once the actor has lost its name, which `ray.kill` doesn't wait for."""
    ray.kill(actor)
    while find(name) == actor:
        time.sleep(_POLL_SECONDS)


def create(kind: type, name: str, *arguments: Any, **options: Any) -> Any:
    """It outlives its creator, and Ray restarts it. It reserves no CPU, so tasks can join it."""
    actor: Any = ray.remote(num_cpus=0, max_restarts=-1, **options)(kind)
    named = actor.options(name=name, namespace=NAMESPACE, lifetime="detached", get_if_exists=True)
    return named.remote(*arguments)


def result(reference: Any, timeout: float | None = None) -> Any:
    """The method's own error, or Unavailable."""
    try:
        return ray.get(reference, timeout=timeout)
    except RayTaskError as error:
        if isinstance(error.cause, Error):
            raise error.cause from None
        raise
    except GetTimeoutError:
        raise Unavailable("its actor has not answered in time") from None
    except RayError as error:
        raise Unavailable(f"Ray says: {str(error).strip().splitlines()[0]}") from None


def _in_child() -> None:
    global _is_forked
    _is_forked = ray.is_initialized()


os.register_at_fork(after_in_child=_in_child)
