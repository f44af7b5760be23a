"""The page on which a file's columns are mapped to a `parse` step's fields, and to the contract that follows it."""

import io
from typing import Any, get_args

import polars as pl
from pydantic import BaseModel
from starlette.responses import PlainTextResponse, Response

from noeva_dagster.console.forms import edited, redrawn
from noeva_dagster.console.mapped_fields import MappedField, as_columns, as_contract, described, fields_in, readings_of
from noeva_dagster.console.page_request import PageRequest
from noeva_dagster.console.samples import Sample, kept_samples
from noeva_dagster.console.saving import Draft, reviewed
from noeva_dagster.contracts.field import FieldType
from noeva_dagster.engine.reasons import RefusalCounter
from noeva_dagster.model.errors import NoevaError, OptionError
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.model.records import FILE, LINE, ORIGIN, alike, fields_of, take
from noeva_dagster.steps.parse.step import Parse
from noeva_dagster.steps.validate import Validate

_OPTIONS = ("delimiter", "encoding", "sheet", "header")
_ROWS_SHOWN = 8


class _Form(BaseModel):
    seen: str
    sample: str = ""
    options: dict[str, str] = {}
    fields: list[MappedField] = []


class _Mapping:
    def __init__(self, request: PageRequest, parse: Parse) -> None:
        self.request, self.parse, self.draft = request, parse, Draft(request.pipeline)
        graph = request.pipeline.graph
        readers = (step for step in graph.steps.values() if parse.name in graph.inputs(step.name))
        self.contract = next((step for step in readers if isinstance(step, Validate)), None)
        self.written = self.draft.step(parse.name)
        self.types = self.draft.step(self.contract.name).get("fields") if self.contract else None
        self.samples = kept_samples(request.pipeline, parse)

    def form(self) -> _Form:
        options = {
            name: as_text(self.written.get(name)) for name in _OPTIONS if name in self.parse.reader.options.model_fields
        }
        fields = fields_in(self.parse.sources, self.types or {})
        return _Form(seen=self.draft.seen, sample=next(reversed(self.samples), ""), options=options, fields=fields)

    def shown(self, form: _Form) -> dict[str, Any]:
        values: dict[str, Any] = {"form": form, "step": self.parse, "sample": None, "readings": {}, "review": {}}
        values |= {"samples": list(dict.fromkeys(filter(None, [*self.samples, form.sample]))), "problem": None}
        values |= {"types": get_args(FieldType) if self.types else (), "parsed": None, "described": described}
        try:
            self.draft.require_unchanged_since(form.seen)
            self._change_options(form)
            if form.sample:
                parse = self._drafted()[0]
                values["sample"] = Sample.named(form.sample, self.request.workspace.home, parse)
                values["sample"].look(parse)
            self._change_fields(form)
            if form.sample:
                values |= self._parsed(values["sample"], form)
            values["review"] = reviewed(self.request, self.draft)
        except (NoevaError, OptionError) as error:
            values["problem"] = str(error)
        return values

    def _change_options(self, form: _Form) -> None:
        old = self.form().options
        new = {name: form.options.get(name, was) for name, was in old.items()}
        typed = {
            name: int(text) if text.isdecimal() else {"false": False}.get(text, text) for name, text in new.items()
        }
        self.draft.change(
            self.parse.name, {name: typed[name] if new[name] else None for name in old if new[name] != old[name]}
        )

    def _change_fields(self, form: _Form) -> None:
        if (columns := as_columns(form.fields)) != self.parse.sources:
            self.draft.change(self.parse.name, {"columns": columns or None})
        if self.contract and self.types:
            self.draft.change(self.contract.name, {"fields": as_contract(form.fields, self.types)})
        self._drafted()

    def _drafted(self) -> tuple[Parse, Validate | None]:
        steps: dict[str, Any] = self.draft.pipeline().graph.steps
        return steps[self.parse.name], self.contract and steps[self.contract.name]

    def _parsed(self, sample: Sample, form: _Form) -> dict[str, Any]:
        parse, contract = self._drafted()
        found = parse.read_rows(io.BytesIO(sample.content))
        if found.problem:
            raise NoevaError(f"The whole file would be refused: {found.problem}")
        place = {FILE: pl.lit(sample.name), ORIGIN: pl.lit("")}
        rows = pl.concat(alike(found.passed or [pl.DataFrame({LINE: []})]), how="diagonal").with_columns(**place)
        refused, readings = [part.with_columns(**place) for part in found.refused], readings_of(rows, form.fields)
        if contract and rows.height:
            # A field of the file itself, such as a named group of `match`, is not in a sample.
            absent = [each.name for each in form.fields if not each.source and each.name not in rows.columns]
            fields = {
                k: v
                for k, v in (contract.fields or {}).items()
                if not set(v.sources(k)) & set(absent) - {*rows.columns}
            }
            verdict = contract.model_copy(update={"fields": fields or contract.fields}).verdict(
                rows, self.request.pipeline.code_folder
            )
            refused.append(verdict.refused(rows))
            rows = verdict.values.with_columns(take(rows.select(LINE), verdict.passed))
        refusals = RefusalCounter().add(refused)
        parsed = {"fields": fields_of(rows), "rows": rows.head(_ROWS_SHOWN).to_dicts(), "passed": rows.height}
        return {
            "readings": readings,
            "parsed": parsed | {"refused": refusals.count, "reasons": refusals.commonest_reasons()},
        }


def _steps(request: PageRequest) -> tuple[list[Parse], Parse | None]:
    steps = [step for step in request.pipeline.bind().steps if isinstance(step, Parse) and not step.types_rows]
    return steps, next((step for step in steps if step.name == request.query.get("step", step.name)), None)


def mapping_page(request: PageRequest) -> Response:
    steps, step = _steps(request)
    if step is None:
        return request.render("mapping.html", steps=steps, step=None, form=None)
    mapping = _Mapping(request, step)
    return request.render("mapping.html", steps=steps, **mapping.shown(mapping.form()))


def mapping_changed(request: PageRequest) -> Response:
    if (step := _steps(request)[1]) is None:
        raise NoevaError("The pipeline has no such `parse` step.")
    return redrawn(request, "mapping", step.name, _Mapping(request, step).shown(edited(_Form, request.form)))


def upload_sample(request: PageRequest) -> Response:
    """No run names it, so the next `gc` removes it."""
    return PlainTextResponse(request.workspace.home.blobs.keep([request.body]).sha256)
