"""Ties each shard's actor to a node, so that Ray restarts it where its folder is."""

import collections
import math
import threading
from typing import Any, TypeAlias

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from kernelwire.errors import FailedPrecondition, show_name
from kernelwire_ray.actors import names, state
from kernelwire_ray.actors.shard import Shard
from kernelwire_ray.actors.state import Plan

Folders: TypeAlias = dict[str, dict[int, Plan]]
"""For each node, the plan in each shard's folder that it has."""

_CALLS_AT_ONCE = 8
# Ray puts an actor that asks for no resources on a random node, whatever its soft affinity.
_NOMINAL_BYTES = 1 << 20


class Placement:
    def __init__(self, cluster: str, flags: dict[str, Any]) -> None:
        self.nodes: dict[int, str] = {}
        self.is_stopped = False
        self.lock = threading.RLock()
        self._cluster, self._flags = cluster, flags

    def find(self, number: int) -> Any:
        return names.find(names.shard_name(self._cluster, number))

    def numbers(self) -> list[int]:
        """Of the shards that have actors."""
        prefix = names.shard_name(self._cluster, "")
        return sorted(int(name.removeprefix(prefix)) for name in names.starting_with(prefix))

    def place(self, number: int, plan: Plan, folders: Folders | None = None) -> Any:
        """Its actor. A new one goes to a node that has its folder, or else to the emptiest."""
        with self.lock:
            self.check_running()
            if actor := self.find(number):
                return actor
            nodes = live_nodes()
            holders = holders_of(number, plan, self.folders() if folders is None else folders)
            load = collections.Counter(self.nodes.copy().values())
            self.nodes[number] = node = min(holders or nodes, key=load.__getitem__)
            neighbours = math.ceil(plan.running / len(nodes))
            return names.create(
                Shard,
                names.shard_name(self._cluster, number),
                *(self._cluster, number, self._flags, neighbours),
                scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=True),
                memory=_NOMINAL_BYTES,
                max_concurrency=_CALLS_AT_ONCE,
            )

    def kill(self, number: int) -> None:
        if actor := self.find(number):
            names.kill(names.shard_name(self._cluster, number), actor)
        self.nodes.pop(number, None)

    def stop(self) -> None:
        with self.lock:
            self.is_stopped = True
        stopping = [actor.stop.remote() for actor in map(self.find, self.numbers()) if actor]
        ray.wait(stopping, num_returns=len(stopping), timeout=names.RESTART_SECONDS)
        for number in self.numbers():
            self.kill(number)

    def check_running(self) -> None:
        if self.is_stopped:
            raise FailedPrecondition(f"cluster {show_name(self._cluster)} has been stopped")

    def folders(self) -> Folders:
        if not (state_dir := self._flags.get("state_dir")):
            return {}
        task: Any = ray.remote(num_cpus=0)(state.plans_in)
        looks = {}
        for node in live_nodes():
            there = task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, False))
            looks[node] = there.remote(state_dir, self._cluster)
        return {node: names.result(each, names.RESTART_SECONDS) for node, each in looks.items()}


def holders_of(number: int, plan: Plan, folders: Folders) -> list[str]:
    return [node for node, held in folders.items() if plan.accepts(number, held.get(number))]


def live_nodes() -> list[str]:
    """A head node that was given no CPUs takes no shards."""
    alive = [node for node in ray.nodes() if node["Alive"]]
    with_cpus = [node for node in alive if node["Resources"].get("CPU")]
    return sorted(node["NodeID"] for node in with_cpus or alive)
