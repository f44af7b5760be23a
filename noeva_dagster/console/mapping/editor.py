"""What the mapping page shows of one `parse` step: which layout and sample, and what the form makes of that."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from pydantic import ValidationError

from noeva_dagster.console.editing.draft import Draft
from noeva_dagster.console.editing.forecast import latest_with_input
from noeva_dagster.console.editing.review import Review, review_draft
from noeva_dagster.console.mapping.drafting import FIRST_LAYOUT, add_layout, change_layout
from noeva_dagster.console.mapping.layout_form import LayoutForm
from noeva_dagster.console.mapping.layout_writing import written_layout
from noeva_dagster.console.mapping.mapped_step import INLINE, NEW_LAYOUT, MappedStep
from noeva_dagster.console.mapping.proposing import proposed_form
from noeva_dagster.console.mapping.readings import ColumnReadings
from noeva_dagster.console.mapping.sample_rows import ProofNote, SampleRows
from noeva_dagster.console.mapping.samples import Sample, SampleTable
from noeva_dagster.console.mapping.stored_samples import load_sample, recent_samples, sample_name, waiting_samples
from noeva_dagster.console.page_request import PageRequest
from noeva_dagster.definition.rewriting import plain
from noeva_dagster.formats.registry import ParseOptions
from noeva_dagster.model.errors import NoevaError, OptionError, UnreadableFile
from noeva_dagster.model.options import FILLED
from noeva_dagster.steps.parse.step import Parse
from noeva_dagster.steps.reconcile.step import Reconcile

_MAX_PROPOSED_NAME = 40  # characters


@dataclass
class MappingView:
    """Each attribute is a variable of the mapping page's templates."""

    mapped: MappedStep
    step: Parse
    layout: str
    form: LayoutForm
    samples: list[str]  # the ids of those to choose from
    waiting: list[str]  # the ids of those that the step could not read
    known_names: Collection[str]  # the fields of the step's layouts
    table: SampleTable = field(default_factory=SampleTable)
    readings: ColumnReadings = field(default_factory=ColumnReadings)
    is_foreign: bool = False  # the sample does not fit the layout as it is saved
    preview: SampleRows | None = None
    proofs: Sequence[ProofNote] = ()
    review: Review = field(default_factory=Review)
    problem: str | None = None

    @property
    def saved_as(self) -> str:
        return self.form.name if self.layout == NEW_LAYOUT else self.layout


class MappingEditor:
    def __init__(self, request: PageRequest, step: str) -> None:
        self._request = request
        self._step = MappedStep(Draft(request.pipeline), step)
        self._waiting = waiting_samples(request.pipeline, step)
        self._samples = list(dict.fromkeys([*self._waiting, *recent_samples(request.pipeline, step)]))

    def has_layout(self, layout: str) -> bool:
        return layout == NEW_LAYOUT or layout in self._step.layouts

    def opening(self, layout: str, sample_id: str) -> tuple[str, str]:
        """Returns the layout and the sample to open. Where the address names only one, the other is one that fits."""
        if self.has_layout(layout):
            return layout, sample_id or self._sample_for(layout)
        if not sample_id and not self._samples:
            layout = next(iter(self._step.layouts), NEW_LAYOUT)
            return layout, ""
        sample_id = sample_id or self._samples[0]
        fitting_layout = self._layout_for(sample_id)
        if fitting_layout:
            return fitting_layout, sample_id
        if self._step.why_no_new_layout:
            return self._step.layouts[0], sample_id
        return NEW_LAYOUT, sample_id

    def first_form(self, layout: str, sample_id: str) -> LayoutForm:
        form = self._proposal(sample_id) if layout == NEW_LAYOUT else LayoutForm.of(self._step.written(layout))
        form.seen = self._step.draft.saved_digest
        form.sample = sample_id
        return form

    def view(self, layout: str, form: LayoutForm) -> MappingView:
        """Puts the form into the draft, and says what comes of it. This saves it, if the visitor asked for that."""
        step = self._step
        samples = list(self._samples)
        if form.sample and form.sample not in samples:  # it was uploaded
            samples.append(form.sample)
        known_names = [] if layout == INLINE else list(step.known_fields().types)
        view = MappingView(step, step.parse, layout, form, samples, self._waiting, known_names)
        try:
            step.draft.require_unchanged_since(form.seen)
            sample = self._sample(form.sample) if form.sample else None
            if sample:
                view.table = sample.table(form.options)
                view.readings = ColumnReadings.of(sample, form.options)
                view.is_foreign = layout not in (NEW_LAYOUT, step.layout_for(sample))
            if sample or layout != NEW_LAYOUT:  # a new layout starts from a sample
                self._add_preview_and_review(view, sample)
        except (NoevaError, OptionError) as error:
            view.problem = str(error)
        return view

    def _add_preview_and_review(self, view: MappingView, sample: Sample | None) -> None:
        step = self._step
        last_run = latest_with_input(self._request.pipeline, step.name)
        if view.layout == NEW_LAYOUT:
            changes = add_layout(step, view.form)
        else:
            changes = change_layout(step, view.layout, view.form, last_run)
        step.draft.pipeline()  # raises if the draft is not valid
        if sample:
            rows = step.sample_rows(view.saved_as, sample)
            reconcile = step.reconcile or Reconcile(name="proof", running="balance")
            view.proofs = rows.proofs(reconcile.proof_fields)
            view.preview = rows
        view.review = review_draft(self._request, step.draft, changes, step.name, last_run)
        if view.form.sample in self._waiting:
            view.review.delivers = sample_name(view.form.sample)

    def _sample(self, sample_id: str) -> Sample:
        return load_sample(sample_id, self._request.workspace.home, self._step.parse)

    def _layout_for(self, sample_id: str) -> str | None:
        try:
            return self._step.layout_for(self._sample(sample_id))
        except NoevaError:
            return None

    def _sample_for(self, layout: str) -> str:
        if layout == NEW_LAYOUT:
            return self._waiting[0] if self._waiting else ""
        return next((sample_id for sample_id in self._samples if self._layout_for(sample_id) == layout), "")

    def _proposal(self, sample_id: str) -> LayoutForm:
        form = LayoutForm(options={"format": "csv"})
        if sample_id:
            with suppress(UnreadableFile):  # the preview says why
                form = proposed_form(self._sample(sample_id), self._step.known_fields())
        words = re.findall(r"[^\W\d_]+", PurePosixPath(sample_name(sample_id)).stem.lower())
        stem = "-".join(words)[:_MAX_PROPOSED_NAME] or "layout"
        form.name = _unused_name(stem, taken=[*self._step.layout_paths, FIRST_LAYOUT])

        # If another sender's file has the same columns, only the files' names can tell them apart.
        of_other_senders = [other for other in self._samples if other != sample_id and other not in self._waiting]
        if not form.options.get("match") and any(self._finds_header(form, other) for other in of_other_senders):
            first_word = stem.partition("-")[0]
            form.options["match"] = f"(?i){first_word}"
        return form

    def _finds_header(self, form: LayoutForm, sample_id: str) -> bool:
        complete = form.model_copy(update={"fields": [field for field in form.fields if field.origin_text]})
        try:
            layout = plain(written_layout(complete, self._step.written(NEW_LAYOUT)))
            parse = ParseOptions.model_validate(layout["parse"], context=FILLED)
            if parse.reader.find_header is None:
                return False
            return parse.reader.find_header(self._sample(sample_id).stream, parse) is not None
        except (NoevaError, OptionError, ValidationError):
            return False


def _unused_name(stem: str, taken: Collection[str]) -> str:
    name = stem
    number = 1
    while name in taken:
        number += 1
        name = f"{stem}-{number}"
    return name
