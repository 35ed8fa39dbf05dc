"""Kill, fuzz and soak a server, and time durable appends and cancellation.

docs/reliability.md describes each method. The exit code is 1 if a guarantee was broken.
"""

import statistics
import sys
from pathlib import Path

import click

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from reliability_suite import fuzz, kills, soak, timings
from reliability_suite.process import MIB
from timing import milliseconds, table

_seed = click.option("--seed", default=0)


@click.group(help=__doc__, context_settings={"show_default": True})
def main() -> None:
    pass


@main.command("kills")
@click.option("--kills", "count", default=100)
@_seed
def run_kills(count: int, seed: int) -> None:
    """kill -9 under concurrent writers."""
    report = kills.run(count, seed)
    figures = {name.replace("_", " "): f"{value:,}" for name, value in vars(report).items()}
    click.echo(table(list(figures), [list(figures.values())], text_columns=0))
    faults = report.lost, report.torn, report.doubled, report.ring_mismatches, report.server_faults
    sys.exit(any(faults))


@main.command("fuzz")
@click.option("--requests", default=100_000)
@_seed
def run_fuzz(requests: int, seed: int) -> None:
    """Generated and mutated requests."""
    report = fuzz.run(requests, seed)
    rows = [(*key, f"{count:,}") for key, count in sorted(report.outcomes.items())]
    click.echo(table(["way in", "outcome", "requests"], rows, text_columns=2))
    _conclude(report.failures)


@main.command("soak")
@click.option("--seconds", default=600)
@click.option("--clients", default=32)
@click.option("--rounds", default=8)
@_seed
def run_soak(seconds: int, clients: int, rounds: int, seed: int) -> None:
    """Mixed clients under --memory-limit 1GiB."""
    report = soak.run(seconds, clients, seed, rounds)
    rests = [(f"after round {number}", use) for number, use in enumerate(report.rests, 1)]
    rows = [
        (when, str(use.resident // MIB), str(use.threads), str(use.descriptors))
        for when, use in (("before", report.before), *rests)
    ]
    click.echo(table(["", "resident MiB", "threads", "descriptors"], rows))
    click.echo(
        f"peak {report.rests[-1].peak // MIB:,} MiB; {report.outcomes['ok']:,} results checked, "
        f"{report.outcomes['refused']:,} refused; {report.clients_killed} clients killed"
    )
    _conclude(report.failures)


@main.command("appends")
@click.option("--folder", type=click.Path(exists=True, path_type=Path), help="On the disk to test.")
@click.option("--rounds", default=5)
def run_appends(folder: Path | None, rounds: int) -> None:
    """Durable appends beside plain ones."""
    rates, rows = timings.append_rates(folder, rounds), []
    for sessions, label in ((1, "one session"), (timings.WRITERS, "a session each")):
        plain, durable = rates[f"{sessions} plain"], rates[f"{sessions} durable"]
        rows.append((label, f"{plain:,.0f}", f"{durable:,.0f}", f"{durable / plain:.2f}×"))
    click.echo(table(["8 writers", "plain rows/s", "durable rows/s", "ratio"], rows))
    click.echo(f"the disk syncs a 4 KiB append {rates['syncs']:,.0f} times a second")


@main.command("stops")
@click.option("--trials", default=5)
def run_stops(trials: int) -> None:
    """How soon a deadline or a cancellation stops the work."""
    rows = [
        (*key, milliseconds(statistics.median(delays)), milliseconds(max(delays)))
        for key, delays in timings.stop_delays(trials).items()
    ]
    click.echo(table(["work", "stopped by", "median ms", "worst ms"], rows, text_columns=2))


def _conclude(failures: list[str]) -> None:
    click.echo("\n".join([*failures[:20], f"{len(failures)} failures"]))
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
