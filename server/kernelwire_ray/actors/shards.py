"""The coordinator's hold on the shards: where each listens, and the plan that they follow."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import ray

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
from kernelwire_ray.actors.placement import Folders, Placement, holders_of, live_nodes
from kernelwire_ray.actors.shard import Status
from kernelwire_ray.actors.state import Plan
from kernelwire_ray.directory import ShardMap
from kernelwire_ray.hashing import PartId, home_of
from kernelwire_ray.tables.layout import Layout
from kernelwire_server.sessions.session import missing_session

T = TypeVar("T")

_ANSWER_SECONDS = 5
# A shard checks its whole store when it starts.
_START_SECONDS = 600


class Shards:
    def __init__(self, cluster: str, flags: dict[str, Any]) -> None:
        self.cluster = cluster
        self.plan: Plan
        self.placement = Placement(cluster, flags)
        self._state_dir = flags.get("state_dir")
        self._addresses: dict[int, str] = {}

    @property
    def map(self) -> ShardMap:
        numbers = range((plan := self.plan).running)
        addresses = tuple(self._addresses.get(n, "") for n in numbers)
        return ShardMap(
            plan.shards, addresses, tuple(self.placement.nodes.get(n, "") for n in numbers)
        )

    def start(self, token: str, count: int | None, is_restart: bool) -> None:
        """Go on from what the shards or their folders have, or else make new ones."""
        folders: Folders | None = None
        if not (plans := self._plans_of_actors()):
            folders = self.placement.folders()
            plans = [plan for held in folders.values() for plan in held.values()]
        if len({plan.token for plan in plans}) > 1:
            raise FailedPrecondition(
                f"{self._state_dir} has the folders of two clusters named "
                f"{show_name(self.cluster)}; move those of one away"
            )
        if not plans and is_restart and self._state_dir:
            raise DataLoss(f"no node has a folder of cluster {show_name(self.cluster)}")
        wanted = count or len(live_nodes())
        new = Plan(token, 0, wanted, wanted, "creating")
        self.plan = max(plans, key=lambda plan: plan.epoch, default=new)
        if not is_restart:
            self.check_count(count)
        for number in range(self.plan.running):
            self.placement.place(number, self.plan, folders)
        if self.plan.stage == "creating":
            self.add(range(self.plan.running))
            self.publish(stage="done")
        for number in range(self.plan.running):
            with contextlib.suppress(Error if is_restart else DataLoss):
                self._wait_for(number, 0 if is_restart else _START_SECONDS)

    def check_count(self, count: int | None) -> None:
        if count not in (None, self.plan.shards):
            raise InvalidArgument(
                f"shards is {count}, and cluster {show_name(self.cluster)} has {self.plan.shards}; "
                "leave it out, and call resize to change it"
            )

    def add(self, numbers: range) -> None:
        """Empty ones. Only a shard that nothing depends on may be made so."""
        for number in numbers:
            self.placement.place(number, self.plan._replace(running=numbers.stop))
        for number in numbers:
            self._patiently(number, functools.partial(self.ask, number, "create", self.plan))
            self._wait_for(number)

    def replace(self, number: int) -> None:
        """With an empty one. Its old folder then counts no more, wherever it turns up."""
        if not 0 <= number < (plan := self.plan).running:
            raise InvalidArgument(f"number is {number}; it must be from 0 to {plan.running - 1}")
        with contextlib.suppress(DataLoss):
            self._wait_for(number)
            raise FailedPrecondition(f"{self._label(number)} has its folder, so it isn't replaced")
        epoch = plan.epoch + 1
        self.plan = plan._replace(epoch=epoch, replaced=(*plan.replaced, (number, epoch)))
        self.ask(number, "set_folder_aside")
        self.ask(number, "create", self.plan)
        for each in range(plan.running):
            with contextlib.suppress(Error):
                self._refresh(each)

    def retire_the_rest(self) -> None:
        for number in self.placement.numbers():
            if number >= self.plan.running:
                self.ask(number, "retire")
                self.placement.kill(number)

    def publish(self, **changes: Any) -> None:
        """A new plan. If this fails, each shard gets it when it is next seen."""
        self.plan = plan = self.plan._replace(epoch=self.plan.epoch + 1, **changes)
        for number in range(plan.running):
            self.ask(number, "follow", plan)

    def actor(self, number: int) -> Any:
        if actor := self.placement.find(number):
            return actor
        if number >= self.plan.running:
            raise Unavailable("it has left the cluster")
        return self.placement.place(number, self.plan)

    def ask(self, number: int, method: str, *arguments: Any) -> Any:
        return names.result(getattr(self.actor(number), method).remote(*arguments))

    def wait_for_all(self) -> None:
        for number in range(self.plan.running):
            self._wait_for(number)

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
                self._refresh(number)
                return self.map, number
        self._refresh(numbers[-1])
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

    @contextlib.contextmanager
    def using_reserve(self, session_id: str) -> Iterator[None]:
        """That of the session's shard."""
        _, number = self.locate(session_id)
        self._ask_briefly(number, "free_reserve")
        try:
            yield
        finally:
            self._ask_briefly(number, "keep_reserve")

    def put_rows_in_place(self, layout: Layout) -> None:
        """Those of a locked keyed table. The shards send them to each other, all at once."""

        def attempt() -> None:
            self.wait_for_all()
            actors = [self.actor(part.shard) for part in layout.parts]
            sending = [actor.send_rows.remote(layout, self.map) for actor in actors]
            ray.wait(sending, num_returns=len(sending))
            for each in sending:
                names.result(each)

        with timeout(None):  # A caller who gives up must not leave the table locked.
            RetryPolicy(None).retry(attempt, names.RESTART_SECONDS)

    def _ask_briefly(self, number: int, method: str, *arguments: Any) -> Any:
        left = RetryPolicy(None).remaining()
        seconds = _ANSWER_SECONDS if left is None else min(left, _ANSWER_SECONDS)
        return names.result(getattr(self.actor(number), method).remote(*arguments), seconds)

    def _refresh(self, number: int) -> None:
        """Find out where it listens. If it has lost touch with the plan, it catches up."""
        if (status := self._status(number)) is None:
            self._revive(number)
            raise Unavailable("it is restarting")
        if status.plan.epoch < self.plan.epoch:
            self._ask_briefly(number, "follow", self.plan)
        elif status.plan.epoch > self.plan.epoch:
            self.plan = status.plan
        self.placement.nodes[number], self._addresses[number] = status.node, status.address

    def _status(self, number: int) -> Status | None:
        """None if it has no state that counts."""
        status: Status | None = self._ask_briefly(number, "status")
        return status if status and self.plan.accepts(number, status.plan) else None

    def _revive(self, number: int) -> None:
        self._addresses.pop(number, None)
        if not self._state_dir:  # It had nothing that could outlast it.
            self._ask_briefly(number, "create", self.plan)
            return
        if not holders_of(number, self.plan, folders := self.placement.folders()):
            raise DataLoss(
                f"{self._label(number)} has restarted on a node without its folder, "
                f"{state.folder_of(self._state_dir, self.cluster, number)}; bring back a node "
                f"that has it, or give up its data with replace_shard({number})"
            )
        with self.placement.lock:
            if self._status(number) is None:
                self.placement.kill(number)
                self.placement.place(number, self.plan, folders)

    def _holder_of(self, session_id: str) -> int:
        """During a resize, a session may not be at home yet."""
        home = home_of(session_id, (plan := self.plan).shards)
        if plan.stage == "sessions":
            for number in dict.fromkeys([home, *range(plan.running)]):
                with contextlib.suppress(Error):
                    if self._ask_briefly(number, "has", session_id):
                        return number
        return home

    def _sessions_on(self, number: int) -> list[str]:
        if number >= self.plan.running:
            return []
        self._refresh(number)
        ids: list[str] = self._ask_briefly(number, "session_ids")
        return ids

    def _wait_for(self, number: int, seconds: float = names.RESTART_SECONDS) -> None:
        self._patiently(number, functools.partial(self._refresh, number), seconds)

    def _patiently(
        self, number: int, ask: Callable[[], T], seconds: float = names.RESTART_SECONDS
    ) -> T:
        try:
            return RetryPolicy(None).retry(ask, seconds)
        except Unavailable as error:
            raise error.reworded(f"{self._label(number)} is unavailable: {error}") from None

    def _plans_of_actors(self) -> list[Plan]:
        plans = []
        for number in self.placement.numbers():
            with contextlib.suppress(Error):
                actor = self.placement.find(number)
                if actor and (status := names.result(actor.status.remote(), _ANSWER_SECONDS)):
                    plans.append(status.plan)
        return plans

    def _label(self, number: int) -> str:
        return names.shard_label(self.cluster, number)
