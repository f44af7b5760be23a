"""What a draft would deliver: a dry run of the changed step and all after it, on an earlier run's records.

It has a process of its own, since it runs the pipeline's Python and may need much memory.
"""

import json
import os
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from noeva_dagster.console.editing.draft import Draft
from noeva_dagster.console.wording import override_in
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.programs import ProgramStep
from noeva_dagster.engine.protocols import Delivery
from noeva_dagster.launcher.launch import Launcher
from noeva_dagster.launcher.program import Program
from noeva_dagster.model.errors import NoevaError, counted
from noeva_dagster.model.records import Kind, step_of
from noeva_dagster.model.yaml_file import Document
from noeva_dagster.runs.dry_run import dry_run
from noeva_dagster.runs.earlier_run import EarlierRun
from noeva_dagster.runs.request import RunRequest
from noeva_dagster.runs.run import PipelineRun, Services
from noeva_dagster.security.sealed_files import with_unsaved
from noeva_dagster.state.run_folder import RunFolder

_TIMEOUT_MS = 120_000


class Finding(NamedTuple):
    tone: str  # good, bad, or empty for what deserves a look
    text: str


def latest_with_input(pipeline: Pipeline, step: str) -> RunFolder | None:
    """The run on which to try a change to the step. With `only_new`, many have had nothing to work on."""
    streams, latest = pipeline.graph.inputs(step), None
    for folder in pipeline.home.run_folders(pipeline.name):
        if all(map(folder.has_records, streams)):
            if (report := folder.report(step)) is None or report.records_in:
                return folder
            latest = latest or folder
    return latest


def forecast(draft: Draft, step: str, run_id: str) -> list[Finding]:
    asked = {"file": str(draft.file), "texts": {str(path): text for path, text in draft.texts.items()}}
    with (launcher := Launcher()).folder() as folder:
        (exchange := folder / "forecast.json").write_text(json.dumps(asked | {"step": step, "run_id": run_id}))
        ended = launcher.launch(Program([sys.executable, "-m", __name__, str(exchange)], dict(os.environ), _TIMEOUT_MS))
        if not ended.ok:
            return [Finding("", f"The change could not be tried: {ended.stderr_tail or ended.failure(_TIMEOUT_MS)[1]}")]
        return [Finding(*each) for each in json.loads(exchange.read_text())]


def _tried(file: str, texts: dict[str, str], step: str, run_id: str) -> list[Finding]:
    with with_unsaved({Path(path): text for path, text in texts.items()}):
        pipeline = Pipeline.from_document(Document.parse(texts[file], Path(file)))
        graph, earlier = pipeline.graph, EarlierRun.named(pipeline, run_id)
        branch = [name for name in graph.steps if step in {name, *graph.uses(name)}]
        programs = {name for name in branch if isinstance(graph.steps[name], ProgramStep)}
        request: dict[str, Any] = {"params": earlier.params_for(pipeline), "caller": earlier.request.caller}
        request["steps"] = [name for name in branch if programs.isdisjoint({name, *graph.uses(name)})]
        asked = RunRequest(run_id=str(uuid.uuid4()), resumes=run_id, is_draft=True, force=True, **request)
        with dry_run(pipeline, asked, Services(), _refuse_to_wait, lambda _: None) as run:
            untried = [
                Finding("", f"`{name}` runs a program, so it and what follows were not tried.") for name in programs
            ]
            return sorted([*_findings(run, earlier.folder), *untried], key=lambda each: each.tone != "bad")


def _refuse_to_wait() -> NoReturn:
    raise NoevaError("the pipeline is running")


def _findings(run: PipelineRun, earlier: RunFolder) -> Iterator[Finding]:
    graph = run.pipeline.graph
    if run.error:
        yield Finding("bad", f"The next run would fail: {run.error}")
    for report in run.reports():
        if report.error:
            verb = "be stopped by a safety check" if override_in(report.error)[1] else "fail"
            yield Finding("bad", f"The next run would {verb}: {override_in(report.error)[0]}")
        before = earlier.report(report.name)
        if report.reasons and (more := report.dead_letters - (before.dead_letters if before else 0)) > 0:
            yield Finding("bad", f"{counted(more, 'more record')} would be refused: {report.reasons[0].cause}")
        if isinstance(graph.steps[report.name], Delivery):
            gives_files = graph.kind(stream := graph.inputs(report.name)[0]) is Kind.FILES
            yield from _counts(run, earlier, step_of(stream) if gives_files else report.name, report.name)


def _counts(run: PipelineRun, earlier: RunFolder, step: str, delivery: str) -> Iterator[Finding]:
    """`step` is the last that has the delivery's records as rows."""
    if (report := run.folder.report(step)) and report.status == "ok":
        now, was = report.records_out, before.records_out if (before := earlier.report(step)) else 0
        change = "as before" if now == was else f"where it got {was:,}"
        tone = "good" if now >= was else "bad" if 2 * now <= was else ""
        yield Finding(tone, f"`{delivery}` would get {counted(now, 'record')}, {change}.")


if __name__ == "__main__":
    try:
        Path(sys.argv[1]).write_text(json.dumps(_tried(**json.loads(Path(sys.argv[1]).read_text()))))
    except NoevaError as error:
        sys.exit(str(error))
