"""Remote calls beside the same operator in process, and beside other ways of serving it."""

import argparse
from pathlib import Path

import kernelwire as kw
from harness import PAGE, kernelwire_server, report, started
from remote_suite import peers, sizes, targets
from timing import publish

PARTS = ["same-host", "tcp", "small", "transfer", "sizes"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    choice.add_argument("--publish", action="store_true", help="update docs/performance.md")
    parser.add_argument("--triton", metavar="PYTHON", help="one that has nvidia-pytriton installed")
    options = parser.parse_args()

    with (
        kernelwire_server() as server,
        started(peers.__file__, "plain") as plain_server,
        started(peers.__file__, "flight") as flight_server,
        kw.connect(server.address) as k,
        kw.connect(server.address, shared_memory=False) as tcp,
    ):
        plain, flight = peers.Plain(plain_server.address), peers.Flight(flight_server.address)
        parts = {
            "same-host": lambda: targets.same_host(k),
            "tcp": lambda: targets.over_tcp(tcp, plain, flight),
            "small": lambda: targets.small_call(tcp, plain),
            "transfer": lambda: targets.large_transfer(True) + targets.large_transfer(False),
        }
        figures = [figure for name in parts if name in options.only for figure in parts[name]()]
        report("remote", figures, options.publish)

        if "sizes" in options.only:
            times = sizes.measure(k, tcp, plain, options.triton)
            chart = (PAGE.parent / "img" if options.publish else Path("out")) / "remote.png"
            sizes.draw(times, chart)
            print(f"Milliseconds, drawn in {chart}:\n{sizes.as_table(times)}")
            if options.publish:
                publish(PAGE, "sizes", sizes.as_line(times))


if __name__ == "__main__":
    main()
