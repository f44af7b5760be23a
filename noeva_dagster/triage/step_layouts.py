"""The layouts by which a `parse` step reads, outside a run."""

from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.state.kept_layouts import KeptLayouts
from noeva_dagster.steps.parse.choosing import LayoutChoice
from noeva_dagster.steps.parse.step import Parse


def layouts_of(pipeline: Pipeline, parse: Parse) -> LayoutChoice:
    key = pipeline.step_keys(pipeline.home).by_name.get(parse.name, parse.name)
    return parse.layout_choice(pipeline.code_folder, KeptLayouts(pipeline.home, pipeline.name, key))
