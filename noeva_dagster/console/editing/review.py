"""The part of an editor that says what would change, and saves it."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlencode

from starlette.responses import JSONResponse, Response

from noeva_dagster.console.editing.draft import Draft
from noeva_dagster.console.editing.forecast import forecast
from noeva_dagster.console.page_request import PageRequest
from noeva_dagster.model.errors import NoevaError
from noeva_dagster.model.records import digest
from noeva_dagster.orchestration.serving import reload_dagster
from noeva_dagster.state.run_folder import RunFolder


def reviewed(
    request: PageRequest, draft: Draft, changes: Sequence[str], step: str, tried_on: RunFolder | None
) -> dict[str, Any]:
    """What `review.html` shows of a draft that is valid. It is tried, or saved, if the visitor asked for that."""
    difference, problem, command = list(draft.difference()), None, request.form.get("do")
    shown = digest(*difference)
    if command == "try":
        return {"forecast": forecast(draft, step, tried_on.run_id) if tried_on else []}
    if command == "save" and difference:
        try:
            if request.form.get("shown") != shown:
                raise NoevaError("These are the changes as they now stand. Look at them, and save again.")
            draft.save(request.form.get("change", ""))
            return {"saved": "reloaded" if reload_dagster(request.workspace.dagster) else "saved"}
        except NoevaError as error:
            problem = str(error)
    review = {"changes": changes, "difference": difference, "shown": shown, "can_be_tried": tried_on is not None}
    return review | {"version": draft.next_version, "problem": problem}


def redrawn(request: PageRequest, page: str, values: Mapping[str, Any], **place: str) -> Response:
    """The parts of an editor, or where to go once it has saved."""
    if saved := values["review"].get("saved"):
        return JSONResponse({"go": f"{request.base}/{page}?{urlencode(place | {'saved': saved})}"})
    templates = {"editor": f"{page}_editor.html", "preview": f"{page}_preview.html", "review": "review.html"}
    if request.form.get("do") == "try":
        templates = {"forecast": "forecast.html"}
    return JSONResponse({part: bytes(request.render(name, **values).body).decode() for part, name in templates.items()})
