"""What Linux says a process is using."""

import os
from pathlib import Path
from typing import NamedTuple

MIB = 1 << 20


class Usage(NamedTuple):
    resident: int
    peak: int
    threads: int
    descriptors: int

    def within(self, allowed: "Usage") -> bool:
        return all(used <= most for used, most in zip(self, allowed, strict=True))


def usage(pid: int) -> Usage:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    status = dict(line.split(":", 1) for line in lines)
    resident, peak = (int(status[name].split()[0]) << 10 for name in ("VmRSS", "VmHWM"))
    return Usage(resident, peak, int(status["Threads"]), len(os.listdir(f"/proc/{pid}/fd")))


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def faults_in(log: str) -> list[str]:
    """The lines of a server's log that report a bug of its own."""
    return [line for line in log.splitlines() if '"level": "error"' in line or "Traceback" in line]
