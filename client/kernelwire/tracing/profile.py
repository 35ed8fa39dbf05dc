"""Where the time of one call went."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple


class StepTime(NamedTuple):
    step: str
    """As errors name it, such as "step 3 (linear)"."""
    seconds: float

    @property
    def operator(self) -> str:
        return str(re.findall(r"\w+", self.step)[-1])


@dataclass
class Profile:
    """Print it for a table by operator. Views take no time, and fused steps count as one."""

    steps: list[StepTime] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    def by_operator(self) -> dict[str, float]:
        """Seconds, the most first."""
        totals: dict[str, float] = {}
        for step in self.steps:
            totals[step.operator] = totals.get(step.operator, 0) + step.seconds
        return dict(sorted(totals.items(), key=lambda item: -item[1]))

    def __str__(self) -> str:
        counts, total = Counter(step.operator for step in self.steps), self.seconds
        rows = [(name, counts[name], seconds) for name, seconds in self.by_operator().items()]
        lines = [f"{'operator':<30}{'steps':>6}{'ms':>11}{'share':>7}"]
        for name, count, seconds in [*rows, ("all", len(self.steps), total)]:
            lines.append(
                f"{name:<30}{count:>6}{seconds * 1e3:>11.3f}{seconds / (total or 1):>7.0%}"
            )
        return "\n".join(lines)
