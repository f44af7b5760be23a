"""What Dagster calls a pipeline's parts."""

import keyword

import dagster as dg

from noeva_dagster.definition.graph import dagster_name
from noeva_dagster.definition.pipeline import Pipeline

STATUS_TAG, CALLER_TAG, STRICT_TAG = "noeva/status", "noeva/caller", "noeva/strict"
SHRINK_TAG, FORCE_TAG = "noeva/allow_shrink", "noeva/force"
REPLAY_TAG, RESUME_TAG, DEFAULT_RUN = "noeva/replay", "noeva/resume", "latest"
SOURCE_METADATA = "noeva/source"
STORE, LAUNCHER, VAULT = "store", "launcher", "vault"
SERVICES = (LAUNCHER, VAULT)  # the resources that actions use
PIPELINE_TAG = "noeva/pipeline"
CHECK = "nothing_refused"

_RESERVED = {"context", "conf", "config", "meta", "arg_dict", "dict", "input_arg_dict", "output_arg_dict"}
_RESERVED |= {"int", "str", "float", "bool", "input", "output", "type", *keyword.kwlist}


def job_name(pipeline: Pipeline) -> str:
    name = dagster_name(pipeline.name)
    return f"{name}_" if name in _RESERVED else name


def asset_key(pipeline: Pipeline, name: str) -> dg.AssetKey:
    return dg.AssetKey([dagster_name(pipeline.name), dagster_name(name)])


def op_name(pipeline: Pipeline, step: str) -> str:
    return asset_key(pipeline, step).to_python_identifier()


def params_key(pipeline: Pipeline) -> str:
    return f"{dagster_name(pipeline.name)}_params"
