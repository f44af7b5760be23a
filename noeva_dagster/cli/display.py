"""A run on stderr: live progress on a terminal, then each step's counts and why records were refused."""

import re
import shlex
import threading
from collections.abc import Iterator
from pathlib import Path

from rich.console import RenderableType
from rich.live import Live
from rich.text import Text

from noeva_dagster.cli import terminal
from noeva_dagster.cli.balance import steps_table
from noeva_dagster.cli.terminal import plain
from noeva_dagster.model.errors import counted, cut, printable
from noeva_dagster.orchestration.executor import Watcher
from noeva_dagster.orchestration.run_result import RunResult
from noeva_dagster.runs.run import PipelineRun
from noeva_dagster.state.summary import StepReport, Summary

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_DIFF_STYLES = {"=": "bold", "+": "green", "-": "red"}
_FILES_SHOWN = 20


class Display(Watcher):
    def __init__(self, definition: Path) -> None:
        self._definition = definition
        self._console = terminal.console(stderr=True)
        self._run: PipelineRun | None = None
        self._live = Live(console=self._console, get_renderable=self._progress, transient=True, refresh_per_second=5)
        self._echo, self._ended = threading.Thread(target=self._echo_output, daemon=True), threading.Event()

    def __enter__(self) -> None:
        self._echo.start()
        if self._console.is_terminal:
            self._live.start()

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._echo.join()
        self._live.stop()

    def _echo_output(self) -> None:
        """From the run's log, since tasks may be in other processes."""
        position, last = 0, False
        while not last:
            last = self._ended.wait(0.1)
            if self._run and self._run.folder.output_log.exists():
                with self._run.folder.output_log.open("rb") as log:
                    log.seek(position)
                    lines = log.read().split(b"\n")[:-1]
                position += sum(map(len, lines)) + len(lines)
                if lines:
                    shown = (printable(_COLOUR.sub("", line.decode()).expandtabs()) for line in lines)
                    self._console.out("\n".join(shown))

    def waiting(self, pipeline: str) -> None:
        self._console.print(f"Waiting for another run of {pipeline} to end")

    def begun(self, run: PipelineRun) -> None:
        self._run = run

    def show(self, summary: Summary) -> None:
        for line in summary.diff.split("\n")[:-1] if isinstance(summary, RunResult) else ():
            self._console.print(plain(line.expandtabs(), _DIFF_STYLES.get(line[:1], "")), soft_wrap=True)
        if summary.steps:
            self._console.print("", steps_table(summary.steps), "")
        for note in self._notes(summary):
            self._console.print(note, soft_wrap=True)

    def _progress(self) -> RenderableType:
        if self._run is None:
            return Text("Starting…", "dim")
        return steps_table(self._run.reports(), live=True)

    def _notes(self, summary: Summary) -> Iterator[Text]:
        for step in summary.steps:
            for file in step.files_refused or ():
                yield plain(f"Every row of {file} was refused by {step.name}.", "bold yellow")
        for step in summary.steps:
            for headline, examples in step.refusals():
                yield from (plain(headline, "yellow"), *(plain(f"    {example}") for example in examples))
            yield from (plain(f"Warning from {step.name}: {warning}", "yellow") for warning in step.warnings or ())
            yield from _deliveries(step, "Would deliver" if summary.dry_run else "Delivered")
            yield from _effects(step)
            if step.tolerated:
                yield plain(f"{step.name} {step.tolerated} (tolerated)", "yellow")
            if step.error:
                yield plain(f"{step.name} failed: {step.error}", "red")
        yield from (plain(f"Warning: {warning}", "yellow") for warning in summary.warnings or ())
        yield from (plain(f"Waiting: {line}", "yellow") for line in summary.waiting or ())
        yield from (plain(line, "red") for line in (summary.error or "").splitlines())
        definition, is_kept = shlex.quote(str(self._definition)), not summary.dry_run
        yield from map(plain, summary.notes or ())
        if summary.dead_letters and is_kept:
            yield plain(f"To see the dead letters: noeva dead-letters list {definition}")
        if summary.status == "failure" and summary.steps_ok and summary.steps_failed and summary.run_id and is_kept:
            yield plain(f"To go on from the failure: noeva run {definition} --resume {summary.run_id[:8]}")
        if runs := [run_id[:8] for run_id in summary.replayed or filter(None, [summary.records_from])]:
            yield plain(f"The records are those of run{'s' * (len(runs) > 1)} {cut(', '.join(runs), 200)}")
        if summary.fixes_delivered is not None and (summary.fixes_delivered or summary.status != "failure"):
            fixes = f"{summary.fixes_delivered:,} {'fix' if summary.fixes_delivered == 1 else 'fixes'}"
            yield plain(f"{'Delivered' if is_kept else 'Would deliver'} {fixes}")
        if summary.run_id:
            which = f"run {summary.run_id[:8]}" if is_kept else "a dry run: nothing was delivered or kept"
            ending = f" in {terminal.duration(summary.duration_ms)}, {which}"
            yield Text.assemble(f"{summary.name}: ", terminal.status(summary.status), ending)


def _deliveries(step: StepReport, did: str) -> Iterator[Text]:
    if delivered := step.delivery():
        yield plain(f"{did} {delivered}")
    changes = [each for each in step.would_deliver or () if each.change != "unchanged"]
    for each in changes[:_FILES_SHOWN]:
        records = "" if each.records is None else f", {counted(each.records, 'record')}"
        yield plain(f"    {each.name}: {each.change}{records}")
    if len(changes) > _FILES_SHOWN:
        yield plain(f"    and {len(changes) - _FILES_SHOWN:,} more")


def _effects(step: StepReport) -> Iterator[Text]:
    for rule in step.figures.get("rules", ()):
        effects = (f"{verb} {rule[verb]:,}" for verb in ("changed", "dropped") if rule[verb])
        yield plain(f"{step.name}: {rule['name']} {next(effects, 'did nothing')} ({rule['path']})")
    if step.figures.get("proved"):
        yield plain(f"{step.name}: {counted(step.figures['proved'], 'statement')} proved")
    if "new" in step.figures:
        yield plain(f"{step.name}: {counted(step.figures['new'], 'new row')}")
    if "added" in step.figures:
        counts = (f"{step.figures[key]:,} {key}" for key in ("added", "changed", "removed"))
        yield plain(f"{step.name}: {', '.join(counts)}")
