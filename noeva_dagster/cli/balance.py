"""A run's steps and their counts, as a table."""

from collections.abc import Sequence

from rich.table import Table
from rich.text import Text

from noeva_dagster.cli import terminal
from noeva_dagster.state.summary import StepReport

_COUNTS = {"in": "records_in", "out": "records_out", "dead letters": "dead_letters"}
_RARE_COUNTS = {"caught": "caught", "filtered": "filtered", "merged": "merged", "corrected": "corrected"}


def steps_table(steps: Sequence[StepReport], live: bool = False) -> Table:
    counts = _COUNTS | {title: key for title, key in _RARE_COUNTS.items() if any(getattr(step, key) for step in steps)}
    counts = counts if any(step.records_in for step in steps) else {}
    table = terminal.table(["step", "action", "status", *counts, "time"], [*counts, "time"])
    for step in steps:
        status = Text("reused", "dim") if step.reused and step.status == "ok" else terminal.status(step.status)
        if step.status == "running" and step.progress:
            status.append(" {:,}/{:,}".format(*step.progress))
        elif live and step.status == "skipped":
            status = Text("waiting", "dim")
        figures = [*(f"{getattr(step, key) or 0:,}" for key in counts.values()), terminal.duration(step.elapsed_ms)]
        table.add_row(step.name, step.action, status, *(figures if step.status in ("ok", "error") else ()))
    return table
