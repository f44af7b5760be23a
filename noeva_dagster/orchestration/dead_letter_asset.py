"""The dead-letter asset: external, with a partition for each run that had dead letters.

Dagster cannot be asked to materialize it, or "Materialize all" would demand a partition. The steps report into it.
"""

import dagster as dg

from noeva_dagster.definition.graph import dagster_name
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.balance import PREVIEW_ROWS
from noeva_dagster.orchestration import names
from noeva_dagster.orchestration.inputs import StepSource
from noeva_dagster.orchestration.metadata import refusal_metadata, table
from noeva_dagster.runs.run import PipelineRun
from noeva_dagster.state.dead_letters import DeadLetters


def dead_letter_spec(pipeline: Pipeline, name: str) -> dg.AssetSpec:
    refusing = [
        step.name
        for step in pipeline.steps
        if pipeline.graph.may_refuse(step.name) and pipeline.on_error(step) not in ("fail", "catch")
    ]
    return dg.AssetSpec(
        names.asset_key(pipeline, name),
        deps=[names.asset_key(pipeline, step) for step in refusing],
        description="The refused records, each with its reason. A partition for each run that had any.",
        group_name=dagster_name(pipeline.name),
        partitions_def=dg.DynamicPartitionsDefinition(name=names.op_name(pipeline, name)),
        metadata=StepSource(pipeline.name, str(pipeline.folder)).as_metadata(),
    ).with_io_manager_key(names.STORE)


def report_dead_letters(run: PipelineRun, name: str, instance: dg.DagsterInstance) -> dg.AssetMaterialization:
    """The page shows a partition's last event alone, so each event holds all of the run's dead letters so far."""
    partition = f"{run.started_at:%Y-%m-%dT%H:%M:%SZ}_{run.request.run_id[:8]}"
    instance.add_dynamic_partitions(names.op_name(run.pipeline, name), [partition])
    reports = [report for report in run.reports() if report.dead_letters]
    letters = DeadLetters(run.home, run.pipeline.name).of_run(run.request.run_id)
    preview = letters.select("file", "line", "message", "record", "id").head(PREVIEW_ROWS).collect()
    metadata = {
        "dagster/partition_row_count": sum(report.dead_letters for report in reports),
        **refusal_metadata(reports),
    }
    if not run.pipeline.is_sealed:
        metadata["preview"] = table(preview)
    return dg.AssetMaterialization(names.asset_key(run.pipeline, name), partition=partition, metadata=metadata)
