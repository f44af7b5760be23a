"""A run on stderr: live progress on a terminal, then each step's counts and why records were refused."""

import re
import threading
from pathlib import Path

from rich.console import RenderableType
from rich.live import Live
from rich.text import Text

from noeva_dagster.cli import terminal
from noeva_dagster.cli.balance import steps_table
from noeva_dagster.cli.run_notes import notes_on
from noeva_dagster.cli.terminal import plain
from noeva_dagster.model.errors import printable
from noeva_dagster.orchestration.executor import Watcher
from noeva_dagster.orchestration.run_result import RunResult
from noeva_dagster.runs.run import PipelineRun
from noeva_dagster.state.summary import Summary

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_DIFF_STYLES = {"=": "bold", "+": "green", "-": "red"}
_ECHO_EVERY = 0.1  # seconds


class Display(Watcher):
    def __init__(self, definition: Path) -> None:
        self._definition = definition
        self._console = terminal.console(stderr=True)
        self._run: PipelineRun | None = None
        self._live = Live(console=self._console, get_renderable=self._progress, transient=True, refresh_per_second=5)
        self._echo = threading.Thread(target=self._echo_output, daemon=True)
        self._ended = threading.Event()

    def __enter__(self) -> None:
        self._echo.start()
        if self._console.is_terminal:
            self._live.start()

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._echo.join()
        self._live.stop()

    def _echo_output(self) -> None:
        """Prints what tasks write. It follows the run's log, since they may be in other processes."""
        position = 0
        while not self._ended.wait(_ECHO_EVERY):
            position = self._echo_lines_from(position)
        self._echo_lines_from(position)

    def _echo_lines_from(self, position: int) -> int:
        """Prints the log's whole lines from this byte on, and returns the position after them."""
        if self._run is None or not self._run.folder.output_log.exists():
            return position
        with self._run.folder.output_log.open("rb") as log:
            log.seek(position)
            *lines, _unfinished = log.read().split(b"\n")
        if lines:
            shown = (printable(_COLOUR.sub("", line.decode()).expandtabs()) for line in lines)
            self._console.out("\n".join(shown))
        return position + sum(len(line) + 1 for line in lines)

    def waiting(self, pipeline: str) -> None:
        self._console.print(f"Waiting for another run of {pipeline} to end")

    def begun(self, run: PipelineRun) -> None:
        self._run = run

    def show(self, summary: Summary) -> None:
        if isinstance(summary, RunResult):
            for line in summary.diff.split("\n")[:-1]:
                style = _DIFF_STYLES.get(line[:1], "")
                self._console.print(plain(line.expandtabs(), style), soft_wrap=True)
        if summary.steps:
            self._console.print("", steps_table(summary.steps), "")
        for note in notes_on(summary, self._definition):
            self._console.print(note, soft_wrap=True)

    def _progress(self) -> RenderableType:
        if self._run is None:
            return Text("Starting…", "dim")
        return steps_table(self._run.reports(), live=True)
