"""The figures of a comparison, and their file."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal, Self

OURS = "stompede"


@dataclass(frozen=True)
class Measure:
    name: str
    # None for a figure that only gives the others their context.
    better: Literal["higher", "lower"] | None = None
    # The name of the disk's figure that bounds this one.
    disk_limit: str | None = None


Figure = tuple[Measure, float]


@dataclass
class Row:
    measure: Measure
    by_broker: dict[str, float]

    def times_better_than(self, other: float) -> float | None:
        ours = self.by_broker.get(OURS, 0)
        if self.measure.better is None or min(ours, other) <= 0:
            return None
        return ours / other if self.measure.better == "higher" else other / ours

    def ratio_to_better_peer(self) -> float | None:
        ratios = (self.times_better_than(value) for name, value in self.by_broker.items() if name != OURS)
        return min(filter(None, ratios), default=None)


@dataclass
class Results:
    machine: str
    date: str
    disk: dict[str, float]
    versions: dict[str, str] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def add(self, broker: str, measure: Measure, value: float) -> None:
        for row in self.rows:
            if row.measure == measure:
                row.by_broker[broker] = value
                return
        self.rows.append(Row(measure, {broker: value}))

    def share_of_disk(self, row: Row) -> float | None:
        limit = row.measure.disk_limit
        return None if limit is None else row.times_better_than(self.disk[limit])

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=2) + "\n")

    @classmethod
    def load(cls, path: Path) -> Self:
        saved = json.loads(path.read_text())
        rows = [Row(Measure(**row["measure"]), row["by_broker"]) for row in saved["rows"]]
        return cls(**saved | {"rows": rows})


def rounded(value: float) -> str:
    """To three significant digits, which is already more than two runs agree on."""
    short = float(f"{value:.3g}")
    return f"{short:,.0f}" if abs(short) >= 100 else f"{short:g}"
