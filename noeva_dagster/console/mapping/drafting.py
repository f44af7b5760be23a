"""Putting the mapping page's form into the draft. The public functions return the changes in words."""

import re
import textwrap
from pathlib import Path
from typing import Any

from noeva_dagster.console.mapping.layout_changes import layout_changes
from noeva_dagster.console.mapping.layout_form import LayoutForm, WrittenLayout
from noeva_dagster.console.mapping.layout_writing import written_layout
from noeva_dagster.console.mapping.mapped_field import options_of
from noeva_dagster.console.mapping.mapped_step import INLINE, NEW_LAYOUT, MappedStep
from noeva_dagster.console.mapping.references import Renames
from noeva_dagster.console.mapping.renaming import Renaming
from noeva_dagster.definition.rewriting import as_yaml, excerpt, plain, rewritten
from noeva_dagster.model.errors import NoevaError
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.steps.parse.layouts import BUILTIN

FIRST_LAYOUT = "first"  # the name that an inline mapping gets when a layout is added beside it
_LAYOUT_NAME = re.compile(r"\w[\w-]{0,59}")
_FIELD_NAME = re.compile(r"[^\W\d]\w*")
# These options of a field say how to read its text, so one that a layout has typed no longer needs them.
_READING_TEXT = {"format", "locale", "timezone", "separator", "decimal_mark", "thousands_mark", "currency"}
_READING_SIGNS = {"debit", "credit", "debit_signed", "sign", "signs"}


def add_layout(step: MappedStep, form: LayoutForm) -> list[str]:
    layout = written_layout(form, step.written(NEW_LAYOUT))
    if step.why_no_new_layout:
        raise NoevaError(f"This step can have no further layout, since {step.why_no_new_layout}.")
    taken = [name.casefold() for name in step.layout_paths] or [FIRST_LAYOUT]
    if not _LAYOUT_NAME.fullmatch(form.name) or form.name.casefold() in taken:
        raise NoevaError("Give the layout a name of its own, in letters, digits and hyphens.")

    changes = [f"Adds the layout `{form.name}`, for files like this one."]
    if step.parse.layout_folders:
        folder = step.parse.layout_folders[-1]
    elif step.parse.uses_library:
        folder = _unused_folder(step)
        step.draft.change_step(step.name, {"layouts": [BUILTIN, folder]})
    else:
        folder = _move_inline_mapping_to_a_layout(step)
        changes.append(f"The mapping so far stays, as the layout `{FIRST_LAYOUT}`.")
    step.draft.write(step.draft.folder / folder / f"{form.name}.yaml", layout)
    if "match" in layout:
        changes.append(f"It is only for files whose name fits “{layout['match']}”.")
    changes += [f"`{field.name}` comes from {field.origin_in_words}." for field in form.fields]
    return changes + [f"`{formula.field}` is set to “{formula.text}”." for formula in form.formulas]


def change_layout(step: MappedStep, layout: str, form: LayoutForm, last_run: RunFolder | None) -> list[str]:
    old = step.written(layout)
    new = written_layout(form, old)
    changes = list(layout_changes(LayoutForm.of(old), form))
    renames = form.renames
    if layout == INLINE:
        _change_inline_mapping(step, old, new)
    else:
        # A field that takes a name from the other layouts only joins those, so nothing else is renamed.
        known = step.known_fields(except_layout=layout).types
        renames = {old_name: name for old_name, name in renames.items() if name not in known}
        step.draft.write(step.layout_paths[layout], new)
    if renames:
        changes += _rename_elsewhere(step, layout, renames, last_run)
    return changes


def _change_inline_mapping(step: MappedStep, old: WrittenLayout, new: WrittenLayout) -> None:
    removals = dict.fromkeys(old["parse"], None)
    step.draft.change_step(step.name, removals | new["parse"])
    if step.validate and "fields" in old:
        if "fields" not in new:
            raise NoevaError("Keep at least one field.")
        step.draft.change_step(step.validate.name, {"fields": new["fields"]})


def _unused_folder(step: MappedStep) -> str:
    return next(name for name in ("layouts", f"layouts_{step.name}") if not (step.draft.folder / name).exists())


def _move_inline_mapping_to_a_layout(step: MappedStep) -> str:
    """Returns the new folder of layouts. The `validate` step stays, so that the same fields go on as before."""
    assert step.validate
    draft = step.draft
    old = step.written(INLINE)
    folder = _unused_folder(step)
    mapped_names = {field.name for field in LayoutForm.of(old).fields if field.origin != "elsewhere"}
    moved_fields = {name: entry for name, entry in old["fields"].items() if name in mapped_names}

    # Starting from the step's own text keeps its comments.
    step_text = excerpt(draft.texts[draft.file], "steps", draft.saved.graph.position(step.name))
    parse_text = rewritten(step_text, Path(FIRST_LAYOUT), old["parse"]) if step_text else as_yaml(old["parse"])
    layout_text = "parse:\n" + textwrap.indent(parse_text, "  ") + as_yaml({"fields": moved_fields})
    draft.texts[draft.folder / folder / f"{FIRST_LAYOUT}.yaml"] = layout_text

    removals = dict.fromkeys(old["parse"], None)
    draft.change_step(step.name, removals | {"layouts": folder})
    typed_fields = {name: _without_reading_options(entry) for name, entry in moved_fields.items()}
    draft.change_step(step.validate.name, {"fields": old["fields"] | typed_fields})
    return folder


def _without_reading_options(entry: Any) -> Any:
    options = options_of(plain(entry))
    needless = _READING_TEXT | _READING_SIGNS
    if options["type"] != "text":
        needless.add("pattern")
    if needless.isdisjoint(options):
        return entry
    remaining = {name: value for name, value in options.items() if name not in needless}
    return remaining if len(remaining) > 1 else remaining["type"]


def _rename_elsewhere(step: MappedStep, layout: str, renames: Renames, last_run: RunFolder | None) -> list[str]:
    """Renames the fields in the step's other layouts, and in the later steps."""
    for name in renames.values():
        if not _FIELD_NAME.fullmatch(name):
            raise NoevaError(
                f"`{name}` cannot be a field's new name. Use letters, digits and _, starting with a letter."
            )
    places = []
    for other in step.layout_paths:
        if other != layout and _rename_in_layout(step, other, renames):
            places.append(f"the layout `{other}`")

    already_changed = {step.name: renames}
    if layout == INLINE and step.validate and step.validated_fields:
        already_changed[step.validate.name] = {old: new for old, new in renames.items() if old in step.validated_fields}
    renaming = Renaming(step.draft, already_changed, last_run)
    renaming.apply()
    places += [f"`{name}`" for name in renaming.changed_steps]
    if not places:
        return renaming.warnings
    return [f"It is also renamed where it is used: in {', '.join(places)}.", *renaming.warnings]


def _rename_in_layout(step: MappedStep, layout: str, renames: Renames) -> bool:
    """Returns whether the layout has any of the fields."""
    old = step.written(layout)
    form = LayoutForm.of(old)
    fields = [field for field in form.fields if field.name in renames and field.origin != "elsewhere"]
    schema = step.parse.all_layouts(step.draft.folder)[layout].schema
    unmapped = (schema.keys() & renames) - {field.name for field in fields}
    if unmapped:
        raise NoevaError(
            f"`{min(unmapped)}` cannot be renamed, since the layout `{layout}` has it by that name from its files."
        )
    if not fields:
        return False
    for field in fields:
        field.name = renames[field.name]
    step.draft.write(step.layout_paths[layout], written_layout(form, old))
    return True
