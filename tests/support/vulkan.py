"""Runs a test that was written for arrays on the GPU."""

from contextlib import contextmanager

import numpy as np

import kernelwire as kw
from support.tools import missing


class OnVulkan:
    """A client's operators, with each array put on the GPU first."""

    def __init__(self, session):
        self._session = session

    def __getattr__(self, operator):
        def call(*arguments, **options):
            keywords = {name: self._placed(value) for name, value in options.items()}
            result = getattr(self._session, operator)(*self._placed(arguments), **keywords)
            return tuple(r.numpy() for r in result) if isinstance(result, tuple) else result.numpy()

        return call

    def _placed(self, value):
        if isinstance(value, list | tuple):
            return type(value)(map(self._placed, value))
        return self._session.put(value, device="vulkan") if isinstance(value, np.ndarray) else value


def require_device(k, name):
    if name not in [device.name for device in k.info().devices]:
        missing("wgpu or a Vulkan driver")


@contextmanager
def on_vulkan(server):
    with kw.connect(server.address) as k, k.session() as s:
        require_device(k, "vulkan")
        yield OnVulkan(s)
