"""Where a mapping is stored: in a `parse` step and the `validate` after it, or in one of that step's layouts."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import polars as pl

from noeva_dagster.console.editing.draft import Draft
from noeva_dagster.console.mapping.layout_form import LayoutForm, WrittenLayout, sources_of
from noeva_dagster.console.mapping.proposing import KnownFields
from noeva_dagster.console.mapping.sample_rows import SampleRows
from noeva_dagster.console.mapping.samples import Sample
from noeva_dagster.contracts.contract import apply_fields
from noeva_dagster.formats.registry import ParseOptions
from noeva_dagster.model.documents import json_text
from noeva_dagster.model.errors import UnreadableFile
from noeva_dagster.model.placeholders import names_in
from noeva_dagster.security.sealed_files import with_unsaved
from noeva_dagster.steps.parse import library
from noeva_dagster.steps.parse.fitting import fitting
from noeva_dagster.steps.parse.layouts import layout_files, schema_of
from noeva_dagster.steps.parse.step import Parse
from noeva_dagster.steps.reconcile.step import Reconcile
from noeva_dagster.steps.validate import Validate

# These stand in place of a layout's name.
NEW_LAYOUT = "+"  # one that is to be added
INLINE = "-"  # the mapping of a step that has no layouts


class MappedStep:
    """Reads the mappings of a `parse` step from a draft."""

    def __init__(self, draft: Draft, name: str) -> None:
        self.draft = draft
        self.name = name
        graph = draft.pipeline().graph
        parse = graph.steps[name]
        assert isinstance(parse, Parse)
        self.parse = parse
        next_steps = [step for step in graph.steps.values() if graph.inputs(step.name) == [name]]
        self.validate = next((step for step in next_steps if isinstance(step, Validate)), None)
        later_steps = [graph.steps[later] for later in graph.downstream(name)]
        self.reconcile = next((step for step in later_steps if isinstance(step, Reconcile)), None)
        self.layout_paths = layout_files(parse.layout_folders, draft.folder)

    @property
    def layouts(self) -> list[str]:
        return list(self.layout_paths) if self.parse.layouts else [INLINE]

    @property
    def validated_fields(self) -> Mapping[str, Any]:
        """Returns the fields of the `validate` step, if there is one."""
        if self.validate is None:
            return {}
        return self.validate.fields or {}

    @cached_property
    def why_no_new_layout(self) -> str | None:
        if self.parse.layouts:
            are_folders = all((self.draft.folder / path).is_dir() for path in self.parse.layout_folders)
            return None if are_folders else "its layouts are not a folder"
        if not self.has_types(INLINE):
            return "it gives its fields no types"
        if names_in(json_text(self.written(INLINE))):
            return "its mapping depends on a param"
        return None

    def has_types(self, layout: str) -> bool:
        return layout != INLINE or bool(self.validated_fields)

    def written(self, layout: str) -> WrittenLayout:
        if layout == NEW_LAYOUT:
            return {"parse": {}}
        if layout != INLINE:
            return dict(self.draft.data(self.layout_paths[layout]))
        options = self.draft.step_options(self.name)
        parse = {name: value for name, value in options.items() if name in ParseOptions.model_fields}
        fields = self.draft.step_options(self.validate.name).get("fields") if self.validate else None
        return {"parse": parse, "fields": fields} if fields else {"parse": parse}

    def layout_for(self, sample: Sample) -> str | None:
        """Returns the saved layout that reads this sample, or None."""
        try:
            if self.parse.layouts:
                layouts = self.parse.all_layouts(self.draft.folder)
                return fitting(layouts.values(), sample.stream, sample.name).layout.name
            rows = self.parse.read_rows(sample.stream)
        except UnreadableFile:
            return None
        needed = self._columns_that_validate_needs()
        if rows.problem or any(needed.difference(part.columns) for part in rows.passed):
            return None
        return INLINE

    def _columns_that_validate_needs(self) -> set[str]:
        if self.parse.columns:  # the reader has checked them
            return set()
        optional = {name for name, field in self.validated_fields.items() if not field.required}
        return sources_of(self.written(INLINE)).keys() - optional

    def known_fields(self, except_layout: str | None = None) -> KnownFields:
        proof_fields = self.reconcile.proof_fields if self.reconcile else {}
        if not self.parse.layouts:
            fields = self.validated_fields
            return KnownFields(apply_fields(pl.DataFrame(), fields).values.schema, list(fields), proof_fields)
        all_layouts = self.parse.all_layouts(self.draft.folder)
        layouts = {name: layout for name, layout in all_layouts.items() if name != except_layout}
        types = schema_of(layouts)
        common = [name for name in types if all(name in layout.schema for layout in layouts.values())]
        if self.parse.uses_library:
            types = {**library.FIELDS, **types}
            common = common or ["date", "amount", "description"]
        return KnownFields(types, common, proof_fields)

    def sample_rows(self, layout: str, sample: Sample) -> SampleRows:
        """Reads the sample with the draft's changes."""
        pipeline = self.draft.pipeline()
        parse = pipeline.graph.steps[self.name]
        assert isinstance(parse, Parse)
        with with_unsaved(self.draft.texts):
            layouts = parse.all_layouts(pipeline.folder)
        parsed = SampleRows.by_layout(sample, layouts, layout) if layouts else SampleRows.of(sample, parse)
        if self.validate is None:
            return parsed

        validate = pipeline.graph.steps[self.validate.name]
        assert isinstance(validate, Validate)
        if validate.fields and not layouts:
            # A field of the file itself, such as a named group of `match`, is not in a sample.
            form = LayoutForm.of(self.written(INLINE))
            absent = {field.name for field in form.fields if field.origin == "elsewhere"} - set(parsed.rows.columns)
            fields = {name: field for name, field in validate.fields.items() if name not in absent}
            validate = validate.model_copy(update={"fields": fields or validate.fields})
        return parsed.checked(validate, pipeline.code_folder)
