"""Three Ray nodes on this machine, for the cluster's tests and its benchmark."""

import contextlib
import os
import signal
import socket

import ray
from ray.cluster_utils import Cluster

import kernelwire as kw

NODE = {"num_cpus": 2, "object_store_memory": 200 << 20}


@contextlib.contextmanager
def three_nodes():
    if [name for _, name in socket.if_nameindex() if has_address(name)] != ["lo"]:
        raise RuntimeError("this starts Ray, so run it through tests/cluster/isolated.sh")
    nodes = Cluster(initialize_head=True, head_node_args=NODE | {"include_dashboard": False})
    try:
        for _ in range(2):
            nodes.add_node(**NODE)
        ray.init(nodes.address, log_to_driver=False, logging_level="ERROR")
        yield nodes
    finally:
        ray.shutdown()
        nodes.shutdown()


def has_address(interface):
    """Some kernels put idle tunnels in every network namespace."""
    return bool(os.popen(f"ip -o address show dev {interface}").read())


def actor_names(prefix=""):
    """Only Kernelwire's, since Ray Data leaves actors of its own."""
    named = ray.util.list_named_actors(all_namespaces=True)
    ours = (each["name"] for each in named if each["namespace"] == "kernelwire")
    return sorted(name for name in ours if name.startswith(prefix))


def pid_of(cluster, shard=None):
    """Of a shard's actor, or else the coordinator's, once it is up."""
    name = cluster.name if shard is None else f"{cluster.name}/shard-{shard}"
    actor = ray.get_actor(name, "kernelwire")
    return ray.get(actor.__ray_call__.options(max_task_retries=-1).remote(lambda _: os.getpid()))


def kill(cluster, shard=None):
    os.kill(pid_of(cluster, shard), signal.SIGKILL)


def clients_of(cluster):
    """One for each shard, which goes around the cluster's routing."""
    return [kw.connect(address, token=cluster.token) for address in cluster.addresses()]


def stored(cluster, table, column):
    """What each shard holds of a table's column."""
    return [
        [
            k.attach(id)[f"{table}/{column}"].numpy()
            for id in k.sessions()
            if id.endswith(f"/{table}")
        ]
        for k in clients_of(cluster)
    ]
