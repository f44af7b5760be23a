"""What Dagster calls a pipeline's parts."""

import keyword
from collections.abc import Collection

import dagster as dg

from noeva_dagster.definition.graph import dagster_name
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.step import Step
from noeva_dagster.model.records import step_of

STATUS_TAG = "noeva/status"
CALLER_TAG = "noeva/caller"
STRICT_TAG = "noeva/strict"
SHRINK_TAG = "noeva/allow_shrink"
FORCE_TAG = "noeva/force"
NO_CACHE_TAG = "noeva/no_cache"
RESUME_TAG = "noeva/resume"
REPLAY_TAG = "noeva/replay"
DEFAULT_RUN = "latest"  # the value of REPLAY_TAG that names no run
SOURCE_METADATA = "noeva/source"  # of an asset: where its records are
RUN_METADATA = "noeva/run_id"  # of a materialization: the run that stored its records
STORE = "noeva_store"
LAUNCHER = "launcher"
VAULT = "vault"
KEY_PREFIX = "noeva_"  # before a resource's key, where other code may have the plain one
START_OP = "noeva_start"
SERVICES = (LAUNCHER, VAULT)  # the resources that actions use
PIPELINE_TAG = "noeva/pipeline"
CHECK = "nothing_refused"

_RESERVED = {"context", "conf", "config", "meta", "arg_dict", "dict", "input_arg_dict", "output_arg_dict"}
_RESERVED |= {"int", "str", "float", "bool", "input", "output", "type", "__ASSET_JOB", *keyword.kwlist}


def job_name(pipeline: Pipeline) -> str:
    name = dagster_name(pipeline.name)
    return f"{name}_" if name in _RESERVED else name


def asset_key(pipeline: Pipeline, name: str) -> dg.AssetKey:
    return dg.AssetKey([dagster_name(pipeline.name), dagster_name(name)])


def op_name(pipeline: Pipeline, step: str) -> str:
    return asset_key(pipeline, step).to_python_identifier()


def params_key(pipeline: Pipeline) -> str:
    """A resource's key must be a Python identifier."""
    prefix = "p_" if pipeline.name[0].isdigit() else ""
    return f"{prefix}{dagster_name(pipeline.name)}_params"


def replay_job_name(pipeline: Pipeline, taken: Collection[str]) -> str:
    name = f"{job_name(pipeline)}_replay"
    while name in taken:
        name += "_"
    return name


def upstream_keys(step: Step) -> list[dg.AssetKey]:
    return [dg.AssetKey(key.split("/")) for key in step.upstream]


def keys_before(pipeline: Pipeline, step: Step) -> list[dg.AssetKey]:
    """Returns the assets that the step comes after.

    Those that give it records are among them, so that the order holds in a run that leaves out the tasks between.
    """
    steps = [*pipeline.graph.follows(step.name), *map(step_of, pipeline.graph.inputs(step.name))]
    keys = [asset_key(pipeline, name) for name in steps] + upstream_keys(step)
    return list(dict.fromkeys(keys))
