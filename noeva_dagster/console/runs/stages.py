"""A run's steps, grouped into the few stages that the console shows. Each stage has a row for each source or export."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from noeva_dagster.contracts.terms import Contract
from noeva_dagster.definition.graph import Graph
from noeva_dagster.engine.protocols import Delivery, Remembering
from noeva_dagster.engine.step import Step
from noeva_dagster.model.records import Kind
from noeva_dagster.state.summary import StepReport

STAGES = {
    "fetch": "Getting the files",
    "parse": "Reading and checking",
    "merge": "Combining",
    "rules": "Working on the records",
    "export": "Delivering",
    "tasks": "Other tasks",
}
_STATE_OF_STATUS = {"ok": "done", "error": "failed", "running": "running"}
_NEARLY_DONE = 0.99  # only a step that has ended fills its bar


@dataclass(frozen=True)
class _StepProgress:
    state: str
    share: float  # of its work that is done, from 0 to 1
    detail: str


@dataclass(frozen=True)
class RowProgress:
    name: str
    state: str
    share: float
    details: list[str]


@dataclass(frozen=True)
class StageProgress:
    name: str
    title: str
    state: str
    share: float
    rows: list[RowProgress]


def stages_of(graph: Graph, reports: Sequence[StepReport], has_ended: bool) -> list[StageProgress]:
    failed = {report.name for report in reports if report.status == "error"}
    grouped: dict[str, dict[str, list[_StepProgress]]] = {stage: defaultdict(list) for stage in STAGES}
    for report in reports:
        if report.name not in graph.steps:
            continue
        stage = stage_of(graph.steps[report.name])
        row_name = _row_name(graph, report.name, stage)
        can_start = not has_ended and failed.isdisjoint(graph.needs(report.name))
        grouped[stage][row_name].append(_step_progress(report, row_name, can_start))
    return [_stage_progress(stage, steps_by_row) for stage, steps_by_row in grouped.items() if steps_by_row]


def stage_of(step: Step) -> str:
    if not step.gives.is_records:
        return "tasks"
    if step.gives is Kind.FILES or isinstance(step, Delivery):
        return "fetch" if step.takes is Kind.NOTHING else "export"
    if step.makes_rows or isinstance(step, Contract):
        return "parse"
    return "merge" if isinstance(step, Remembering) else "rules"


def _row_name(graph: Graph, name: str, stage: str) -> str:
    """Returns the source or the export that the step works for, if there is just one, and else its own name."""
    ends = []
    if stage == "parse":
        ends = [earlier for earlier in graph.lineage(name) if not graph.inputs(earlier)]
    elif stage == "export":
        ends = [later for later in graph.downstream(name) if not graph.downstream(later)]
    return ends[0] if len(ends) == 1 else name


def _step_progress(report: StepReport, row_name: str, can_start: bool) -> _StepProgress:
    state = _STATE_OF_STATUS.get(report.status, "waiting" if can_start else "skipped")
    done, total = report.progress or (0, 1)
    share = 1 if state == "done" else min(done / max(total, 1), _NEARLY_DONE)
    detail = ""
    if state == "done" and report.records_in:
        detail = f"{report.records_in:,} in, {report.records_out:,} out"
        if report.dead_letters:
            detail += f", {report.dead_letters:,} refused"
    elif report.error:
        detail = report.error
    elif report.progress:
        detail = f"{done:,} of {total:,}"
    if detail and report.name != row_name:
        detail = f"{report.name}: {detail}"
    return _StepProgress(state, share, detail)


def _stage_progress(stage: str, steps_by_row: Mapping[str, Sequence[_StepProgress]]) -> StageProgress:
    rows = []
    for name, steps in steps_by_row.items():
        state = _combined_state({step.state for step in steps})
        details = [step.detail for step in steps if step.detail]
        rows.append(RowProgress(name, state, fmean(step.share for step in steps), details))
    state = _combined_state({row.state for row in rows})
    return StageProgress(stage, STAGES[stage], state, fmean(row.share for row in rows), rows)


def _combined_state(states: set[str]) -> str:
    if "failed" in states:
        return "failed"
    if len(states) == 1:
        return next(iter(states))
    return "running" if states & {"running", "waiting"} else "incomplete"
