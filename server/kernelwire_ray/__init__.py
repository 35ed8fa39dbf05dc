"""Kernelwire on many machines. Ray places, finds and restarts the shards.

import kernelwire_ray

cluster = kernelwire_ray.start("jobs", shards=3, state_dir="/data")
docs = cluster.table("docs", columns, keyed=True, durable=True)
"""

from kernelwire_ray.cluster import Cluster, attach, start
from kernelwire_ray.tables.table import ShardedTable

__all__ = ["Cluster", "ShardedTable", "attach", "start"]
