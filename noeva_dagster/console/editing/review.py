"""The part of an editor that says what would change, and saves it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import urlencode

from starlette.responses import JSONResponse, Response

from noeva_dagster.console.editing.draft import Draft
from noeva_dagster.console.editing.forecast import forecast
from noeva_dagster.console.editing.trial import ForecastNote
from noeva_dagster.console.page_request import PageRequest
from noeva_dagster.model.errors import NoevaError
from noeva_dagster.model.records import digest
from noeva_dagster.orchestration.serving import reload_dagster
from noeva_dagster.state.run_folder import RunFolder


@dataclass
class Review:
    """Holds what `review.html` and `forecast.html` show. It is empty for a draft that is not valid."""

    changes: Sequence[str] = ()  # in words
    difference: Sequence[str] = ()
    can_be_tried: bool = False
    version: int | None = None  # the one that saving makes of a locked plan
    delivers: str | None = None  # the name of a waiting file that saving delivers
    forecast: Sequence[ForecastNote] = ()
    problem: str | None = None  # why saving failed
    saved: Literal["saved", "reloaded"] | None = None  # "reloaded" if Dagster has the change too

    @property
    def difference_digest(self) -> str:
        return digest(*self.difference)


def review_draft(
    request: PageRequest, draft: Draft, changes: Sequence[str], step: str, last_run: RunFolder | None
) -> Review:
    """Describes a valid draft. Also tries it on `last_run`, or saves it, if the visitor asked for that."""
    review = Review(changes, list(draft.difference()), can_be_tried=last_run is not None, version=draft.next_version)
    command = request.form.get("do")
    if command == "try" and last_run:
        review.forecast = forecast(draft, step, last_run.run_id)
    elif command == "save" and review.difference:
        try:
            if request.form.get("shown") != review.difference_digest:
                raise NoevaError("These are the changes as they now stand. Look at them, and save again.")
            draft.save(request.form.get("change", ""))
            review.saved = "reloaded" if reload_dagster(request.workspace.dagster) else "saved"
        except NoevaError as error:
            review.problem = str(error)
    return review


def redrawn_editor(request: PageRequest, page: str, values: Mapping[str, Any]) -> Response:
    """Answers `editor.js` with the new HTML of each part of the editor."""
    if request.form.get("do") == "try":
        templates = {"forecast": "forecast.html"}
    else:
        templates = {"editor": f"{page}_editor.html", "preview": f"{page}_preview.html", "review": "review.html"}
    return JSONResponse({part: request.html(template, **values) for part, template in templates.items()})


def leave_editor(path: str, **query: str) -> Response:
    """Tells `editor.js` to open this address."""
    return JSONResponse({"go": f"{path}?{urlencode(query)}"})
