"""Where keys and sessions belong. These need no Ray cluster."""

import numpy as np
import pytest

from kernelwire_ray.hashing import PartId, buckets_of, home_of, shards_of_buckets


@pytest.mark.parametrize("shards", [1, 2, 3, 7, 31])
@pytest.mark.parametrize("step", [1, -3, 1 << 16, 1 << 40])
def test_one_more_shard_takes_its_share_and_nothing_else_moves(shards, step):
    buckets = buckets_of(np.arange(300_000) * step)
    before, after = (shards_of_buckets(count)[buckets] for count in (shards, shards + 1))
    assert set(after[before != after]) == {shards}
    assert np.bincount(after).max() < 1.1 * len(after) / (shards + 1)


def test_state_folders_can_count_on_these():
    assert buckets_of(np.array([0, 1, -1, 2**63 - 1])).tolist() == [0, 1509, 48507, 57021]
    assert [home_of(f"chat-{n}", 5) for n in range(10)] == [0, 4, 1, 3, 3, 3, 2, 1, 1, 2]


def test_only_a_ring_s_part_leaves_its_shard():
    keyed, ring = (str(PartId(each, 3, 7, "a/b")) for each in (True, False))
    assert (home_of(keyed, 2), home_of(ring, 4)) == (3, 3) and home_of(ring, 2) < 2
