"""Where a mapping is kept: in a `parse` step and the `validate` after it, or in one of that step's layouts."""

import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from noeva_dagster.console.editing.draft import Draft
from noeva_dagster.console.mapping.layout_form import LayoutForm, Written, sources_of
from noeva_dagster.console.mapping.mapped_field import options_of
from noeva_dagster.console.mapping.proposing import Neighbours
from noeva_dagster.console.mapping.renaming import Names, Renaming
from noeva_dagster.console.mapping.sample_rows import SampleRows
from noeva_dagster.console.mapping.samples import Sample
from noeva_dagster.contracts.contract import apply_fields
from noeva_dagster.definition.rewriting import as_yaml, excerpt, plain, rewritten
from noeva_dagster.formats.registry import ParseOptions
from noeva_dagster.model.documents import json_text
from noeva_dagster.model.errors import NoevaError, UnreadableFile
from noeva_dagster.model.placeholders import names_in
from noeva_dagster.security.sealed_files import with_unsaved
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.steps.parse.fitting import fitting
from noeva_dagster.steps.parse.layouts import layout_files, schema_of
from noeva_dagster.steps.parse.step import Parse
from noeva_dagster.steps.reconcile.step import Reconcile
from noeva_dagster.steps.validate import Validate

NEW, OWN = "+", "-"  # in place of a layout's name: one to be added, and the mapping of a step that has none
FIRST = "first"  # the layout that such a mapping becomes
# What a field that is typed already no longer needs.
_OF_TEXT = {"format", "locale", "timezone", "separator", "decimal_mark", "thousands_mark", "currency"}
_OF_TEXT |= {"debit", "credit", "debit_signed", "sign", "signs"}


class MappedStep:
    def __init__(self, draft: Draft, name: str) -> None:
        self.draft, self.name, bound = draft, name, draft.pipeline()
        graph, parse = bound.graph, bound.graph.steps[name]
        assert isinstance(parse, Parse)
        readers = (step for step in graph.steps.values() if graph.inputs(step.name) == [name])
        self.parse, self.contract = parse, next((step for step in readers if isinstance(step, Validate)), None)
        later = (graph.steps[each] for each in graph.downstream(name))
        self.proof = next((step for step in later if isinstance(step, Reconcile)), None)
        self.files = layout_files(parse.layouts, draft.folder) if parse.layouts else {}

    @property
    def layouts(self) -> list[str]:
        return list(self.files) if self.parse.layouts else [OWN]

    @cached_property
    def why_no_new_layout(self) -> str | None:
        if self.parse.layouts:
            return None if (self.draft.folder / self.parse.layouts).is_dir() else "its layouts are not a folder"
        if not self.has_types(OWN):
            return "it gives its fields no types"
        return "its mapping depends on a param" if names_in(json_text(self.written(OWN))) else None

    def has_types(self, layout: str) -> bool:
        return layout != OWN or bool(self.contract and self.contract.fields)

    def written(self, layout: str) -> Written:
        if layout != OWN:
            return {"parse": {}} if layout == NEW else dict(self.draft.data(self.files[layout]))
        parse = {key: value for key, value in self.draft.step(self.name).items() if key in ParseOptions.model_fields}
        fields = self.contract and self.draft.step(self.contract.name).get("fields")
        return {"parse": parse} | ({"fields": fields} if fields else {})

    def layout_for(self, sample: Sample) -> str | None:
        try:
            if self.parse.layouts:
                return fitting(
                    self.parse.all_layouts(self.draft.folder).values(), sample.stream, sample.name
                ).layout.name
            read = self.parse.read_rows(sample.stream)
        except UnreadableFile:
            return None
        needed = set() if self.parse.columns else sources_of(self.written(OWN)).keys() - self._optional
        return OWN if not read.problem and all(needed <= {*part.columns} for part in read.passed) else None

    @property
    def _optional(self) -> set[str]:
        return {name for name, field in ((self.contract and self.contract.fields) or {}).items() if not field.required}

    def neighbours(self, without: str = NEW) -> Neighbours:
        proof = self.proof.proof_fields if self.proof else {}
        if not self.parse.layouts:
            fields = (self.contract and self.contract.fields) or {}
            return Neighbours(apply_fields(pl.DataFrame(), fields).values.schema, list(fields), proof)
        layouts = {name: each for name, each in self.parse.all_layouts(self.draft.folder).items() if name != without}
        types = schema_of(layouts)
        return Neighbours(
            types, [name for name in types if all(name in each.schema for each in layouts.values())], proof
        )

    def write(self, layout: str, form: LayoutForm, last_run: RunFolder | None) -> tuple[str, list[str]]:
        """Puts the form into the draft. Gives the layout's name, and the changes in words."""
        old = self.written(layout)
        new, changes = form.written(old), list(form.changes_from(LayoutForm.of(old)))
        if layout == NEW:
            changes = [f"Adds the layout `{form.name}`, for files like this one.", *self._add(form.name, new)]
            changes += [f"It is only for files whose name fits “{new['match']}”."] if "match" in new else []
            return form.name, changes + [f"`{each.name}` comes from {each.origin_in_words}." for each in form.fields]
        known = {} if layout == OWN else self.neighbours(without=layout).types
        renames = {was: name for was, name in form.renames.items() if name not in known}
        self._replace(layout, old, new)
        return layout, changes + list(self._rename(layout, renames, last_run) if renames else ())

    def rows(self, layout: str, sample: Sample) -> SampleRows:
        """By the draft."""
        pipeline = self.draft.pipeline()
        steps: dict[str, Any] = pipeline.graph.steps
        with with_unsaved(self.draft.texts):
            layouts = steps[self.name].all_layouts(pipeline.folder)
        rows = SampleRows.by_layout(sample, layouts, layout) if layouts else SampleRows.of(sample, steps[self.name])
        if self.contract is None:
            return rows
        contract = steps[self.contract.name]
        # A field of the file itself, such as a named group of `match`, is not in a sample.
        elsewhere = {each.name for each in LayoutForm.of(self.written(OWN)).fields if each.origin == "elsewhere"}
        absent = set() if layouts else elsewhere - {*rows.rows.columns}
        fields = {name: field for name, field in (contract.fields or {}).items() if name not in absent}
        return rows.checked(contract.model_copy(update={"fields": fields or contract.fields}), pipeline.code_folder)

    def _replace(self, layout: str, old: Written, new: Written) -> None:
        if layout != OWN:
            self.draft.write(self.files[layout], new)
            return
        self.draft.change(self.name, dict.fromkeys(old["parse"]) | new["parse"])
        if self.contract and "fields" in old:
            if "fields" not in new:
                raise NoevaError("Keep at least one field.")
            self.draft.change(self.contract.name, {"fields": new["fields"]})

    def _add(self, name: str, layout: Written) -> Iterator[str]:
        if self.why_no_new_layout:
            raise NoevaError(f"This step can have no further layout, since {self.why_no_new_layout}.")
        if not re.fullmatch(r"\w[\w-]{0,59}", name) or name.casefold() in map(str.casefold, self.files or [FIRST]):
            raise NoevaError("Give the layout a name of its own, in letters, digits and hyphens.")
        folder = self.parse.layouts or self._go_over_to_layouts()
        self.draft.write(self.draft.folder / folder / f"{name}.yaml", layout)
        if not self.parse.layouts:
            yield f"The mapping so far stays, as the layout `{FIRST}`."

    def _go_over_to_layouts(self) -> str:
        """The contract stays after them, so that the same fields go on as before."""
        draft, old = self.draft, self.written(OWN)
        assert self.contract
        folder = next(each for each in ("layouts", f"layouts_{self.name}") if not (draft.folder / each).exists())
        own = {each.name for each in LayoutForm.of(old).fields if each.origin != "elsewhere"}
        step = excerpt(draft.texts[draft.file], "steps", draft.written.graph.position(self.name))
        parse = rewritten(step, Path(FIRST), old["parse"]) if step else as_yaml(old["parse"])
        fields = as_yaml({"fields": {name: field for name, field in old["fields"].items() if name in own}})
        draft.texts[draft.folder / folder / f"{FIRST}.yaml"] = f"parse:\n{textwrap.indent(parse, '  ')}{fields}"
        draft.change(self.name, dict.fromkeys(old["parse"]) | {"layouts": folder})
        typed = {name: _once_typed(field) if name in own else field for name, field in old["fields"].items()}
        draft.change(self.contract.name, {"fields": typed})
        return folder

    def _rename(self, layout: str, names: Names, last_run: RunFolder | None) -> Iterator[str]:
        for new in (new for new in names.values() if not re.fullmatch(r"[^\W\d]\w*", new)):
            raise NoevaError(
                f"`{new}` cannot be a field's new name. Use letters, digits and _, starting with a letter."
            )
        others = [name for name in self.files if name != layout and self._rename_in(name, names)]
        given = {self.name: names}
        if layout == OWN and self.contract and (fields := self.contract.fields):
            given[self.contract.name] = {old: new for old, new in names.items() if old in fields}
        renaming = Renaming(self.draft, given, last_run).apply()
        if uses := [*(f"the layout `{name}`" for name in others), *(f"`{name}`" for name in renaming.uses)]:
            yield f"It is also renamed where it is used: in {', '.join(uses)}."
        yield from renaming.doubts

    def _rename_in(self, layout: str, names: Names) -> bool:
        form = LayoutForm.of(old := self.written(layout))
        own = [field for field in form.fields if field.name in names and field.origin != "elsewhere"]
        for name in (self.parse.all_layouts(self.draft.folder)[layout].schema.keys() & names) - {f.name for f in own}:
            raise NoevaError(
                f"`{name}` cannot be renamed, since the layout `{layout}` has it by that name from its files."
            )
        for field in own:
            field.name = names[field.name]
        if own:
            self.draft.write(self.files[layout], form.written(old))
        return bool(own)


def _once_typed(field: Any) -> Any:
    options = options_of(plain(field))
    needless = _OF_TEXT | ({"pattern"} if options["type"] != "text" else set())
    kept = {key: value for key, value in options.items() if key not in needless}
    return field if kept == options else kept if len(kept) > 1 else kept["type"]
