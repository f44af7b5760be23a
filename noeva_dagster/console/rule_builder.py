"""The page on which a `rules` step is built."""

import json
import textwrap
from collections.abc import Iterator
from typing import Any

import polars as pl
from pydantic import BaseModel
from starlette.responses import Response

from noeva_dagster.console.drawn_rules import CHANGES, TESTS, WITHOUT_VALUE, DrawnRule, Types
from noeva_dagster.console.forms import edited, redrawn
from noeva_dagster.console.page_request import PageRequest
from noeva_dagster.console.rule_preview import Preview, catalogue, latest_with_input, shrinkages
from noeva_dagster.console.saving import Draft, reviewed
from noeva_dagster.model.documents import json_text, read_json
from noeva_dagster.model.errors import NoevaError, OptionError
from noeva_dagster.model.records import fields_of
from noeva_dagster.security.vault import Secrets
from noeva_dagster.steps.rules import Rules, rules_from


class _Form(BaseModel):
    seen: str
    rules: list[DrawnRule] = []


class _Builder:
    def __init__(self, request: PageRequest, step: Rules) -> None:
        self.request, self.step = request, step
        self.draft = Draft(request.pipeline, *step.attachments())
        self.folder = latest_with_input(request.pipeline, step.name)
        streams = request.pipeline.graph.inputs(step.name)
        self.rows = catalogue(self.folder.path, *streams).clone() if self.folder else pl.DataFrame()
        self.types: Types = {name: self.rows.schema[name] for name in fields_of(self.rows)}
        self._file = request.pipeline.folder / step.rules_file if step.rules_file else None
        self._document = read_json(self.draft.texts[self._file]) if self._file else self.draft.step(step.name)

    @property
    def written(self) -> list[dict[str, Any]]:
        return list(self._document["rules"] if isinstance(self._document, dict) else self._document)

    def shown(self, form: _Form) -> dict[str, Any]:
        made = [change.field for rule in form.rules for change in rule.changes if change.field]
        values = {"form": form, "step": self.step, "fields": list(dict.fromkeys([*self.types, *made]))}
        values |= {"TESTS": TESTS, "WITHOUT_VALUE": WITHOUT_VALUE, "CHANGES": CHANGES, "types": self.types}
        try:
            self.draft.require_unchanged_since(form.seen)
            return values | {"problem": None} | self._tried([self._rule(form, at) for at in range(len(form.rules))])
        except (NoevaError, OptionError) as error:
            return values | {"problem": str(error), "review": {}}

    def _rule(self, form: _Form, at: int) -> dict[str, Any]:
        try:
            return form.rules[at].rule(self.types)
        except OptionError as mistake:
            raise OptionError(f"Rule {at + 1}: {mistake}") from None

    def _tried(self, written: list[dict[str, Any]]) -> dict[str, Any]:
        if self._file:
            rules = rules_from(read_json(json_text(written)))
            if json_text(written) != json_text(self.written):
                self.draft.texts[self._file] = self._as_file(written)
        else:
            self.draft.change(self.step.name, {"rules": written})
            step = self.draft.pipeline().graph.steps[self.step.name]
            assert isinstance(step, Rules)
            rules = step.rules or []
        preview = Preview.of(rules, self.rows)
        guards = shrinkages(self.request.pipeline, self.step.name, self.folder, preview.applied) if self.folder else ()
        return {
            "total": self.rows.height,
            "kept": int(preview.applied.alive.sum()),
            "effects": preview.effects,
            "guards": list(guards),
            "masked": Secrets(self.request.workspace.home).masks.text,
            "review": reviewed(self.request, self.draft),
        }

    def _as_file(self, written: list[dict[str, Any]]) -> str:
        """A rule a line; one that was there already keeps its text."""
        assert self._file
        old = {json_text(read_json(text)): text for text in _rule_texts(self.draft.texts[self._file])}
        listed = "[\n" + ",\n".join(f"  {old.get(text, text)}" for text in map(json_text, written)) + "\n]"
        if not isinstance(self._document, dict):
            return listed + "\n"
        entries = (f"{json_text(k)}: {listed if k == 'rules' else json_text(v)}" for k, v in self._document.items())
        return "{\n" + textwrap.indent(",\n".join(entries), "  ") + "\n}\n"


def _rule_texts(text: str) -> Iterator[str]:
    """Of a file that is a list."""
    end = 0
    while text.lstrip().startswith("[") and (start := text.find("{", end)) >= 0:
        end = json.JSONDecoder().raw_decode(text, start)[1]
        yield text[start:end]


def _steps(request: PageRequest) -> tuple[list[Rules], Rules | None]:
    steps = [step for step in request.pipeline.steps if isinstance(step, Rules)]
    return steps, next((step for step in steps if step.name == request.query.get("step", step.name)), None)


def rules_page(request: PageRequest) -> Response:
    steps, step = _steps(request)
    if step is None or (builder := _Builder(request, step)).folder is None:
        return request.render("rules.html", steps=steps, step=step, form=None)
    form = _Form(seen=builder.draft.seen, rules=[DrawnRule.of(rule, builder.types) for rule in builder.written])
    return request.render("rules.html", steps=steps, **builder.shown(form))


def rules_changed(request: PageRequest) -> Response:
    if (step := _steps(request)[1]) is None:
        raise NoevaError("The pipeline has no such `rules` step.")
    return redrawn(request, "rules", step.name, _Builder(request, step).shown(edited(_Form, request.form)))
