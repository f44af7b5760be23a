"""The events that report on a pipeline's latest run. Each holds the whole state, so none can be missed."""

import json
from collections.abc import AsyncIterator
from dataclasses import asdict
from typing import Any

import anyio
from sse_starlette import EventSourceResponse
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from noeva_dagster.console.page_request import PageRequest
from noeva_dagster.console.runs.stages import stages_of
from noeva_dagster.console.workspace import Workspace
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.model.records import digest
from noeva_dagster.runs.run import PipelineRun
from noeva_dagster.state.summary import StepReport, Summary

_POLL_INTERVAL = 0.25  # seconds


async def events(http: Request) -> EventSourceResponse:
    request = PageRequest(http)
    pipeline = await run_in_threadpool(lambda: request.pipeline)
    reader = ProgressReader(request.workspace, pipeline)

    async def changes() -> AsyncIterator[dict[str, Any]]:
        last_id = http.headers.get("last-event-id")
        while True:
            state = json.dumps(await run_in_threadpool(reader.state))
            event_id = digest(state)
            if event_id != last_id:
                yield {"event": "progress", "id": event_id, "data": state, "retry": 1000}
            last_id = event_id
            await anyio.sleep(_POLL_INTERVAL)

    return EventSourceResponse(changes())


class ProgressReader:
    def __init__(self, workspace: Workspace, pipeline: Pipeline) -> None:
        self._workspace = workspace
        self._pipeline = pipeline
        self._run: PipelineRun | None = None

    def state(self) -> dict[str, Any]:
        """Reads from the store what `progress.js` draws."""
        name = self._pipeline.name
        is_launched = name in self._workspace.launched  # before the run is looked at, or its end could be missed
        error = self._workspace.launch_errors.get(name)
        last_run = self._workspace.last_run(name)
        if last_run is None:
            return {"run_id": None, "status": None, "error": error, "launched": is_launched, "stages": []}
        has_ended = bool(last_run["metrics"])
        if has_ended:
            summary = Summary(**last_run["metrics"])
            reports = summary.steps
            error = error or summary.error
        else:
            reports = self._reports_so_far(last_run["id"])
        stages = stages_of(self._pipeline.graph, reports, has_ended)
        return {
            "run_id": last_run["id"],
            "status": last_run["status"],
            "error": error,
            "launched": is_launched,
            "stages": [asdict(stage) for stage in stages],
        }

    def _reports_so_far(self, run_id: str) -> list[StepReport]:
        if not self._run or self._run.request.run_id != run_id:
            # The definition may have changed since the run before.
            self._pipeline = self._workspace.pipeline(self._pipeline.name) or self._pipeline
            self._run = PipelineRun.joined(self._pipeline, run_id)
        return self._run.reports() if self._run else []
