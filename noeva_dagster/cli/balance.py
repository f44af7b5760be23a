"""A run's steps and their counts, as a table."""

from collections.abc import Sequence

from rich.table import Table
from rich.text import Text

from noeva_dagster.cli import terminal
from noeva_dagster.state.summary import StepReport

# The attribute of a step's report, by the title of its column.
_COUNTS = {"in": "records_in", "out": "records_out", "dead letters": "dead_letters"}
_RARE_COUNTS = {"caught": "caught", "filtered": "filtered", "merged": "merged", "corrected": "corrected"}


def steps_table(steps: Sequence[StepReport], live: bool = False) -> Table:
    counts = _counts_to_show(steps)
    table = terminal.table(["step", "action", "status", *counts, "time"], [*counts, "time"])
    for step in steps:
        figures = []
        if step.status in ("ok", "error"):
            figures = [f"{getattr(step, attribute) or 0:,}" for attribute in counts.values()]
            figures.append(terminal.duration(step.elapsed_ms))
        table.add_row(step.name, step.action, _status(step, live), *figures)
    return table


def _counts_to_show(steps: Sequence[StepReport]) -> dict[str, str]:
    if not any(step.records_in for step in steps):
        return {}
    counts = dict(_COUNTS)
    for title, attribute in _RARE_COUNTS.items():
        if any(getattr(step, attribute) for step in steps):
            counts[title] = attribute
    return counts


def _status(step: StepReport, live: bool) -> Text:
    if step.status == "ok" and step.reused:
        return Text("reused", "dim")
    if step.status == "skipped" and live:
        return Text("waiting", "dim")
    status = terminal.status(step.status)
    if step.status == "running" and step.progress:
        done, total = step.progress
        status.append(f" {done:,}/{total:,}")
    return status
