"""Time the kernels beside PyTorch, NumPy, ONNX Runtime and ExecuTorch.

docs/performance.md describes the method, and `all --publish` refreshes its tables.
"""

import argparse
import os
import sys
import time

from harness import PAGE, publish_headlines
from timing import cpu_seconds_elsewhere, publish

SECTIONS = {
    "rows": "the rows of workloads.json, with a verdict on each target (the default)",
    "layouts": "the products of layouts.json: search, attention on a cache, tiny matrices",
    "chains": "whole computations, against eager PyTorch and torch.compile",
    "sweep": "every row at odd, unaligned, 0.1× and 10× sizes",
    "threads": "thread scaling, eight concurrent callers, small inputs and idle CPU",
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="sections:\n" + "\n".join(f"  {name:9}{text}" for name, text in SECTIONS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("section", nargs="?", default="rows", choices=[*SECTIONS, "all"])
    add("-k", "--only", default="", metavar="REGEX", help="only the rows whose name matches")
    add("--peers", default="", metavar="REGEX", help="only the peers whose name matches")
    add("--rounds", type=int, default=7, help="interleaved rounds per row (default 7)")
    add("--threads", type=int, help="threads for every library (default: the usable CPUs)")
    add("--check", action="store_true", help="exit with status 1 if a target is missed")
    add("--publish", action="store_true", help="write the tables and the chart into docs/")
    arguments = parser.parse_args()
    if arguments.publish and (arguments.only or arguments.peers):
        parser.error("--publish needs every row and every peer; drop --only and --peers")
    if arguments.rounds < 1 or (arguments.threads is not None and arguments.threads < 1):
        parser.error("--rounds and --threads must be at least 1")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    # OpenBLAS reads these as it loads, so nothing above imports NumPy.
    os.environ.pop("OPENBLAS_CORETYPE", None)
    os.environ.pop("OPENBLAS_NUM_THREADS", None)
    if arguments.threads:
        os.environ["OPENBLAS_NUM_THREADS"] = str(arguments.threads)
    from kernel_suite import sections
    from kernel_suite.measure import Bench

    bench = Bench(arguments.threads, arguments.rounds, arguments.only, arguments.peers)
    chart = PAGE.parent / "img" / "kernels.svg" if arguments.publish else None
    makers = {
        "machine": lambda: sections.machine(bench),
        "rows": lambda: sections.rows(bench, chart),
        "layouts": lambda: sections.layouts(bench),
        "chains": lambda: sections.chains(bench),
        "sweep": lambda: sections.sweep(bench),
        "threads": lambda: sections.threads(bench),
    }
    all_met = True
    for name in ["machine", *(SECTIONS if arguments.section == "all" else [arguments.section])]:
        started, elsewhere = time.perf_counter(), cpu_seconds_elsewhere()
        report = makers[name]()
        if name == arguments.section and not report.targets:
            sys.exit(f"no row's name matches {arguments.only!r}")
        note = ""
        load = (cpu_seconds_elsewhere() - elsewhere) / (time.perf_counter() - started)
        if report.targets and load > 0.1:
            note = f"\n\nOther work took {load:.1f} CPUs during this run, which blurs its figures."
        print(report.markdown() + note, end="\n\n", flush=True)
        all_met &= all(target.met for target in report.targets)
        if arguments.publish:
            headlines = publish_headlines([target.headline() for target in report.targets])
            rest = report._replace(targets=[t for t in report.targets if t.what not in headlines])
            text = rest.summary() if name in ("sweep", "threads") else rest.for_the_manual()
            publish(PAGE, name, text + note)
    if arguments.check and not all_met:
        sys.exit("a target was missed")


if __name__ == "__main__":
    main()
