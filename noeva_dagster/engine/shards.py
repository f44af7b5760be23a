"""A shard does a part of a step's slow work ahead of it. The step itself then runs as ever, and finds that done."""

import time
from collections.abc import Callable
from contextlib import suppress

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.corrections import Corrections
from noeva_dagster.engine.position import StepPosition
from noeva_dagster.engine.protocols import Sharded
from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.engine.step import Step
from noeva_dagster.state.batches import Batches
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.summary import StepReport


def run_shard(position: StepPosition, run: RunContext, completed: Callable[[], Step], number: int) -> None:
    step, started = completed(), time.perf_counter()
    assert isinstance(step, Sharded)
    context = StepContext(run, StepReport(name=step.name, action=step.action, status="running"), position, shard=number)
    with suppress(Exception):  # the step does whatever is left undone, and reports what is wrong
        given = context.all_of(Batches.chained({name: run.folder.batches(name) for name in position.lineages}))
        context.report.records_in = given.height
        own = Corrections(context).before(given).gather_every(step.shard_count, number)
        step.work_ahead(own, context)
        context.report.progress = own.height, own.height
    context.report.elapsed_ms = round((time.perf_counter() - started) * 1000)
    run.folder.save_report(context.report, number)


def with_shards(report: StepReport, folder: RunFolder) -> StepReport:
    """With their progress, time and warnings."""
    if not (shards := [each for name in folder.shards(report.name) if (each := folder.report(name))]):
        return report
    progress = sum(each.progress[0] for each in shards if each.progress), max(each.records_in for each in shards)
    return report.model_copy(
        update={
            "progress": None if report.status == "ok" else progress,
            "elapsed_ms": report.elapsed_ms + max(each.elapsed_ms for each in shards),
            "warnings": [warning for each in (*shards, report) for warning in each.warnings or ()] or None,
        }
    )
