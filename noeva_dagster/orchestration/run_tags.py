"""What a run is asked to do, as the tags and the config of a Dagster run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dagster as dg

from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.orchestration import names
from noeva_dagster.runs.request import RunRequest


def tags_of(request: RunRequest) -> dict[str, str]:
    tags = {
        names.CALLER_TAG: request.caller,
        names.RESUME_TAG: request.resumes,
        names.REPLAY_TAG: names.DEFAULT_RUN if request.replays == "" else request.replays,
        names.STRICT_TAG: request.strict,
        names.SHRINK_TAG: request.allow_shrink,
        names.FORCE_TAG: request.force,
        names.NO_CACHE_TAG: request.no_cache,
    }
    return {tag: as_text(value) for tag, value in tags.items() if value}


def request_of(pipeline: Pipeline, run: dg.DagsterRun, step_keys: Sequence[str]) -> RunRequest:
    ops = {key.partition(".")[0] for key in step_keys}
    config: Any = run.run_config
    resources_config = config.get("resources") or {}
    params_resource = resources_config.get(names.params_key(pipeline)) or {}
    caller = run.tags.get(names.CALLER_TAG)
    replayed = run.tags.get(names.REPLAY_TAG)
    switched_on = {tag for tag, value in run.tags.items() if value.lower() != "false"}
    return RunRequest(
        run_id=run.run_id,
        steps=[step.name for step in pipeline.steps if names.op_name(pipeline, step.name) in ops],
        params=params_resource.get("config") or {},
        caller=Path(caller) if caller else None,
        strict=names.STRICT_TAG in switched_on,
        allow_shrink=names.SHRINK_TAG in switched_on,
        no_cache=names.NO_CACHE_TAG in switched_on,
        force=names.FORCE_TAG in switched_on,
        resumes=run.parent_run_id or run.tags.get(names.RESUME_TAG),
        replays=None if replayed is None else replayed.removeprefix(names.DEFAULT_RUN),
    )
