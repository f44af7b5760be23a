"""Each step as a Dagster asset, with a check that warns when it refused records or failed tolerably."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import dagster as dg

from noeva_dagster.definition.graph import dagster_name
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.definition.plan import code_version
from noeva_dagster.engine.protocols import shard_count
from noeva_dagster.engine.step import Step
from noeva_dagster.engine.wrapper import Result
from noeva_dagster.model.errors import NoevaError
from noeva_dagster.orchestration import names
from noeva_dagster.orchestration.connections import connections_open
from noeva_dagster.orchestration.dead_letter_asset import report_dead_letters
from noeva_dagster.orchestration.foreign_executor import UnderForeignExecutor
from noeva_dagster.orchestration.inputs import StepSource
from noeva_dagster.orchestration.metadata import refusal_metadata, step_metadata
from noeva_dagster.runs.run import PipelineRun, Services
from noeva_dagster.runs.steps import NotStarted, begin_shards, run_shard, run_step
from noeva_dagster.state.summary import StepReport

_RESULT = "result"


def step_asset(pipeline: Pipeline, step: Step, keys: Mapping[str, str]) -> dg.AssetsDefinition:
    """`keys` has the resource key of each service."""
    key, name = names.asset_key(pipeline, step.name), names.op_name(pipeline, step.name)
    checks = [_check_spec(key)] if pipeline.graph.may_warn(step.name) else []
    follows = names.keys_before(pipeline, step)
    resources = {names.params_key(pipeline), *keys.values()}
    tags = {
        names.PIPELINE_TAG: pipeline.name,
        "dagster/priority": -pipeline.graph.position(step.name),
        "dagster-celery/priority": 5,  # its default; without the tag it warns of the one above
    }

    def compute(context: dg.OpExecutionContext) -> Iterator[Any]:
        yield from _events(context, pipeline, step.name, _services(context, keys), bool(checks))

    # Only in a graph may a check go without a result, as that of a disabled step must.
    is_sharded = shard_count(step) != 1
    if is_sharded or step.enabled is not True or _must_outlast_upstream(pipeline, step.name):
        outs = {_RESULT: dg.Out(is_required=False, io_manager_key=names.STORE)}
        outs |= {check.get_python_identifier(): dg.Out(dg.Nothing, is_required=False) for check in checks}
        ins = {"after": dg.In(dg.Nothing)}
        op = dg.op(name=f"{name}__step", ins=ins, out=outs, required_resource_keys=resources, tags=tags)(compute)
        ahead = (
            _sharded(pipeline, step.name, keys, {"required_resource_keys": resources, "tags": tags})
            if is_sharded
            else None
        )
        asset = _fanned_in(op, name, key, follows, checks, ahead)
    else:
        out = dg.AssetOut(key=key, is_required=False, io_manager_key=names.STORE)
        asset = dg.multi_asset(
            name=name,
            outs={_RESULT: out},
            deps=follows,
            check_specs=checks,
            required_resource_keys=resources,
            op_tags=tags,
        )(compute)
    return asset.map_asset_specs(lambda spec: _described(spec, pipeline, step))


def _must_outlast_upstream(pipeline: Pipeline, name: str) -> bool:
    """Whether this step follows one that may give nothing, and does not need its records."""
    graph = pipeline.graph
    unneeded = set(graph.follows(name)) - graph.needs(name)
    steps = (graph.steps[other] for earlier in unneeded for other in (earlier, *graph.needs(earlier)))
    return any(step.enabled is not True or step.continue_on_error is not False for step in steps)


@dg.op(name=names.START_OP, out=dg.Out(dg.Nothing))
def noeva_start() -> None:
    """Lets a step run even if the step before it gave nothing."""


def _sharded(pipeline: Pipeline, step: str, keys: Mapping[str, str], options: dict[str, Any]) -> Callable[[Any], Any]:
    """From what the step follows to the ends of its shards."""
    name, after = names.op_name(pipeline, step), {"after": dg.In(dg.Nothing)}

    @dg.op(name=f"{name}__split", ins=after, out=dg.DynamicOut(dg.Nothing), **options)
    def split(context: dg.OpExecutionContext) -> Iterator[dg.DynamicOutput[None]]:
        if not isinstance(run := _run_of(context, pipeline), PipelineRun):
            return
        with suppress(NoevaError):  # the step itself then says why
            for number in range(begin_shards(run, step, _services(context, keys))):
                yield dg.DynamicOutput(None, str(number))

    @dg.op(name=f"{name}__shard", ins=after, out=dg.Out(dg.Nothing), **options)
    def shard(context: dg.OpExecutionContext) -> None:
        run = _run_of(context, pipeline)
        assert isinstance(run, PipelineRun)
        with connections_open(context.instance, False), suppress(NotStarted):
            run_shard(run, step, int(context.get_mapping_key() or 0), _services(context, keys))

    return lambda earlier: split(after=earlier).map(lambda each: shard(after=each)).collect()


def _run_of(context: dg.OpExecutionContext, pipeline: Pipeline) -> PipelineRun | UnderForeignExecutor:
    run: PipelineRun | UnderForeignExecutor = getattr(context.resources, names.params_key(pipeline))
    return run


def _services(context: dg.OpExecutionContext, keys: Mapping[str, str]) -> Services:
    return Services(**{name: getattr(context.resources, key) for name, key in keys.items()}, log=context.log.info)


def _fanned_in(
    op: dg.OpDefinition,
    name: str,
    key: dg.AssetKey,
    follows: list[dg.AssetKey],
    checks: list[dg.AssetCheckSpec],
    ahead: Callable[[Any], Any] | None,
) -> dg.AssetsDefinition:
    """Dagster skips a step whose upstream gave nothing, unless that comes in a fan-in with something else."""
    inputs = {f"after_{n}": earlier for n, earlier in enumerate(follows)}

    @dg.graph(name=name, ins=dict.fromkeys(inputs, dg.GraphIn()), out=dict.fromkeys(op.outs, dg.GraphOut()))
    def graph(**earlier: Any) -> Any:
        after = [noeva_start(), *earlier.values()]
        outputs = op(after=ahead(after) if ahead else after)
        return dict(zip(op.outs, outputs, strict=True)) if checks else outputs

    return dg.AssetsDefinition.from_graph(
        graph, keys_by_input_name=inputs, keys_by_output_name={_RESULT: key}, check_specs=checks
    )


def _check_spec(key: dg.AssetKey) -> dg.AssetCheckSpec:
    return dg.AssetCheckSpec(
        names.CHECK, asset=key, description="The step ended well, with no dead letter and no tolerated exit code."
    )


def _described(spec: dg.AssetSpec, pipeline: Pipeline, step: Step) -> dg.AssetSpec:
    records = StepSource(pipeline.name, str(pipeline.folder), step.name, step.gives.is_records)
    metadata: dict[str, Any] = {
        "action": step.action,
        **records.as_metadata(),
        **{key: text for key, text in pipeline.shown_prose.items() if key != "description"},
    }
    if (document := pipeline.document) and not pipeline.is_sealed:
        line = document.line_of(("steps", pipeline.graph.position(step.name)))
        with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
            source = dg.LocalFileCodeReference(file_path=str(pipeline.folder / document.path.name), line_number=line)
            metadata["dagster/code_references"] = dg.CodeReferencesMetadataValue(code_references=[source])
    return spec.replace_attributes(
        description=pipeline.purpose(step),
        group_name=dagster_name(pipeline.name),
        code_version=code_version(pipeline, step),
        kinds={step.action, *([step_format] if (step_format := getattr(step, "format", None)) else [])},
    ).merge_attributes(metadata=metadata)


def _events(
    context: dg.OpExecutionContext, pipeline: Pipeline, name: str, services: Services, checked: bool
) -> Iterator[Any]:
    found = _run_of(context, pipeline)
    try:
        with connections_open(context.instance, False):
            run, result = (
                (found, run_step(found, name, services))
                if isinstance(found, PipelineRun)
                else found.result_of(name, services)
            )
    except NotStarted as error:
        # Returning quietly would let a re-execution from the failure go green without this step.
        raise dg.Failure(str(error), allow_retries=False) from None
    if result is None:
        context.log.info(f"{name} is left out: it is disabled, or needs records that this run lacks")
        return
    report = result.report
    for warning in report.warnings or ():
        context.log.warning(warning)
    if report.dead_letters and run.pipeline.dead_letters:
        yield report_dead_letters(run, run.pipeline.dead_letters, context.instance)
    if report.status == "ok":
        yield _output(run, name, result)
    elif not run.steps[name].continue_on_error:
        raise dg.Failure(report.error, refusal_metadata([report]), allow_retries=False) from result.cause
    if checked:
        yield _check_result(names.asset_key(run.pipeline, name), report)


def _output(run: PipelineRun, name: str, result: Result) -> dg.Output[None]:
    metadata = step_metadata(result, run.pipeline.is_sealed)
    if not run.steps[name].gives.is_records:
        return dg.Output(None, _RESULT, metadata=metadata)
    run_id = run.folder.run_id
    # Dagster would derive the version from the code alone, and call an asset made from last month's records fresh.
    version = dg.DataVersion(run_id)
    metadata[names.RUN_METADATA] = run_id
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        return dg.Output(None, _RESULT, metadata=metadata, data_version=version)


def _check_result(key: dg.AssetKey, report: StepReport) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(
        asset_key=key,
        check_name=names.CHECK,
        passed=report.is_clean,
        severity=dg.AssetCheckSeverity.WARN,
        metadata={
            **report.model_dump(include={"error", "tolerated"}, exclude_none=True),
            "dead_letters": report.dead_letters,
            **refusal_metadata([report]),
        },
    )
