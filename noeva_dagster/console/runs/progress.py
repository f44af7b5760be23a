"""A pipeline's latest run as stages. Each event is the whole state, read from the store, so none can be missed."""

import json
from collections.abc import AsyncIterator, Sequence
from statistics import fmean
from typing import Any

import anyio
from sse_starlette import EventSourceResponse
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from noeva_dagster.console.page_request import PageRequest
from noeva_dagster.console.workspace import Workspace
from noeva_dagster.contracts.terms import Contract
from noeva_dagster.definition.graph import Graph
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.protocols import Delivery, Remembering
from noeva_dagster.engine.step import Step
from noeva_dagster.model.records import Kind, digest
from noeva_dagster.runs.run import PipelineRun
from noeva_dagster.state.summary import StepReport, Summary

_LOOK_EVERY = 0.25  # seconds
STAGES = {
    "fetch": "Getting the files",
    "parse": "Reading and checking",
    "merge": "Combining",
    "rules": "Working on the records",
    "export": "Delivering",
    "tasks": "Other tasks",
}


async def events(http: Request) -> EventSourceResponse:
    request = PageRequest(http)
    reader = ProgressReader(request.workspace, await run_in_threadpool(lambda: request.pipeline))

    async def changes() -> AsyncIterator[dict[str, Any]]:
        seen = http.headers.get("last-event-id")
        while True:
            state = json.dumps(await run_in_threadpool(reader.state))
            if seen != (seen := digest(state)):
                yield {"event": "progress", "id": seen, "data": state, "retry": 1000}
            await anyio.sleep(_LOOK_EVERY)

    return EventSourceResponse(changes())


class ProgressReader:
    def __init__(self, workspace: Workspace, pipeline: Pipeline) -> None:
        self._workspace, self._pipeline = workspace, pipeline
        self._run: PipelineRun | None = None

    def state(self) -> dict[str, Any]:
        workspace, name = self._workspace, self._pipeline.name
        is_launched = name in workspace.launched  # before the run is looked at, or its end could be missed
        state = {"run_id": None, "status": None, "error": workspace.not_begun.get(name), "launched": is_launched}
        for last in workspace.home.operations.executions(1, pipeline=name):
            summary = Summary(**last["metrics"]) if last["metrics"] else None
            steps = summary.steps if summary else self._so_far(last["id"])
            error = state["error"] or (summary and summary.error)
            stages = stages_of(self._pipeline.graph, steps, has_ended=summary is not None)
            return state | {"run_id": last["id"], "status": last["status"], "error": error, "stages": stages}
        return state | {"stages": []}

    def _so_far(self, run_id: str) -> list[StepReport]:
        if not self._run or self._run.request.run_id != run_id:
            self._pipeline = self._workspace.pipeline(self._pipeline.name) or self._pipeline
            self._run = PipelineRun.joined(self._pipeline, run_id)
        return self._run.reports() if self._run else []


def stages_of(graph: Graph, steps: Sequence[StepReport], has_ended: bool) -> list[dict[str, Any]]:
    failed = {step.name for step in steps if step.status == "error"}
    grouped: dict[str, dict[str, list[dict[str, Any]]]] = {stage: {} for stage in STAGES}
    for step in (step for step in steps if step.name in graph.steps):
        stage = stage_of(graph.steps[step.name])
        state = {"ok": "done", "error": "failed", "running": "running"}.get(step.status) or (
            "skipped" if has_ended or failed & graph.needs(step.name) else "waiting"
        )
        done, total = step.progress or (0, 1)
        share, row = 1 if state == "done" else min(done / max(total, 1), 0.99), _row_name(graph, step.name, stage)
        detail = step.error or (f"{done:,} of {total:,}" if step.progress else "")
        if state == "done" and step.records_in:
            refused = f", {step.dead_letters:,} refused" if step.dead_letters else ""
            detail = f"{step.records_in:,} in, {step.records_out:,} out{refused}"
        detail = f"{step.name}: {detail}" if detail and step.name != row else detail
        grouped[stage].setdefault(row, []).append({"state": state, "share": share, "detail": detail})
    stages = []
    for stage, parts_by_row in grouped.items():
        if rows := [
            {"name": name, **_together(parts), "details": [part["detail"] for part in parts if part["detail"]]}
            for name, parts in parts_by_row.items()
        ]:
            stages.append({"name": stage, "title": STAGES[stage], **_together(rows), "rows": rows})
    return stages


def stage_of(step: Step) -> str:
    if not step.gives.is_records:
        return "tasks"
    if step.gives is Kind.FILES or isinstance(step, Delivery):
        return "fetch" if step.takes is Kind.NOTHING else "export"
    if step.makes_rows or isinstance(step, Contract):
        return "parse"
    return "merge" if isinstance(step, Remembering) else "rules"


def _row_name(graph: Graph, name: str, stage: str) -> str:
    """The source that the step works for, or the export, if that is one alone."""
    if stage == "parse":
        ends = [earlier for earlier in graph.lineage(name) if not graph.inputs(earlier)]
    else:
        ends = [later for later in graph.downstream(name) if stage == "export" and not graph.downstream(later)]
    return ends[0] if len(ends) == 1 else name


def _together(parts: Sequence[dict[str, Any]]) -> dict[str, Any]:
    states = {part["state"] for part in parts}
    if len(states) == 1 or "failed" in states:
        state = "failed" if "failed" in states else states.pop()
    else:
        state = "running" if states & {"running", "waiting"} else "incomplete"
    return {"state": state, "share": fmean(part["share"] for part in parts)}
