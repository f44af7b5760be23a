"""What was changed in the mapping page's form, in words."""

from collections.abc import Iterator

from noeva_dagster.console.mapping.layout_form import SKIPS, LayoutForm
from noeva_dagster.console.mapping.mapped_field import MappedField
from noeva_dagster.console.mapping.option_controls import FILE_OPTIONS, LAYOUT_OPTIONS


def layout_changes(old: LayoutForm, new: LayoutForm) -> Iterator[str]:
    for name, control in (FILE_OPTIONS | LAYOUT_OPTIONS).items():
        text = new.options.get(name, "")
        if text != old.options.get(name, ""):
            shown = control.choices.get(text, text) or control.hint or "none"
            yield f"{control.label}: {shown}."

    unmatched = {field.was: field for field in old.fields}
    for field in new.fields:
        yield from _field_changes(unmatched.pop(field.was, None), field)
    for name in unmatched:
        yield f"Removes `{name}`."

    yield from _formula_changes(old, new)

    for rule in new.skip:
        if rule not in old.skip:
            yield f"Skips {SKIPS[rule.how]} “{rule.text}”."
    for rule in old.skip:
        if rule not in new.skip:
            yield f"No longer skips {SKIPS[rule.how]} “{rule.text}”."


def _formula_changes(old: LayoutForm, new: LayoutForm) -> Iterator[str]:
    for formula in new.formulas:
        if formula not in old.formulas:
            yield f"`{formula.field}` is set to “{formula.text}”."
    still_set = {formula.field for formula in new.formulas}
    for formula in old.formulas:
        if formula.field not in still_set:
            yield f"`{formula.field}` is no longer set by a formula."


def _field_changes(old: MappedField | None, new: MappedField) -> Iterator[str]:
    if old is None:
        yield f"Adds `{new.name}`, from {new.origin_in_words}: {new.type_in_words}."
        return
    if new.name != old.name:
        yield f"Renames `{old.name}` to `{new.name}`."
    has_other_origin = new.origin_in_words != old.origin_in_words or new.origin_text != old.origin_text
    if new.origin != "elsewhere" and (has_other_origin or new.sign != old.sign):
        yield f"`{new.name}` now comes from {new.origin_in_words}."
    if new.type_in_words != old.type_in_words:
        yield f"`{new.name}` is now: {new.type_in_words}."
