"""What the rule builder shows of one `rules` step: its form, and what that would do to the latest records."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl
from pydantic import BaseModel

from noeva_dagster.console.editing.draft import Draft
from noeva_dagster.console.editing.forecast import latest_with_input
from noeva_dagster.console.editing.review import Review, review_draft
from noeva_dagster.console.page_request import PageRequest
from noeva_dagster.console.rules.drawn_rule import DrawnRule
from noeva_dagster.console.rules.preview import RulesPreview, input_rows, usual_values
from noeva_dagster.definition.rewriting import Was
from noeva_dagster.model.documents import json_text
from noeva_dagster.model.errors import NoevaError, OptionError, nearest
from noeva_dagster.model.records import PLACE, fields_of
from noeva_dagster.rules.evaluation import paths_in
from noeva_dagster.rules.rule import Rule
from noeva_dagster.security.sealed_files import with_unsaved
from noeva_dagster.security.vault import Secrets
from noeva_dagster.steps.rules import Rules


class RulesForm(BaseModel):
    seen: str  # the digest of the saved files when the page was opened
    rules: list[DrawnRule] = []


@dataclass
class RulesView:
    """Each attribute is a variable of the rule builder's templates."""

    step: Rules
    form: RulesForm
    fields: list[list[str]]  # for each rule, those that the records have when they reach it
    usual: dict[str, list[str]]  # the values to suggest, by field
    masked: Callable[[str], str]  # hides the secrets in a text
    preview: RulesPreview | None = None
    review: Review = field(default_factory=Review)
    problem: str | None = None


class RulesEditor:
    def __init__(self, request: PageRequest, step: Rules) -> None:
        self._request = request
        self._step = step
        self._draft = Draft(request.pipeline)
        self._saved_rules = self._draft.rules(step.name)
        self.last_run = latest_with_input(request.pipeline, step.name)
        self._rows = pl.DataFrame()
        if self.last_run:
            streams = request.pipeline.graph.inputs(step.name)
            self._rows = input_rows(self.last_run.path, *streams).clone()  # the cached frame is shared among threads
        self._types = {name: self._rows.schema[name] for name in fields_of(self._rows)}

    def first_form(self) -> RulesForm:
        """Draws the rules as they are saved."""
        rules = []
        fields = set(self._types)
        for position, written in enumerate(self._saved_rules):
            rule = DrawnRule.of(written, self._types, fields, position)
            rules.append(rule)
            fields |= {change.target for change in rule.changes}
        return RulesForm(seen=self._draft.saved_digest, rules=rules)

    def view(self, form: RulesForm) -> RulesView:
        """Puts the form into the draft, and says what comes of it. This saves it, if the visitor asked for that."""
        masked = Secrets(self._request.workspace.home).masks.text
        fields = [self._fields_after(form.rules[:position]) for position in range(len(form.rules))]
        used_fields = {name for rule in form.rules for name in rule.fields} & self._types.keys()
        usual = {name: list(map(masked, usual_values(self._rows[name]))) for name in sorted(used_fields)}
        view = RulesView(self._step, form, fields, usual, masked)
        try:
            self._draft.require_unchanged_since(form.seen)
            self._add_preview_and_review(view)
        except (NoevaError, OptionError) as error:
            view.problem = str(error)
        return view

    def _fields_after(self, rules: Sequence[DrawnRule]) -> list[str]:
        targets = [change.target for rule in rules for change in rule.changes if change.target]
        return list(dict.fromkeys([*self._types, *targets]))

    def _add_preview_and_review(self, view: RulesView) -> None:
        drawn = view.form.rules
        written = [self._written(rule, number) for number, rule in enumerate(drawn, 1)]
        with_positions = [Was(rule.was, data) for rule, data in zip(drawn, written, strict=True)]
        self._draft.change_rules(self._step.name, with_positions)
        rules = self._rules_of_draft()
        for position, data in enumerate(written):
            if data not in self._saved_rules:
                _require_known_fields(rules[position], view.fields[position], number=position + 1)
        view.preview = RulesPreview.of(rules, self._rows)
        changes = list(self._changes_in_words(drawn, written))
        view.review = review_draft(self._request, self._draft, changes, self._step.name, self.last_run)

    def _written(self, rule: DrawnRule, number: int) -> dict[str, Any]:
        try:
            return rule.rule(self._types)
        except OptionError as mistake:
            raise OptionError(f"Rule {number}: {mistake}") from None

    def _rules_of_draft(self) -> Sequence[Rule]:
        step = self._draft.pipeline().graph.steps[self._step.name]
        assert isinstance(step, Rules)
        with with_unsaved(self._draft.texts):
            return step.all_rules(self._draft.folder)

    def _changes_in_words(self, drawn: Sequence[DrawnRule], written: Sequence[dict[str, Any]]) -> Iterator[str]:
        saved_texts = {position: json_text(rule) for position, rule in enumerate(self._saved_rules)}
        for rule, data in zip(drawn, written, strict=True):
            if rule.was is None:
                yield f"Adds the rule {rule.in_words}."
            elif json_text(data) != saved_texts.get(rule.was):
                yield f"Changes the rule to {rule.in_words}."
        old_positions = [rule.was for rule in drawn if rule.was is not None]
        for rule in self.first_form().rules:
            if rule.was not in old_positions:
                yield f"Removes the rule {rule.in_words}."
        if old_positions != sorted(old_positions):
            yield "Changes the order in which the rules apply."


def _require_known_fields(rule: Rule, fields: Sequence[str], number: int) -> None:
    """Refuses a mistyped field, which a run would take for one that is always empty."""
    known = {*fields, *PLACE}
    for path in filter(None, paths_in([rule.condition, *rule.results.values()])):
        outer_field = path.partition(".")[0]
        if path not in known and outer_field not in known:
            raise OptionError(f"Rule {number}: the records have no field `{path}`; {nearest(path, fields)}")
