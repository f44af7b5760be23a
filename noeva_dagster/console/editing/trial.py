"""The program that makes a forecast: a dry run of a draft's changed step and of all after it.

Its argument is a JSON file that holds a `Trial`. It writes its notes over that file.
"""

import json
import sys
import uuid
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NoReturn

from noeva_dagster.console.wording import override_flag, without_override
from noeva_dagster.definition.graph import Graph
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.programs import ProgramStep
from noeva_dagster.engine.protocols import Delivery
from noeva_dagster.model.errors import NoevaError, counted
from noeva_dagster.model.records import Kind, step_of
from noeva_dagster.model.yaml_file import Document
from noeva_dagster.runs.dry_run import dry_run
from noeva_dagster.runs.earlier_run import EarlierRun
from noeva_dagster.runs.request import RunRequest
from noeva_dagster.runs.run import PipelineRun, Services
from noeva_dagster.security.sealed_files import with_unsaved
from noeva_dagster.state.run_folder import RunFolder


@dataclass(frozen=True)
class Trial:
    file: str  # the path of the definition
    texts: dict[str, str]  # the draft's files, by path
    step: str  # the one that was changed
    run_id: str  # of the run whose records are used


@dataclass(frozen=True)
class ForecastNote:
    tone: str  # good, bad, or empty for what deserves a look
    text: str


def _try(trial: Trial) -> list[ForecastNote]:
    with with_unsaved({Path(path): text for path, text in trial.texts.items()}):
        pipeline = Pipeline.from_document(Document.parse(trial.texts[trial.file], Path(trial.file)))
        graph = pipeline.graph
        earlier = EarlierRun.named(pipeline, trial.run_id)
        affected = [name for name in graph.steps if _is_or_uses(graph, name, [trial.step])]
        programs = [name for name in affected if isinstance(graph.steps[name], ProgramStep)]
        options: dict[str, Any] = {
            "params": earlier.params_for(pipeline),
            "caller": earlier.request.caller,
            "steps": [name for name in affected if not _is_or_uses(graph, name, programs)],
        }
        request = RunRequest(run_id=str(uuid.uuid4()), resumes=trial.run_id, is_draft=True, force=True, **options)
        with dry_run(pipeline, request, Services(), _refuse_to_wait, lambda _: None) as run:
            notes = list(_notes(run, earlier.folder))
    for name in programs:
        notes.append(ForecastNote("", f"`{name}` runs a program, so it and what follows were not tried."))
    return sorted(notes, key=lambda note: note.tone != "bad")


def _is_or_uses(graph: Graph, name: str, others: Collection[str]) -> bool:
    return not {name, *graph.uses(name)}.isdisjoint(others)


def _refuse_to_wait() -> NoReturn:
    raise NoevaError("the pipeline is running")


def _notes(run: PipelineRun, earlier: RunFolder) -> Iterator[ForecastNote]:
    if run.error:
        yield ForecastNote("bad", f"The next run would fail: {run.error}")
    for report in run.reports():
        if report.error:
            verb = "be stopped by a safety check" if override_flag(report.error) else "fail"
            yield ForecastNote("bad", f"The next run would {verb}: {without_override(report.error)}")
        earlier_report = earlier.report(report.name)
        more_refused = report.dead_letters - (earlier_report.dead_letters if earlier_report else 0)
        if report.reasons and more_refused > 0:
            cause = report.reasons[0].cause
            yield ForecastNote("bad", f"{counted(more_refused, 'more record')} would be refused: {cause}")
        if isinstance(run.pipeline.graph.steps[report.name], Delivery):
            yield from _delivery_notes(run, earlier, report.name)


def _delivery_notes(run: PipelineRun, earlier: RunFolder, delivery: str) -> Iterator[ForecastNote]:
    graph = run.pipeline.graph
    stream = graph.inputs(delivery)[0]
    # A delivery of files counts files, so the rows are counted at the step that made those.
    counting_step = step_of(stream) if graph.kind(stream) is Kind.FILES else delivery
    report = run.folder.report(counting_step)
    if report is None or report.status != "ok":
        return
    earlier_report = earlier.report(counting_step)
    count = report.records_out
    earlier_count = earlier_report.records_out if earlier_report else 0
    comparison = "as before" if count == earlier_count else f"where it got {earlier_count:,}"
    yield ForecastNote(_tone(count, earlier_count), f"`{delivery}` would get {counted(count, 'record')}, {comparison}.")


def _tone(count: int, earlier_count: int) -> str:
    if count >= earlier_count:
        return "good"
    is_halved = 2 * count <= earlier_count
    return "bad" if is_halved else ""


def _main(exchange: Path) -> None:
    try:
        notes = _try(Trial(**json.loads(exchange.read_text())))
    except NoevaError as error:
        sys.exit(str(error))
    exchange.write_text(json.dumps([asdict(note) for note in notes]))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
