"""The choice of instruction set, and the kernels' tests again on each of the others."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kernelwire_server import _native

pytestmark = pytest.mark.slow

KERNELS = (
    "copy",
    "elementwise",
    "transcendental",
    "scan",
    "softmax",
    "topk",
    "gemm",
    "quantized_gemm",
    "convolve",
    "attention",
    "normalize",
    "reduce",
)
SHOW_ISA = """
from kernelwire_server import _native
import numpy as np

src, dst = np.arange(100, dtype=np.float16), np.empty(100, np.float32)
views = [(array, array.dtype, (100,), (1,), 0) for array in (src, dst)]
_native.Engine(1, _native.BufferPool(0)).scan(*views, -1, _native.Cancel())
print(_native.ISA, dst[-1])
"""


def python(*arguments, isa, emulator=()):
    # NumPy's BLAS would use the instructions that this names, on an emulator that lacks them.
    inherited = {name: value for name, value in os.environ.items() if name != "OPENBLAS_CORETYPE"}
    return subprocess.run(
        [*emulator, sys.executable, *arguments],
        env=inherited | {"KERNELWIRE_ISA": isa},
        capture_output=True,
        text=True,
        timeout=600,
    )


@pytest.mark.parametrize("isa", [isa for isa in _native.SUPPORTED_ISAS if isa != _native.ISA])
def test_the_kernels_on_another_instruction_set(isa):
    files = [Path(__file__).with_name(f"test_{kernel}.py") for kernel in KERNELS]
    result = python("-m", "pytest", "-qx", "-p", "no:cacheprovider", *files, isa=isa)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_fastest_is_chosen_unless_one_is_named_in_any_case():
    assert python("-c", SHOW_ISA, isa="").stdout == f"{_native.SUPPORTED_ISAS[-1]} 4950.0\n"
    assert python("-c", SHOW_ISA, isa="BaseLine").stdout == "baseline 4950.0\n"


def test_an_unknown_name_fails_the_import():
    error = python("-c", SHOW_ISA, isa="avx9").stderr
    assert "ImportError: KERNELWIRE_ISA is 'avx9'" in error and "baseline" in error


@pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates an older x86 processor")
def test_the_module_runs_on_a_processor_without_avx():
    if not shutil.which("qemu-x86_64") and not os.environ.get("CI"):
        pytest.skip("needs qemu-user")
    # Loading the module by its path spares the emulator the rest of the server.
    script = SHOW_ISA.replace("from kernelwire_server import", "import")
    script = f"import sys; sys.path.append({str(Path(_native.__file__).parent)!r})\n{script}"
    nehalem = ("qemu-x86_64", "-cpu", "Nehalem")
    assert python("-c", script, isa="", emulator=nehalem).stdout == "baseline 4950.0\n"
    refusal = python("-c", script, isa="x86-64-v3", emulator=nehalem).stderr
    assert "ImportError: KERNELWIRE_ISA is 'x86-64-v3'" in refusal
