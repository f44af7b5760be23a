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
        records = context.all_of(Batches.chained({name: run.folder.batches(name) for name in position.lineages}))
        context.report.records_in = records.height
        share = Corrections(context).before(records).gather_every(step.shard_count, number)
        step.work_ahead(share, context)
        context.report.progress = share.height, share.height
    context.report.elapsed_ms = round((time.perf_counter() - started) * 1000)
    run.folder.save_report(context.report, number)


def with_shards(report: StepReport, folder: RunFolder) -> StepReport:
    """Adds the progress, the time and the warnings of the step's shards to its report."""
    shards = list(filter(None, map(folder.report, folder.shards(report.name))))
    if not shards:
        return report
    done = sum(shard.progress[0] for shard in shards if shard.progress)
    total = max(shard.records_in for shard in shards)
    warnings: list[str] = []
    for part in (*shards, report):
        warnings += part.warnings or ()
    combined = {
        "progress": None if report.status == "ok" else (done, total),
        "elapsed_ms": report.elapsed_ms + max(shard.elapsed_ms for shard in shards),
        "warnings": warnings or None,
    }
    return report.model_copy(update=combined)
