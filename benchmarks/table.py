"""The results as Markdown."""

from machine import RECORD_BYTES
from results import Results, Row, rounded


def markdown(results: Results) -> str:
    headings = ["Workload", *results.versions, "Times the better peer", "Share of the disk's limit"]
    disk = [[name, rounded(value)] for name, value in results.disk.items()]
    versions = ", ".join(results.versions.values())
    sections = [
        table(headings, [cells(results, row) for row in results.rows]),
        table([f"The disk: overwriting records of {RECORD_BYTES:,} bytes, then fdatasync", "Limit"], disk),
        f"Measured on {results.date} with {versions}.\nMachine: {results.machine}.",
        *(f"Failed: {failure}" for failure in results.failures),
    ]
    return "\n\n".join(sections)


def cells(results: Results, row: Row) -> list[str]:
    figures = [*map(row.by_broker.get, results.versions), row.ratio_to_better_peer()]
    share = results.share_of_disk(row)
    return [
        row.measure.name,
        *("" if figure is None else rounded(figure) for figure in figures),
        "" if share is None else f"{share:.0%}",
    ]


def table(headings: list[str], rows: list[list[str]]) -> str:
    """Leaves out the columns that are empty."""
    used = [index for index in range(len(headings)) if index == 0 or any(row[index] for row in rows)]

    def line(texts: list[str]) -> str:
        return "| " + " | ".join(texts[index] for index in used) + " |"

    rule = "|---" + "|--:" * (len(used) - 1) + "|"
    return "\n".join([line(headings), rule, *map(line, rows)])
