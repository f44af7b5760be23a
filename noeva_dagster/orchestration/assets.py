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


def step_asset(pipeline: Pipeline, step: Step, resource_keys: Mapping[str, str]) -> dg.AssetsDefinition:
    """Returns the step's asset. `resource_keys` has the resource key of each service."""
    builder = _AssetBuilder(pipeline, step, resource_keys)
    # Only in a graph may a check go without a result, as that of a disabled step must.
    may_be_disabled = step.enabled is not True
    if builder.is_sharded or may_be_disabled or _must_outlast_upstream(pipeline, step.name):
        asset = builder.graph_asset()
    else:
        asset = builder.plain_asset()
    return asset.map_asset_specs(lambda spec: _described(spec, pipeline, step))


class _AssetBuilder:
    def __init__(self, pipeline: Pipeline, step: Step, resource_keys: Mapping[str, str]) -> None:
        self._pipeline = pipeline
        self._step_name = step.name
        self._resource_keys = resource_keys
        self.is_sharded = shard_count(step) != 1
        self._key = names.asset_key(pipeline, step.name)
        self._op_name = names.op_name(pipeline, step.name)
        self._upstream = names.keys_before(pipeline, step)
        self._checks = [_check_spec(self._key)] if pipeline.graph.may_warn(step.name) else []
        self._required_resources = {names.params_key(pipeline), *resource_keys.values()}
        self._tags = {
            names.PIPELINE_TAG: pipeline.name,
            "dagster/priority": -pipeline.graph.position(step.name),
            "dagster-celery/priority": 5,  # its default; without the tag it warns of the one above
        }

    def plain_asset(self) -> dg.AssetsDefinition:
        as_asset = dg.multi_asset(
            name=self._op_name,
            outs={_RESULT: dg.AssetOut(key=self._key, is_required=False, io_manager_key=names.STORE)},
            deps=self._upstream,
            check_specs=self._checks,
            required_resource_keys=self._required_resources,
            op_tags=self._tags,
        )
        return as_asset(self._compute_function())

    def graph_asset(self) -> dg.AssetsDefinition:
        """Dagster skips a step whose upstream gave nothing, unless that comes in a fan-in with something else."""
        outs = {_RESULT: dg.Out(is_required=False, io_manager_key=names.STORE)}
        for check in self._checks:
            outs[check.get_python_identifier()] = dg.Out(dg.Nothing, is_required=False)
        step_op = self._op("step", outs, self._compute_function())
        inputs = {f"after_{number}": key for number, key in enumerate(self._upstream)}

        @dg.graph(name=self._op_name, ins=dict.fromkeys(inputs, dg.GraphIn()), out=dict.fromkeys(outs, dg.GraphOut()))
        def graph(**upstream: Any) -> Any:
            after = [noeva_start(), *upstream.values()]
            if self.is_sharded:
                after = self._shards(after)
            outputs = step_op(after=after)
            return dict(zip(outs, outputs, strict=True)) if self._checks else outputs

        return dg.AssetsDefinition.from_graph(
            graph, keys_by_input_name=inputs, keys_by_output_name={_RESULT: self._key}, check_specs=self._checks
        )

    def _compute_function(self) -> Callable[[dg.OpExecutionContext], Iterator[Any]]:
        def compute(context: dg.OpExecutionContext) -> Iterator[Any]:
            yield from _events(context, self._pipeline, self._step_name, self._services(context), bool(self._checks))

        return compute

    def _shards(self, after: list[Any]) -> Any:
        """Adds the ops that split the step's work and do each shard, and returns what the step then waits for."""

        def split(context: dg.OpExecutionContext) -> Iterator[dg.DynamicOutput[None]]:
            run = _run_of(context, self._pipeline)
            if not isinstance(run, PipelineRun):
                return
            with suppress(NoevaError):  # the step itself then says why
                for number in range(begin_shards(run, self._step_name, self._services(context))):
                    yield dg.DynamicOutput(None, str(number))

        def shard(context: dg.OpExecutionContext) -> None:
            run = _run_of(context, self._pipeline)
            assert isinstance(run, PipelineRun)
            number = int(context.get_mapping_key() or 0)
            with connections_open(context.instance, False), suppress(NotStarted):
                run_shard(run, self._step_name, number, self._services(context))

        split_op = self._op("split", dg.DynamicOut(dg.Nothing), split)
        shard_op = self._op("shard", dg.Out(dg.Nothing), shard)
        return split_op(after=after).map(lambda part: shard_op(after=part)).collect()

    def _op(self, role: str, out: Any, function: Callable[..., Any]) -> dg.OpDefinition:
        as_op = dg.op(
            name=f"{self._op_name}__{role}",
            ins={"after": dg.In(dg.Nothing)},
            out=out,
            required_resource_keys=self._required_resources,
            tags=self._tags,
        )
        return as_op(function)

    def _services(self, context: dg.OpExecutionContext) -> Services:
        services = {name: getattr(context.resources, key) for name, key in self._resource_keys.items()}
        return Services(**services, log=context.log.info)


def _must_outlast_upstream(pipeline: Pipeline, name: str) -> bool:
    """Tells whether this step follows one that may give nothing, and does not need its records."""
    graph = pipeline.graph
    for unneeded in set(graph.follows(name)) - graph.needs(name):
        for upstream in (unneeded, *graph.needs(unneeded)):
            step = graph.steps[upstream]
            if step.enabled is not True or step.continue_on_error is not False:
                return True
    return False


@dg.op(name=names.START_OP, out=dg.Out(dg.Nothing))
def noeva_start() -> None:
    """Lets a step run even if the step before it gave nothing."""


def _run_of(context: dg.OpExecutionContext, pipeline: Pipeline) -> PipelineRun | UnderForeignExecutor:
    run: PipelineRun | UnderForeignExecutor = getattr(context.resources, names.params_key(pipeline))
    return run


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
    document = pipeline.document
    if document and not pipeline.is_sealed:
        line = document.line_of(("steps", pipeline.graph.position(step.name)))
        with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
            source = dg.LocalFileCodeReference(file_path=str(pipeline.folder / document.path.name), line_number=line)
            metadata["dagster/code_references"] = dg.CodeReferencesMetadataValue(code_references=[source])
    kinds = {step.action}
    step_format = getattr(step, "format", None)
    if step_format:
        kinds.add(step_format)
    return spec.replace_attributes(
        description=pipeline.purpose(step),
        group_name=dagster_name(pipeline.name),
        code_version=code_version(pipeline, step),
        kinds=kinds,
    ).merge_attributes(metadata=metadata)


def _events(
    context: dg.OpExecutionContext, pipeline: Pipeline, name: str, services: Services, has_check: bool
) -> Iterator[Any]:
    """Runs the step, and yields what Dagster is to know of it."""
    run = _run_of(context, pipeline)
    try:
        with connections_open(context.instance, False):
            if isinstance(run, PipelineRun):
                result = run_step(run, name, services)
            else:
                run, result = run.result_of(name, services)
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
    if has_check:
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
