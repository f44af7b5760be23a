"""The lines below a run's table: what was refused, what was delivered, and what to do next."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from rich.text import Text

from noeva_dagster.cli import terminal
from noeva_dagster.cli.terminal import plain
from noeva_dagster.model.errors import counted, cut
from noeva_dagster.state.summary import StepReport, Summary

_FILES_SHOWN = 20


def notes_on(summary: Summary, definition: Path) -> Iterator[Text]:
    delivered = "Would deliver" if summary.dry_run else "Delivered"
    for step in summary.steps:
        for file in step.files_refused or ():
            yield plain(f"Every row of {file} was refused by {step.name}.", "bold yellow")
    for step in summary.steps:
        yield from _refusals_and_warnings(step)
        yield from _deliveries(step, delivered)
        yield from _effects(step)
        yield from _failure(step)
    yield from _remarks_on_run(summary)
    if not summary.dry_run:
        yield from _next_commands(summary, definition)
    yield from _replay_notes(summary, delivered)
    if summary.run_id:
        which = "a dry run: nothing was delivered or kept" if summary.dry_run else f"run {summary.run_id[:8]}"
        ending = f" in {terminal.duration(summary.duration_ms)}, {which}"
        yield Text.assemble(f"{summary.name}: ", terminal.status(summary.status), ending)


def _refusals_and_warnings(step: StepReport) -> Iterator[Text]:
    for headline, examples in step.refusals():
        yield plain(headline, "yellow")
        for example in examples:
            yield plain(f"    {example}")
    for warning in step.warnings or ():
        yield plain(f"Warning from {step.name}: {warning}", "yellow")


def _deliveries(step: StepReport, verb: str) -> Iterator[Text]:
    delivery = step.delivery()
    if delivery:
        yield plain(f"{verb} {delivery}")
    changed = [output for output in step.would_deliver or () if output.change != "unchanged"]
    for output in changed[:_FILES_SHOWN]:
        records = "" if output.records is None else f", {counted(output.records, 'record')}"
        yield plain(f"    {output.name}: {output.change}{records}")
    if len(changed) > _FILES_SHOWN:
        yield plain(f"    and {len(changed) - _FILES_SHOWN:,} more")


def _effects(step: StepReport) -> Iterator[Text]:
    for rule in step.figures.get("rules", ()):
        if rule["changed"]:
            effect = f"changed {rule['changed']:,}"
        elif rule["dropped"]:
            effect = f"dropped {rule['dropped']:,}"
        else:
            effect = "did nothing"
        yield plain(f"{step.name}: {rule['name']} {effect} ({rule['path']})")
    if step.figures.get("proved"):
        yield plain(f"{step.name}: {counted(step.figures['proved'], 'statement')} proved")
    if "new" in step.figures:
        yield plain(f"{step.name}: {counted(step.figures['new'], 'new row')}")
    if "added" in step.figures:
        counts = (f"{step.figures[key]:,} {key}" for key in ("added", "changed", "removed"))
        yield plain(f"{step.name}: {', '.join(counts)}")


def _failure(step: StepReport) -> Iterator[Text]:
    if step.tolerated:
        yield plain(f"{step.name} {step.tolerated} (tolerated)", "yellow")
    if step.error:
        yield plain(f"{step.name} failed: {step.error}", "red")


def _remarks_on_run(summary: Summary) -> Iterator[Text]:
    for warning in summary.warnings or ():
        yield plain(f"Warning: {warning}", "yellow")
    for line in summary.waiting or ():
        yield plain(f"Waiting: {line}", "yellow")
    for line in (summary.error or "").splitlines():
        yield plain(line, "red")
    for note in summary.notes or ():
        yield plain(note)


def _next_commands(summary: Summary, definition: Path) -> Iterator[Text]:
    file = shlex.quote(str(definition))
    if summary.dead_letters:
        yield plain(f"To see the dead letters: noeva dead-letters list {file}")
    has_failed_midway = summary.status == "failure" and summary.steps_ok and summary.steps_failed
    if has_failed_midway and summary.run_id:
        yield plain(f"To go on from the failure: noeva run {file} --resume {summary.run_id[:8]}")


def _replay_notes(summary: Summary, verb: str) -> Iterator[Text]:
    run_ids = summary.replayed
    if not run_ids and summary.records_from:
        run_ids = [summary.records_from]
    if run_ids:
        noun = "run" if len(run_ids) == 1 else "runs"
        short_ids = ", ".join(run_id[:8] for run_id in run_ids)
        yield plain(f"The records are those of {noun} {cut(short_ids, 200)}")

    fixes = summary.fixes_delivered
    if fixes is None or (fixes == 0 and summary.status == "failure"):
        return
    yield plain(f"{verb} {fixes:,} {'fix' if fixes == 1 else 'fixes'}")
