"""The page on which a `rules` step is built."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl
from pydantic import BaseModel
from starlette.responses import Response

from noeva_dagster.console.editing.draft import Draft
from noeva_dagster.console.editing.forecast import latest_with_input
from noeva_dagster.console.editing.forms import edited
from noeva_dagster.console.editing.review import redrawn, reviewed
from noeva_dagster.console.page_request import PageRequest
from noeva_dagster.console.rules.choices import CHANGES, NEW_FIELD, TESTS, WITHOUT_VALUE, Types
from noeva_dagster.console.rules.drawn_rule import DrawnRule
from noeva_dagster.console.rules.preview import Preview, input_rows, usual_values
from noeva_dagster.definition.rewriting import Was
from noeva_dagster.model.documents import json_text
from noeva_dagster.model.errors import NoevaError, OptionError, nearest
from noeva_dagster.model.records import PLACE, fields_of
from noeva_dagster.rules.evaluation import paths_in
from noeva_dagster.rules.rule import Rule
from noeva_dagster.security.sealed_files import with_unsaved
from noeva_dagster.security.vault import Secrets
from noeva_dagster.steps.rules import Rules


class _Form(BaseModel):
    seen: str
    rules: list[DrawnRule] = []


class _Builder:
    def __init__(self, request: PageRequest, step: Rules) -> None:
        self.request, self.step, self.draft = request, step, Draft(request.pipeline)
        self.folder = latest_with_input(request.pipeline, step.name)
        streams = request.pipeline.graph.inputs(step.name)
        self.rows = input_rows(self.folder.path, *streams).clone() if self.folder else pl.DataFrame()
        self.types: Types = {name: self.rows.schema[name] for name in fields_of(self.rows)}
        self.written = self.draft.rules(step.name)

    def form(self) -> _Form:
        rules, fields = [], set(self.types)
        for at, written in enumerate(self.written):
            rules.append(rule := DrawnRule.of(written, self.types, fields, at))
            fields |= {change.target for change in rule.changes}
        return _Form(seen=self.draft.seen, rules=rules)

    def shown(self, form: _Form) -> dict[str, Any]:
        masked = Secrets(self.request.workspace.home).masks.text
        values: dict[str, Any] = {"form": form, "step": self.step, "types": self.types, "masked": masked}
        values |= {"TESTS": TESTS, "WITHOUT_VALUE": WITHOUT_VALUE, "CHANGES": CHANGES, "NEW_FIELD": NEW_FIELD}
        values["fields"] = [self._fields_before(form, at) for at in range(len(form.rules))]
        named = {name for rule in form.rules for name in rule.fields} & self.types.keys()
        values["usual"] = {name: list(map(masked, usual_values(self.rows[name]))) for name in sorted(named)}
        try:
            self.draft.require_unchanged_since(form.seen)
            return values | {"problem": None} | self._tried(form)
        except (NoevaError, OptionError) as error:
            return values | {"problem": str(error), "review": {}}

    def _fields_before(self, form: _Form, at: int) -> list[str]:
        made = (change.target for rule in form.rules[:at] for change in rule.changes if change.target)
        return list(dict.fromkeys([*self.types, *made]))

    def _tried(self, form: _Form) -> dict[str, Any]:
        written = [self._written(form, at) for at in range(len(form.rules))]
        self.draft.change_rules(self.step.name, [Was(*each) for each in zip(_places(form), written, strict=True)])
        step = self.draft.pipeline().graph.steps[self.step.name]
        assert isinstance(step, Rules)
        with with_unsaved(self.draft.texts):
            rules = step.all_rules(self.draft.folder)
        for at in (at for at, rule in enumerate(written) if rule not in self.written):
            _require_known(rules[at], self._fields_before(form, at), at)
        preview, changes = Preview.of(rules, self.rows), list(self._changes(form, written))
        return {
            "total": self.rows.height,
            "kept": int(preview.applied.alive.sum()),
            "effects": preview.effects,
            "review": reviewed(self.request, self.draft, changes, self.step.name, self.folder),
        }

    def _written(self, form: _Form, at: int) -> dict[str, Any]:
        try:
            return form.rules[at].rule(self.types)
        except OptionError as mistake:
            raise OptionError(f"Rule {at + 1}: {mistake}") from None

    def _changes(self, form: _Form, written: Sequence[dict[str, Any]]) -> Iterator[str]:
        old, kept = self.form().rules, [at for at in _places(form) if at is not None]
        for rule, now in zip(form.rules, written, strict=True):
            if rule.was is None:
                yield f"Adds the rule {rule.in_words}."
            elif json_text(now) != json_text(self.written[rule.was : rule.was + 1])[1:-1]:
                yield f"Changes the rule to {rule.in_words}."
        yield from (f"Removes the rule {rule.in_words}." for rule in old if rule.was not in kept)
        if kept != sorted(kept):
            yield "Changes the order in which the rules apply."


def _places(form: _Form) -> list[int | None]:
    return [rule.was for rule in form.rules]


def _require_known(rule: Rule, fields: Sequence[str], at: int) -> None:
    """A mistyped field would be taken for one that is always empty."""
    for path in filter(None, paths_in([rule.condition, *rule.results.values()])):
        if {path, path.partition(".")[0]}.isdisjoint([*fields, *PLACE]):
            raise OptionError(f"Rule {at + 1}: the records have no field `{path}`; {nearest(path, fields)}")


def _steps(request: PageRequest) -> tuple[list[Rules], Rules | None]:
    steps = [step for step in request.pipeline.steps if isinstance(step, Rules)]
    return steps, next((step for step in steps if step.name == request.query.get("step", step.name)), None)


def rules_page(request: PageRequest) -> Response:
    steps, step = _steps(request)
    if step is None or (builder := _Builder(request, step)).folder is None:
        return request.render("rules.html", steps=steps, step=step, form=None)
    return request.render("rules.html", steps=steps, **builder.shown(builder.form()))


def rules_changed(request: PageRequest) -> Response:
    if (step := _steps(request)[1]) is None:
        raise NoevaError("The pipeline has no such rules.")
    return redrawn(request, "rules", _Builder(request, step).shown(edited(_Form, request.form)), step=step.name)
