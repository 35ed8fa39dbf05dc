"""Inputs and results of a given size, for tests of the memory limit."""

import numpy as np

MIB = 1 << 20


def mib(count):
    return np.ones(int(count * MIB), np.uint8)


def outer(ops, count):
    """A result of this many MiB, from small inputs."""
    return ops.add(np.ones((int(count * 1024), 1), np.uint8), np.ones(1024, np.uint8))
