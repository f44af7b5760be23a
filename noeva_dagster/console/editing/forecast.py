"""What a draft would deliver, found by a trial on an earlier run's records."""

import json
import os
import sys
from dataclasses import asdict

from noeva_dagster.console.editing import trial
from noeva_dagster.console.editing.draft import Draft
from noeva_dagster.console.editing.trial import ForecastNote, Trial
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.launcher.launch import Launcher
from noeva_dagster.launcher.program import Program
from noeva_dagster.state.run_folder import RunFolder

_TIMEOUT_MS = 120_000


def latest_with_input(pipeline: Pipeline, step: str) -> RunFolder | None:
    """Returns the run on which to try a change to the step.

    With `only_new`, many runs have had nothing to work on. One of those is returned only if there is no other.
    """
    streams = pipeline.graph.inputs(step)
    latest_empty = None
    for folder in pipeline.home.run_folders(pipeline.name):
        if not all(map(folder.has_records, streams)):
            continue
        report = folder.report(step)
        if report is None or report.records_in:
            return folder
        if latest_empty is None:
            latest_empty = folder
    return latest_empty


def forecast(draft: Draft, step: str, run_id: str) -> list[ForecastNote]:
    """Tries the draft in a process of its own, since that runs the pipeline's Python and may need much memory."""
    texts = {str(path): text for path, text in draft.texts.items()}
    launcher = Launcher()
    with launcher.folder() as folder:
        exchange = folder / "forecast.json"
        exchange.write_text(json.dumps(asdict(Trial(str(draft.file), texts, step, run_id))))
        argv = [sys.executable, "-m", trial.__name__, str(exchange)]
        ended = launcher.launch(Program(argv, dict(os.environ), _TIMEOUT_MS))
        if not ended.ok:
            why = ended.stderr_tail or ended.failure(_TIMEOUT_MS)[1]
            return [ForecastNote("", f"The change could not be tried: {why}")]
        return [ForecastNote(**note) for note in json.loads(exchange.read_text())]
