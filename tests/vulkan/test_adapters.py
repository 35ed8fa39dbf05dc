"""`--gpu-adapter`."""

import os
import shutil
from pathlib import Path

import pytest

import kernelwire as kw
import kernelwire_server
from support.processes import ServerProcess, eventually
from support.tools import missing

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("gpu")]

# In the server's worker, it notes the number of each adapter that is opened.
SPY = """
import sys
if sys.orig_argv[2].endswith("worker.py"):
    from wgpu.backends.wgpu_native import _api
    seen, init, request = [], _api.GPUAdapter.__init__, _api.GPUAdapter.request_device_sync
    _api.GPUAdapter.__init__ = lambda self, *a: (seen.append(self), init(self, *a))[1]
    def noted(self, **options):
        with open(__file__ + ".log", "a") as log:
            print(seen.index(self), file=log)
        return request(self, **options)
    _api.GPUAdapter.request_device_sync = noted
"""


@pytest.fixture
def twins(tmp_path, monkeypatch):
    """The software driver is listed twice, and so gives two adapters of one name."""
    if not (drivers := list(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))):
        missing("lavapipe")
    copies = [shutil.copy(drivers[0], tmp_path / f"{number}.json") for number in range(2)]
    monkeypatch.setenv("VK_ICD_FILENAMES", os.pathsep.join(map(str, copies)))


def test_the_card_with_that_number_opens_and_opens_again_after_a_loss(twins, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(SPY)
    monkeypatch.syspath_prepend(tmp_path)
    with kernelwire_server.serve(gpu_adapter=1) as server, kw.connect(server.address) as k:
        queue = server.devices.opened_vulkan._context.queue
        queue.process.kill()
        eventually(lambda: queue.lost)
        assert (k.session().put([1, 2], device="vulkan") * 2).numpy().tolist() == [2, 4]
    assert (tmp_path / "sitecustomize.py.log").read_text().split() == ["1", "1"]


def test_a_wrong_number_lists_the_adapters(twins):
    listed = r"--gpu-adapter is 2; it must be 0 for ('llvmpipe.*') or 1 for \1"
    with pytest.raises(RuntimeError, match=f"exited with 1: .*{listed}"):
        ServerProcess(env={"KERNELWIRE_GPU_ADAPTER": "2"})
