"""`noeva statements`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from noeva_dagster.model.errors import NoevaError

if TYPE_CHECKING:
    from noeva_dagster.triage.statements import StatementLine, StatementList

_COLUMNS = ["account", "currency", "from", "to", "opening", "closing", "file", "state"]
_STYLES = {"proved": "", "accepted": "dim", "ignored": "dim", "replaced": "dim"}


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--accept", "ids", metavar="ID", multiple=True, help="Answer `accept` to the question about this gap.")
def statements(file: Path, ids: tuple[str, ...]) -> None:
    """Say whether each account agrees with the bank, and list its statements and gaps."""
    from noeva_dagster.cli import terminal
    from noeva_dagster.definition.loading import load_pipeline
    from noeva_dagster.steps.reconcile.step import Reconcile
    from noeva_dagster.triage.statements import StatementList

    pipeline = load_pipeline(file)
    if not any(isinstance(step, Reconcile) for step in pipeline.steps):
        raise NoevaError(f"`{pipeline.name}` has no `reconcile` step")
    if ids:
        StatementList(pipeline).accept(ids)
    listed = StatementList(pipeline)
    console = terminal.console()
    if not listed.accounts:
        console.print("No statement has been proved yet.")
        return

    rows = []
    for account in listed.accounts:
        name = " ".join(filter(None, [account.name or "The account", account.unnamed_currency]))
        console.print(terminal.plain(f"{name} {listed.verdict(account)}"))
        for line in listed.lines(account):
            cells = (account.name, account.currency, *_cells(line, listed))
            rows.append([terminal.plain(cell, _STYLES.get(line.state, "yellow")) for cell in cells])
    console.print()
    terminal.print_long_table(console, _COLUMNS, rows, ["opening", "closing"])


def _cells(line: "StatementLine", listed: "StatementList") -> tuple[str | None, ...]:
    from noeva_dagster.state.gaps import Gap

    about = line.about
    if isinstance(about, Gap):
        what = f"gap {about.id} of {about.amount:f}"
        if line.state == "accepted":
            what += ", accepted"
        return None, None, about.before.closing, about.after.opening, what, "missing"
    state = "; ".join([line.state, *listed.corrected_balances(about)])
    return about.first_day, about.last_day, about.opening, about.closing, about.file, state
