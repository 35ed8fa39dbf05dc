"""The actor that clients ask where things are, and that makes each change to that, one at a time.

No call on a shard goes through it. All that it knows is on the shards too, so it can be killed at
any moment: Ray restarts it, and sends it the calls that it hadn't answered.
"""

import logging
import threading
import time
from typing import Any

import ray

from kernelwire.errors import Error, InvalidArgument, show_name
from kernelwire.process.retry_policy import timeout
from kernelwire.transport.endpoint import Endpoint
from kernelwire_ray.actors import names, resizing
from kernelwire_ray.actors.shards import Shards
from kernelwire_ray.directory import ShardDirectory, ShardMap
from kernelwire_ray.hashing import PartId
from kernelwire_ray.tables.catalog import Catalog

_log = logging.getLogger(__name__)

_CHORE_SECONDS, _RESUME_SECONDS = 0.5, 10
_CALLS_AT_ONCE = 32


class Coordinator:
    def __init__(self, cluster: str, count: int | None, flags: dict[str, Any], token: str) -> None:
        self._shards = Shards(cluster, flags)
        self._count, self._flags, self._token = count, flags, token
        self._is_restart = ray.get_runtime_context().was_current_actor_reconstructed
        self._catalog: Catalog | None = None
        self._starting, self._resizing = threading.Lock(), threading.Lock()
        self._resume_at = 0.0
        self._may_have_leftovers = self._is_restart
        """The actors of shards that have left."""
        threading.Thread(target=self._do_chores, daemon=True).start()

    def join(self, count: int | None, flags: dict[str, Any] | None) -> tuple[str, ShardMap]:
        """The token, and where the shards are. What is given must agree with the cluster."""
        self._started()
        self._shards.placement.check_running()
        self._shards.check_count(count)
        if flags not in (None, {}, self._flags):
            raise InvalidArgument(
                f"cluster {show_name(self._shards.cluster)} is running with the flags "
                f"{self._flags}; ask for the same, attach to it, or stop it first"
            )
        return self._shards.plan.token, self._shards.map

    def is_running(self) -> bool:
        """False if its first start has failed, or a stop was interrupted."""
        return bool(self._catalog or self._is_restart) and not self._shards.placement.is_stopped

    @ray.method(concurrency_group="locating")  # type: ignore[untyped-decorator]
    def locate(
        self, session_id: str, preferred: int, seconds: float | None
    ) -> tuple[ShardMap, int]:
        self._started()
        with timeout(seconds or None):
            return self._shards.locate(session_id, preferred)

    def addresses(self, seconds: float | None) -> ShardMap:
        self._started()
        with timeout(seconds):
            self._shards.wait_for_all()
        return self._shards.map

    def sessions(self, seconds: float | None) -> list[str]:
        self._started()
        with timeout(seconds):
            return sorted(id for id in self._shards.session_ids() if not PartId.parse(id))

    def on_tables(
        self, method: str, seconds: float | None, *arguments: Any
    ) -> tuple[Any, ShardMap]:
        """A method of the `Catalog`."""
        with timeout(seconds):
            return getattr(self._started(), method)(*arguments), self._shards.map

    def resize(self, count: int) -> ShardMap:
        catalog = self._started()
        with self._resizing:
            resizing.resize(self._shards, catalog, count)
        return self._shards.map

    def replace_shard(self, number: int) -> None:
        self._started()
        self._shards.replace(number)

    def stop(self) -> None:
        self._shards.placement.stop()

    def _started(self) -> Catalog:
        with self._starting:
            if self._catalog is None:
                shards = self._shards
                shards.start(self._token, self._count, self._is_restart)
                directory = ShardDirectory(
                    shards.cluster, shards.map, lambda id, near, _: shards.locate(id, near), ""
                )
                # Shared memory would take room on the shards, which may be why they are resized.
                endpoint = Endpoint(
                    directory, shards.plan.token, shared_memory=False, has_answered=True
                )
                self._catalog = Catalog(endpoint, shards)
            return self._catalog

    def _do_chores(self) -> None:
        """Finish what was interrupted, and keep the rings within their capacities."""
        while not self._shards.placement.is_stopped:
            time.sleep(_CHORE_SECONDS)
            try:
                if catalog := self._started() if self._is_restart else self._catalog:
                    catalog.tend()
                    self._resume(catalog)
            except Error as error:
                _log.info("a chore must wait: %s", error)
            except Exception:
                _log.exception("a chore failed")

    def _resume(self, catalog: Catalog) -> None:
        is_due = self._shards.plan.stage != "done" or self._may_have_leftovers
        if is_due and time.monotonic() > self._resume_at and self._resizing.acquire(blocking=False):
            try:
                resizing.resize(self._shards, catalog, self._shards.plan.shards)
                self._may_have_leftovers = False
            finally:
                self._resume_at = time.monotonic() + _RESUME_SECONDS
                self._resizing.release()


def create(cluster: str, count: int | None, flags: dict[str, Any], token: str) -> None:
    """Unless it exists. Calls that wait for a table can't hold up those that look for a shard."""
    names.create(
        Coordinator,
        cluster,
        *(cluster, count, flags, token),
        max_task_retries=-1,
        max_concurrency=_CALLS_AT_ONCE,
        concurrency_groups={"locating": _CALLS_AT_ONCE // 2},
    )
