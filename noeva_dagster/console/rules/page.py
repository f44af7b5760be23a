"""The page on which a `rules` step is built."""

from starlette.responses import Response

from noeva_dagster.console.editing.forms import edited_form
from noeva_dagster.console.editing.review import leave_editor, redrawn_editor
from noeva_dagster.console.page_request import PageRequest
from noeva_dagster.console.rules.choices import CHANGES, NEW_FIELD, TESTS, WITHOUT_VALUE
from noeva_dagster.console.rules.editor import RulesEditor, RulesForm
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.model.errors import NoevaError
from noeva_dagster.steps.rules import Rules

_FOR_TEMPLATES = {"TESTS": TESTS, "WITHOUT_VALUE": WITHOUT_VALUE, "CHANGES": CHANGES, "NEW_FIELD": NEW_FIELD}


def rules_page(request: PageRequest) -> Response:
    steps = _rules_steps(request.pipeline)
    step = _chosen_step(request, steps)
    editor = RulesEditor(request, step) if step else None
    if editor is None or editor.last_run is None:
        return request.render("rules.html", steps=steps, step=step, form=None)
    view = editor.view(editor.first_form())
    return request.render("rules.html", steps=steps, **vars(view), **_FOR_TEMPLATES)


def rules_changed(request: PageRequest) -> Response:
    step = _chosen_step(request, _rules_steps(request.pipeline))
    if step is None:
        raise NoevaError("The pipeline has no such rules.")
    view = RulesEditor(request, step).view(edited_form(RulesForm, request.form))
    if view.review.saved:
        return leave_editor(f"{request.base}/rules", step=step.name, saved=view.review.saved)
    return redrawn_editor(request, "rules", vars(view) | _FOR_TEMPLATES)


def _rules_steps(pipeline: Pipeline) -> list[Rules]:
    return [step for step in pipeline.steps if isinstance(step, Rules)]


def _chosen_step(request: PageRequest, steps: list[Rules]) -> Rules | None:
    if "step" in request.query:
        return next((step for step in steps if step.name == request.query["step"]), None)
    return steps[0] if steps else None
