"""The page on which a file's columns are mapped to fields."""

import re
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from pydantic import ValidationError
from starlette.responses import JSONResponse, PlainTextResponse, Response

from noeva_dagster.console.editing.draft import CHANGED_MEANWHILE, Draft
from noeva_dagster.console.editing.forecast import latest_with_input
from noeva_dagster.console.editing.forms import edited
from noeva_dagster.console.editing.review import redrawn, reviewed
from noeva_dagster.console.mapping.layout_form import SKIPS, LayoutForm
from noeva_dagster.console.mapping.mapped_field import ORIGINS, TYPES
from noeva_dagster.console.mapping.mapped_step import FIRST, NEW, OWN, MappedStep
from noeva_dagster.console.mapping.option_controls import OF_FIELDS, OF_FILES, OF_LAYOUTS
from noeva_dagster.console.mapping.proposing import Readings, proposed_form
from noeva_dagster.console.mapping.samples import Sample, SampleTable, kept_samples, sample_name, waiting_samples
from noeva_dagster.console.page_request import PageRequest
from noeva_dagster.definition.rewriting import plain
from noeva_dagster.formats.registry import ParseOptions
from noeva_dagster.model.errors import NoevaError, OptionError, UnreadableFile
from noeva_dagster.model.options import FILLED
from noeva_dagster.model.records import fields_of
from noeva_dagster.steps.parse.step import Parse
from noeva_dagster.steps.reconcile.step import Reconcile

_FOR_TEMPLATES: dict[str, Any] = {"SKIPS": SKIPS, "ORIGINS": ORIGINS, "TYPES": TYPES, "NEW": NEW, "OWN": OWN}
_FOR_TEMPLATES |= {"OF_FIELDS": OF_FIELDS, "OF_FILES": OF_FILES, "OF_LAYOUTS": OF_LAYOUTS, "sample_name": sample_name}


class _Mapping:
    def __init__(self, request: PageRequest, step: str) -> None:
        self.request, self.step = request, MappedStep(Draft(request.pipeline), step)
        self.waiting = waiting_samples(request.pipeline, step)
        self.samples = list(dict.fromkeys([*self.waiting, *kept_samples(request.pipeline, step)]))
        self.layout = request.query.get("layout", "")

    def sample(self, chosen: str) -> Sample | None:
        return Sample.named(chosen, self.request.workspace.home, self.step.parse) if chosen else None

    def opened(self) -> LayoutForm:
        """A sample leads to the layout that it fits, or else to a new one."""
        step, chosen = self.step, self.request.query.get("sample")
        if self.layout not in (*step.layouts, NEW):
            chosen = chosen or next(iter(self.samples), "")
            fits = self._layout_for(chosen) if chosen else next(iter(step.layouts), NEW)
            self.layout = fits or (step.layouts[0] if step.why_no_new_layout else NEW)
        elif not chosen:
            fitting = (each for each in self.samples if self._layout_for(each) == self.layout)
            chosen = next(iter(self.waiting) if self.layout == NEW else fitting, "")
        form = self._proposed(chosen) if self.layout == NEW else LayoutForm.of(step.written(self.layout))
        form.seen, form.sample = step.draft.seen, chosen
        return form

    def _layout_for(self, chosen: str) -> str | None:
        with suppress(NoevaError):
            return self.step.layout_for(sample) if (sample := self.sample(chosen)) else None
        return None

    def _proposed(self, chosen: str) -> LayoutForm:
        form = LayoutForm(options={"format": "csv"})
        with suppress(UnreadableFile):  # the preview says why
            form = proposed_form(sample, self.step.neighbours()) if (sample := self.sample(chosen)) else form
        stem = "-".join(re.findall(r"[^\W\d_]+", PurePosixPath(sample_name(chosen)).stem.lower()))[:40] or "layout"
        names = (stem, *(f"{stem}-{number}" for number in range(2, len(self.step.files) + 3)))
        form.name = next(name for name in names if name not in (*self.step.files, FIRST))
        if any(self._fits(form, other) for other in self.samples if other != chosen and other not in self.waiting):
            form.options["match"] = form.options.get("match") or f"(?i){stem.partition('-')[0]}"
        return form

    def _fits(self, form: LayoutForm, chosen: str) -> bool:
        """Whether another sender's file has the same columns, so that only their names can tell them apart."""
        with suppress(NoevaError, OptionError, ValidationError):
            whole = form.model_copy(update={"fields": [field for field in form.fields if field.given]})
            parse = ParseOptions.model_validate(plain(whole.written({"parse": {}})["parse"]), context=FILLED)
            if (sample := self.sample(chosen)) and parse.reader.find_header:
                return parse.reader.find_header(sample.stream, parse) is not None
        return False

    def shown(self, form: LayoutForm) -> dict[str, Any]:
        step = self.step
        values: dict[str, Any] = {
            "form": form,
            "mapped": step,
            "step": step.parse,
            "layout": self.layout,
            "waiting": self.waiting,
            **_FOR_TEMPLATES,
        }
        values |= {"samples": list(dict.fromkeys(filter(None, [*self.samples, form.sample]))), "problem": None}
        values |= {
            "table": SampleTable(),
            "read": None,
            "readings": Readings(None, {}),
            "review": {},
            "is_foreign": False,
        }
        values["known"] = step.neighbours().types if self.layout != OWN else {}
        try:
            step.draft.require_unchanged_since(form.seen)
            if sample := self.sample(form.sample):
                values |= {"table": sample.table(form.options), "readings": Readings(sample, form.options)}
                values["is_foreign"] = self.layout not in (NEW, step.layout_for(sample))
            elif self.layout == NEW:
                return values
            values |= self._tried(form, sample)
        except (NoevaError, OptionError) as error:
            values["problem"] = str(error)
        return values

    def _tried(self, form: LayoutForm, sample: Sample | None) -> dict[str, Any]:
        step, last_run = self.step, latest_with_input(self.request.pipeline, self.step.name)
        name, changes = step.write(self.layout, form, last_run)
        step.draft.pipeline()
        values: dict[str, Any] = {"saved_as": name}
        if sample:
            read = step.rows(name, sample)
            proof = (step.proof or Reconcile(name="proof", running="balance")).proof_fields
            values |= {"read": read, "fields": fields_of(read.rows), "proofs": list(read.proofs(proof))}
        review = reviewed(self.request, step.draft, changes, step.name, last_run)
        delivers = sample_name(form.sample) if form.sample in self.waiting else None
        return values | {"review": review | {"delivers": delivers}}


def _steps(request: PageRequest) -> tuple[list[Parse], Parse | None]:
    """Of several, one with layouts is likelier to be meant than a table for looking things up."""
    steps = [
        step
        for step in request.pipeline.bind().steps
        if isinstance(step, Parse) and (step.layouts or not step.types_rows)
    ]
    asked = [step for step in steps if step.name == request.query.get("step", step.name)]
    return steps, min(asked, key=lambda step: not step.layouts, default=None)


def mapping_page(request: PageRequest) -> Response:
    steps, step = _steps(request)
    if step is None:
        return request.render("mapping.html", steps=steps, step=None, form=None)
    mapping = _Mapping(request, step.name)
    return request.render("mapping.html", steps=steps, **mapping.shown(mapping.opened()))


def mapping_changed(request: PageRequest) -> Response:
    if (step := _steps(request)[1]) is None:
        raise NoevaError("The pipeline has no such mapping.")
    mapping, form = _Mapping(request, step.name), edited(LayoutForm, request.form)
    if (layout := mapping.layout or OWN) not in (*mapping.step.layouts, NEW):
        raise NoevaError(CHANGED_MEANWHILE)
    mapping.layout = layout
    values = mapping.shown(form)
    if values["review"].get("saved") and values["review"]["delivers"]:
        request.workspace.launch(request.pipeline, "replay")
        return JSONResponse({"go": f"{request.base}?saved={values['review']['saved']}"})
    return redrawn(request, "mapping", values, step=step.name, layout=values.get("saved_as", ""), sample=form.sample)


def upload_sample(request: PageRequest) -> Response:
    """No run names it, so the next `gc` removes it."""
    return PlainTextResponse(request.workspace.home.blobs.keep([request.body]).sha256)
