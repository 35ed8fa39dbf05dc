"""Time operators on the vulkan device beside PyTorch on CUDA. docs/gpu.md describes the method."""

import argparse
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

import kernelwire as kw
import kernelwire_server
from timing import Call, milliseconds, seconds, table


@dataclass
class Row:
    name: str
    target: float
    operands: Callable[[], list[torch.Tensor]]
    call: Callable[..., object]
    """Given a session or `torch`, whose operators have the same names, and the operands."""


def rows(side: int) -> list[Row]:
    """The operands have `side`² elements each."""

    def matrices(count: int, dtype: torch.dtype = torch.float32) -> list[torch.Tensor]:
        return [torch.randn(side, side).to(dtype) for _ in range(count)]

    def choice(dtype: torch.dtype) -> list[torch.Tensor]:
        return [torch.rand(side, side) < 0.5, *matrices(2, dtype)]

    def scatter() -> list[torch.Tensor]:
        return [*matrices(1), torch.randn(side, side // 2)]

    def batches() -> list[torch.Tensor]:
        return [x.reshape(16, side // 4, side // 4) for x in matrices(2)]

    one, half = partial(matrices, 1), side // 2
    return [
        Row("where, float32", 0.9, partial(choice, torch.float32), lambda on, *xs: on.where(*xs)),
        Row("where, float16", 0.9, partial(choice, torch.float16), lambda on, *xs: on.where(*xs)),
        Row("narrow_copy, rows", 0.9, one, lambda on, x: on.narrow_copy(x, 0, 1, side - 2)),
        Row("narrow_copy, columns", 0.9, one, lambda on, x: on.narrow_copy(x, 1, 1, half)),
        Row("slice_copy, step 2", 0.9, one, lambda on, x: on.slice_copy(x, 1, 0, side, 2)),
        Row("slice_scatter", 0.9, scatter, lambda on, x, y: on.slice_scatter(x, y, 1, 0, half)),
        Row("cumsum, along rows", 0.7, one, lambda on, x: on.cumsum(x, 1)),
        Row("cumsum, along columns", 0.7, one, lambda on, x: on.cumsum(x, 0)),
        Row("cumsum, one line", 0.7, lambda: [one()[0].flatten()], lambda on, x: on.cumsum(x, 0)),
        Row("bmm, float32", 0.5, batches, lambda on, a, b: on.bmm(a, b)),
    ]


def cuda_seconds(call: Call) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(1_000_000)  # Keeps the GPU busy, so that launching is not counted.
    start.record()
    call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3


def check(row: Row, got: torch.Tensor, operands: list[torch.Tensor]) -> None:
    expected = row.call(torch, *operands).cpu()
    tolerance = 1e-4 * float(expected.abs().max())
    torch.testing.assert_close(got, expected, rtol=0, atol=tolerance, msg=f"{row.name} is wrong")


def measure(row: Row, session, device, smoke: bool, rounds: int) -> dict[str, float]:
    """Median seconds by each clock. The contenders take turns."""
    operands = row.operands()
    resident = [session.put(x, device="vulkan") for x in operands]
    operands = operands if smoke else [x.cuda() for x in operands]
    ours, theirs = partial(row.call, session, *resident), partial(row.call, torch, *operands)
    check(row, torch.from_numpy(ours().numpy()), operands)
    clocks = {"vulkan": partial(device.device_seconds, ours), "call": partial(seconds, ours)}
    if not smoke:
        clocks["cuda"] = partial(cuda_seconds, theirs)
        clocks["cuda call"] = partial(seconds, lambda: (theirs(), torch.cuda.synchronize()))
    samples = [{name: clock() for name, clock in clocks.items()} for _ in range(rounds)]
    if device.cpu_fallbacks:
        sys.exit(f"{row.name} did not run in shaders: {dict(device.cpu_fallbacks)}")
    return {name: statistics.median(sample[name] for sample in samples) for name in clocks}


def report(results: list[tuple[Row, dict[str, float]]]) -> bool:
    """Print the table, and say whether every target was met."""
    header = ["", "Vulkan, ms", "CUDA, ms", "Speed", "Target", "Our call, ms", "PyTorch's call, ms"]
    lines, all_met = [], True
    for row, times in results:
        speed = times["cuda"] / times["vulkan"]
        all_met &= speed >= row.target
        ours, cuda, call, cuda_call = (
            milliseconds(times[clock]) for clock in ("vulkan", "cuda", "call", "cuda call")
        )
        verdict = f"{row.target}× {'met' if speed >= row.target else 'MISSED'}"
        lines.append([row.name, ours, cuda, f"{speed:.2f}×", verdict, call, cuda_call])
    print(table(header, lines))
    return all_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--smoke", action="store_true", help="check results at small sizes only")
    parser.add_argument("--check", action="store_true", help="exit with 1 if a target is missed")
    arguments = parser.parse_args()
    smoke = arguments.smoke
    torch.manual_seed(0)
    torch.backends.cuda.matmul.allow_tf32 = False

    server = kernelwire_server.serve(gpu_memory_limit="4GiB")
    devices = server.devices  # The SDK can't read the GPU's clock.
    with server, kw.connect(server.address) as k:
        try:
            device = devices.get("vulkan")
        except kw.Error as error:
            sys.exit(str(error))
        if device.is_software and not smoke:
            sys.exit(f"the adapter ({device.adapter}) is no GPU, so it is not timed; try --smoke")
        if not (smoke or torch.cuda.is_available()):
            sys.exit("the comparison needs PyTorch built for CUDA, and an NVIDIA GPU; try --smoke")
        results = []
        for row in rows(256 if smoke else 8192):
            with k.session() as session:
                results.append((row, measure(row, session, device, smoke, 1 if smoke else 21)))
        adapter = device.adapter

    if smoke:
        if not all(times["vulkan"] > 0 for _, times in results):
            sys.exit("the device's clock did not advance")
        print(f"{len(results)} rows gave PyTorch's results on {adapter}; no times are reported")
        return
    print(f"Vulkan: {adapter}. PyTorch {torch.__version__}: {torch.cuda.get_device_name()}.\n")
    if not report(results) and arguments.check:
        sys.exit("a target was missed")


if __name__ == "__main__":
    main()
