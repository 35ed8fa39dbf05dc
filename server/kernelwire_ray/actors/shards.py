"""The coordinator's hold on the shards: where each runs, and the plan that they follow."""

import collections
import contextlib
import functools
import math
import threading
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeVar

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from kernelwire.errors import (
    DataLoss,
    Error,
    FailedPrecondition,
    InvalidArgument,
    Unavailable,
    show_name,
)
from kernelwire.process.retry_policy import RetryPolicy, timeout
from kernelwire_ray.actors import names, state
from kernelwire_ray.actors.shard import Shard, Status
from kernelwire_ray.actors.state import Plan
from kernelwire_ray.directory import ShardMap
from kernelwire_ray.hashing import PartId, home_of
from kernelwire_ray.tables.layout import Layout
from kernelwire_server.sessions.session import missing_session

T = TypeVar("T")

_ANSWER_SECONDS = 1
# A shard checks its whole store when it starts.
_START_SECONDS = 600
_CALLS_AT_ONCE = 8


class Shards:
    def __init__(self, cluster: str, flags: dict[str, Any]) -> None:
        self.cluster = cluster
        self.plan: Plan
        self.is_stopped = False
        self._flags = flags
        self._state_dir = flags.get("state_dir")
        self._placing = threading.RLock()
        self._nodes: dict[int, str] = {}
        self._addresses: dict[int, str] = {}

    @property
    def map(self) -> ShardMap:
        numbers = range((plan := self.plan).running)
        addresses, nodes = (
            tuple(each.get(n, "") for n in numbers) for each in (self._addresses, self._nodes)
        )
        return ShardMap(plan.shards, addresses, nodes)

    def start(self, token: str, count: int | None, is_restart: bool) -> None:
        """Go on from what the shards or their folders have, or else make new ones."""
        folders: dict[str, dict[int, Plan]] | None = None
        if not (plans := self._plans_of_actors()):
            folders = self._folders()
            plans = [plan for held in folders.values() for plan in held.values()]
        if len({plan.token for plan in plans}) > 1:
            raise FailedPrecondition(
                f"{self._state_dir} has the folders of two clusters named "
                f"{show_name(self.cluster)}; move those of one away"
            )
        if not plans and is_restart and self._state_dir:
            raise DataLoss(f"no node has a folder of cluster {show_name(self.cluster)}")
        wanted = count or len(_live_nodes())
        new = Plan(token, 0, wanted, wanted, "creating")
        self.plan = max(plans, key=lambda plan: plan.epoch, default=new)
        if not is_restart:
            self.check_count(count)
        if self.plan.stage == "creating":
            self.add(range(self.plan.running))
            self.publish(stage="done")
        for number in range(self.plan.running):
            self._actor(number, folders)
        for number in range(self.plan.running):
            with contextlib.suppress(*((Error,) if is_restart else (DataLoss,))):
                self._wait_for(number, 0 if is_restart else _START_SECONDS)

    def check_count(self, count: int | None) -> None:
        if count not in (None, self.plan.shards):
            raise InvalidArgument(
                f"shards is {count}, and cluster {show_name(self.cluster)} has {self.plan.shards}; "
                "leave it out, and call resize to change it"
            )

    def add(self, numbers: Collection[int]) -> None:
        """Empty ones. Only a shard that nothing depends on may be made so."""
        for number in numbers:
            self._actor(number, count=max(numbers) + 1)
        for number in numbers:
            self._patiently(number, functools.partial(self.ask, number, "create", self.plan))
            self._wait_for(number)

    def publish(self, **changes: Any) -> None:
        """A new plan. If this fails, each shard gets it when it is next seen."""
        self.plan = plan = self.plan._replace(epoch=self.plan.epoch + 1, **changes)
        for number in range(plan.running):
            self.ask(number, "follow", plan)

    def ask(self, number: int, method: str, *arguments: Any, timeout: float | None = None) -> Any:
        return names.result(getattr(self.actor(number), method).remote(*arguments), timeout)

    def actor(self, number: int) -> Any:
        return names.find(names.shard_name(self.cluster, number)) or self._actor(number)

    @contextlib.contextmanager
    def using_reserve(self, number: int) -> Iterator[None]:
        self.ask(number, "free_reserve", timeout=names.RESTART_SECONDS)
        try:
            yield
        finally:
            self.ask(number, "keep_reserve", timeout=names.RESTART_SECONDS)

    def put_rows_in_place(self, layout: Layout) -> None:
        """Those of a locked keyed table. The shards send them to each other, all at once."""

        def attempt() -> None:
            self.wait_for_all()
            actors = [self.actor(part.shard) for part in layout.parts]
            sending = [actor.send_strays.remote(layout, self.map) for actor in actors]
            ray.wait(sending, num_returns=len(sending))
            for each in sending:
                names.result(each)

        with timeout(None):  # A caller who gives up must not leave the table locked.
            RetryPolicy(None).retry(attempt, names.RESTART_SECONDS)

    def wait_for_all(self) -> None:
        for number in range(self.plan.running):
            self._wait_for(number)

    def refresh(self, number: int) -> None:
        """Find out where it listens. If it has lost touch with the plan, it catches up."""
        status: Status | None = self.ask(number, "status", timeout=_ANSWER_SECONDS)
        if status is None:
            self._revive(number)
            raise Unavailable("it is restarting")
        if (theirs := status.state.plan).token != self.plan.token:
            raise DataLoss(f"{self._label(number)} has the folder of another cluster")
        if theirs.epoch < self.plan.epoch:
            self.ask(number, "follow", self.plan, timeout=_ANSWER_SECONDS)
        elif theirs.epoch > self.plan.epoch:
            self.plan = theirs
        self._nodes[number], self._addresses[number] = status.node, status.address

    def locate(self, session_id: str, preferred: int = 0) -> tuple[ShardMap, int]:
        """A shard that is up, and has the session. Any will do for a call without one."""
        if session_id:
            numbers = [self._holder_of(session_id)]
        else:
            numbers = [(preferred + n) % self.plan.shards for n in range(self.plan.shards)]
        if numbers[0] >= self.plan.running:  # A keyed table's part, which has been emptied.
            raise missing_session(session_id)
        for number in numbers[:-1]:
            with contextlib.suppress(Unavailable, DataLoss):
                self.refresh(number)
                return self.map, number
        self.refresh(numbers[-1])
        return self.map, numbers[-1]

    def session_ids(self) -> set[str]:
        """One that moves between two shards' answers is there in the second round."""
        epoch, ids = -1, set[str]()
        while epoch != self.plan.epoch:
            epoch, rounds = self.plan.epoch, 2 if self.plan.stage == "sessions" else 1
            for number in [*range(self.plan.running)] * rounds:
                ids.update(self._patiently(number, functools.partial(self._sessions_on, number)))
        return ids

    def part_ids(self) -> list[PartId]:
        return list(filter(None, map(PartId.parse, self.session_ids())))

    def replace(self, number: int) -> None:
        if not 0 <= number < self.plan.running:
            raise InvalidArgument(
                f"number is {number}; it must be from 0 to {self.plan.running - 1}"
            )
        try:
            self._wait_for(number)
        except DataLoss:
            return self.add([number])
        raise FailedPrecondition(f"{self._label(number)} has its folder, so it isn't replaced")

    def retire_the_rest(self) -> None:
        for number in self._named():
            if number >= self.plan.running:
                self.ask(number, "retire")
                self._kill(number)

    def stop(self) -> None:
        with self._placing:
            self.is_stopped = True
        actors = filter(
            None, (names.find(names.shard_name(self.cluster, n)) for n in self._named())
        )
        stopping = [actor.stop.remote() for actor in actors]
        ray.wait(stopping, num_returns=len(stopping), timeout=names.RESTART_SECONDS)
        for number in self._named():
            self._kill(number)

    def _holder_of(self, session_id: str) -> int:
        """During a resize, a session may not be at home yet."""
        home = home_of(session_id, (plan := self.plan).shards)
        for number in dict.fromkeys(
            [home, *range(plan.running)] if plan.stage == "sessions" else ()
        ):
            with contextlib.suppress(Error):
                if self.ask(number, "has", session_id, timeout=_ANSWER_SECONDS):
                    return number
        return home

    def _sessions_on(self, number: int) -> list[str]:
        if number >= self.plan.running:
            return []
        self.refresh(number)
        ids: list[str] = self.ask(number, "session_ids", timeout=10 * _ANSWER_SECONDS)
        return ids

    def _wait_for(self, number: int, seconds: float = names.RESTART_SECONDS) -> None:
        self._patiently(number, functools.partial(self.refresh, number), seconds)

    def _patiently(
        self, number: int, ask: Callable[[], T], seconds: float = names.RESTART_SECONDS
    ) -> T:
        try:
            return RetryPolicy(None).retry(ask, seconds)
        except Unavailable as error:
            raise error.reworded(f"{self._label(number)} is unavailable: {error}") from None

    def _revive(self, number: int) -> None:
        """One that has restarted with no state."""
        self._addresses.pop(number, None)
        if not self._state_dir:  # It had nothing that could outlast it.
            self.ask(number, "create", self.plan, timeout=_ANSWER_SECONDS)
            return
        folders = self._folders()
        with self._placing:
            if not any(number in held for held in folders.values()):
                raise DataLoss(
                    f"{self._label(number)} has restarted on a node without its folder, "
                    f"{state.folder_of(self._state_dir, self.cluster, number)}; bring back a node "
                    f"that has it, or give up its data with replace_shard({number})"
                )
            if self.ask(number, "status", timeout=_ANSWER_SECONDS) is None:
                self._kill(number)
                self._actor(number, folders)

    def _actor(
        self, number: int, folders: dict[str, dict[int, Plan]] | None = None, count: int = 0
    ) -> Any:
        """Ray restarts it on the same node if it can, since its folder is there."""
        with self._placing:
            if self.is_stopped:
                raise FailedPrecondition(f"cluster {show_name(self.cluster)} has been stopped")
            if actor := names.find(name := names.shard_name(self.cluster, number)):
                return actor
            if not (count or number < self.plan.running):
                raise Unavailable("it has left the cluster")
            nodes, folders = _live_nodes(), self._folders() if folders is None else folders
            load = collections.Counter(node for n, node in self._nodes.items() if n != number)
            holders = [node for node, held in folders.items() if number in held]
            self._nodes[number] = node = min(holders or nodes, key=load.__getitem__)
            neighbours = math.ceil(max(count, self.plan.running) / len(nodes))
            return names.create(
                Shard,
                name,
                *(self.cluster, number, self._flags, neighbours),
                scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=True),
                max_concurrency=_CALLS_AT_ONCE,
            )

    def _kill(self, number: int) -> None:
        names.kill(names.shard_name(self.cluster, number))
        self._nodes.pop(number, None)
        self._addresses.pop(number, None)

    def _named(self) -> list[int]:
        prefix = names.shard_name(self.cluster, "")
        return sorted(int(name.removeprefix(prefix)) for name in names.starting_with(prefix))

    def _plans_of_actors(self) -> list[Plan]:
        plans = []
        for number in self._named():
            with contextlib.suppress(Error):
                actor = names.find(names.shard_name(self.cluster, number))
                if actor and (status := names.result(actor.status.remote(), 10 * _ANSWER_SECONDS)):
                    plans.append(status.state.plan)
        return plans

    def _folders(self) -> dict[str, dict[int, Plan]]:
        """What each node has."""
        if not self._state_dir:
            return {}
        look: Any = ray.remote(num_cpus=0)(state.plans_in)
        looks = {
            node: look.options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)
            ).remote(self._state_dir, self.cluster)
            for node in _live_nodes()
        }
        return {node: names.result(each, names.RESTART_SECONDS) for node, each in looks.items()}

    def _label(self, number: int) -> str:
        return names.shard_label(self.cluster, number)


def _live_nodes() -> list[str]:
    """A head node that was given no CPUs takes no shards."""
    alive = [node for node in ray.nodes() if node["Alive"]]
    return sorted(
        node["NodeID"] for node in [n for n in alive if n["Resources"].get("CPU")] or alive
    )
