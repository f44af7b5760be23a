"""`noeva run` and `replay`: one JSON document on stdout, people's text on stderr, and exit code 0, 1 or 2."""

import gc
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import click

from noeva_dagster.model.errors import NoevaError, describe

if TYPE_CHECKING:
    from noeva_dagster.cli.display import Display
    from noeva_dagster.definition.pipeline import Pipeline
    from noeva_dagster.state.summary import Summary


def _options_of_any_run(command: Callable[..., int]) -> Callable[..., int]:
    for option in (
        click.option("--diff", is_flag=True, help="With --dry-run, show the lines that would go and come."),
        click.option(
            "--dry-run",
            is_flag=True,
            help="Do the record steps, and deliver and keep nothing. Tasks and hooks are left out; the programs of "
            "`process` steps do run.",
        ),
        click.option("--no-cache", is_flag=True, help="Work every step out anew, and reuse no result of the last run."),
        click.option("--force", is_flag=True, help="Replace a later delivery, or let a renamed step start empty."),
        click.option("--allow-shrink", is_flag=True, help="This once, deliver even what has shrunk past `max_shrink`."),
        click.option("--strict", is_flag=True, help="Treat a partial run as a failure."),
        click.option(
            "--json", "--quiet", "quiet", is_flag=True, help="Print the JSON summary alone: nothing on stderr."
        ),
    ):
        command = option(command)
    return command


@click.command()
@click.argument("file", type=click.Path(path_type=Path), required=False)
@click.option("--script", type=click.Path(path_type=Path), help="The same as FILE.")
@click.option("--set", "settings", multiple=True, metavar="NAME=VALUE", help="Set a param. May be repeated.")
@click.option("--resume", metavar="RUN_ID", help="Go on from that run's failed step. The id's start will do.")
@_options_of_any_run
def run(file: Path | None, script: Path | None, settings: tuple[str, ...], quiet: bool, **options: Any) -> int:
    """Run a pipeline. Exits 0 for success, 1 for failure, 2 for partial."""
    definition = file or script
    if definition is None or (file and script):
        raise click.UsageError("give the definition once, as FILE or with --script")

    def start(pipeline: "Pipeline", display: "Display") -> "Summary":
        from noeva_dagster.orchestration import launch

        return launch.run(pipeline, assignments(settings), watcher=display, **options)

    return _run_and_report(definition, quiet, start)


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--run",
    "run_id",
    metavar="RUN_ID",
    help="Default: every run with corrections to deliver, else the last with dead letters, else the last.",
)
@click.option("--with-tasks", is_flag=True, help="Run the tasks again too.")
@_options_of_any_run
def replay(file: Path, quiet: bool, **options: Any) -> int:
    """Run again on kept input, with today's definition and the corrections."""

    def start(pipeline: "Pipeline", display: "Display") -> "Summary":
        from noeva_dagster.orchestration import launch

        return launch.replay(pipeline, watcher=display, **options)

    return _run_and_report(file, quiet, start)


def _run_and_report(definition: Path, quiet: bool, start: Callable[["Pipeline", "Display"], "Summary"]) -> int:
    """Sets the process up before the heavy imports, calls `start`, prints its summary and returns the exit code."""
    started_at = datetime.now(UTC)
    name = None
    with _streams_claimed(quiet) as stdout:
        _tune_process()
        gc.disable()  # imports make many objects, and next to no garbage
        from noeva_dagster.cli.display import Display
        from noeva_dagster.definition.loading import load_pipeline
        from noeva_dagster.orchestration import launch  # noqa: F401  (for `start`, while the collector is off)
        from noeva_dagster.state.summary import Summary

        gc.freeze()
        gc.enable()
        summary: Summary
        display = Display(definition)
        try:
            with display:
                pipeline = load_pipeline(definition)
                name = pipeline.name
                summary = start(pipeline, display)
        except (NoevaError, OSError, KeyboardInterrupt) as error:
            reason = "cancelled" if isinstance(error, KeyboardInterrupt) else describe(error)
            summary = Summary.of(name, None, "failure", started_at, [], reason)
        # The document first: on a terminal, what people read should be what stays on the screen.
        print(json.dumps(summary.as_json()), file=stdout, flush=True)
        display.show(summary)
    return summary.exit_code


def _tune_process() -> None:
    """This process is ours alone, so it may set what a library should not."""
    gc.set_threshold(200_000)  # records make many objects, and little garbage
    if sys.platform == "linux":
        # polars' allocator: reusing freed memory across threads, in huge pages, saves most page faults.
        arenas = max(1, (os.cpu_count() or 1) // 2)
        os.environ.setdefault("_RJEM_MALLOC_CONF", f"narenas:{arenas},oversize_threshold:0,thp:always")


def assignments(settings: tuple[str, ...]) -> dict[str, str]:
    for setting in settings:
        if "=" not in setting:
            raise NoevaError(f"expected NAME=VALUE, not `{setting}`")
    return dict(setting.split("=", 1) for setting in settings)


@contextmanager
def _streams_claimed(quiet: bool) -> Iterator[TextIO]:
    """Yields the real stdout. Meanwhile, whatever a user's code prints goes to stderr, and with `quiet` nowhere."""
    stdout = os.dup(1)
    stderr = os.dup(2)
    if quiet:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
    os.dup2(2, 1)
    try:
        with os.fdopen(stdout, "w", closefd=False) as real:
            yield real
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        for saved, descriptor in ((stdout, 1), (stderr, 2)):
            os.dup2(saved, descriptor)
            os.close(saved)
