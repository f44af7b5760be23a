"""The page on which a file's columns are mapped to fields."""

from starlette.responses import PlainTextResponse, Response

from noeva_dagster.console.editing.draft import CHANGED_MEANWHILE
from noeva_dagster.console.editing.forms import edited_form
from noeva_dagster.console.editing.review import leave_editor, redrawn_editor
from noeva_dagster.console.mapping.editor import MappingEditor
from noeva_dagster.console.mapping.layout_form import SKIPS, LayoutForm
from noeva_dagster.console.mapping.mapped_field import ORIGINS, TYPES
from noeva_dagster.console.mapping.mapped_step import INLINE, NEW_LAYOUT
from noeva_dagster.console.mapping.option_controls import FIELD_OPTIONS, FILE_OPTIONS, LAYOUT_OPTIONS
from noeva_dagster.console.mapping.stored_samples import sample_name
from noeva_dagster.console.page_request import PageRequest
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.model.errors import NoevaError
from noeva_dagster.steps.parse.step import Parse

_FOR_TEMPLATES = {
    "SKIPS": SKIPS,
    "ORIGINS": ORIGINS,
    "TYPES": TYPES,
    "NEW_LAYOUT": NEW_LAYOUT,
    "INLINE": INLINE,
    "FIELD_OPTIONS": FIELD_OPTIONS,
    "FILE_OPTIONS": FILE_OPTIONS,
    "LAYOUT_OPTIONS": LAYOUT_OPTIONS,
    "sample_name": sample_name,
}


def mapping_page(request: PageRequest) -> Response:
    steps = _mappable_steps(request.pipeline)
    step = _chosen_step(request, steps)
    if step is None:
        return request.render("mapping.html", steps=steps, step=None, form=None)
    editor = MappingEditor(request, step.name)
    layout, sample_id = editor.opening(request.query.get("layout", ""), request.query.get("sample", ""))
    view = editor.view(layout, editor.first_form(layout, sample_id))
    return request.render("mapping.html", steps=steps, **vars(view), **_FOR_TEMPLATES)


def mapping_changed(request: PageRequest) -> Response:
    step = _chosen_step(request, _mappable_steps(request.pipeline))
    if step is None:
        raise NoevaError("The pipeline has no such mapping.")
    editor = MappingEditor(request, step.name)
    form = edited_form(LayoutForm, request.form)
    layout = request.query.get("layout") or INLINE
    if not editor.has_layout(layout):
        raise NoevaError(CHANGED_MEANWHILE)
    view = editor.view(layout, form)
    if not view.review.saved:
        return redrawn_editor(request, "mapping", vars(view) | _FOR_TEMPLATES)
    if view.review.delivers:
        request.workspace.launch(request.pipeline, "replay")
        return leave_editor(request.base, saved=view.review.saved)
    return leave_editor(
        f"{request.base}/mapping", step=step.name, layout=view.saved_as, sample=form.sample, saved=view.review.saved
    )


def upload_sample(request: PageRequest) -> Response:
    """Stores the file and answers with its hash. No run names it, so the next `gc` removes it."""
    blob = request.workspace.home.blobs.keep([request.body])
    return PlainTextResponse(blob.sha256)


def _mappable_steps(pipeline: Pipeline) -> list[Parse]:
    parsers = [step for step in pipeline.bind().steps if isinstance(step, Parse)]
    return [step for step in parsers if step.layouts or not step.types_rows]


def _chosen_step(request: PageRequest, steps: list[Parse]) -> Parse | None:
    if "step" in request.query:
        return next((step for step in steps if step.name == request.query["step"]), None)
    # One with layouts is likelier to be meant than a table for looking things up.
    candidates = [step for step in steps if step.layouts] or steps
    return candidates[0] if candidates else None
