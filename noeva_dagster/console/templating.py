"""The Jinja environment, with the filters and names that every template may use."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

import jinja2

from noeva_dagster.console.wording import in_plain_words
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.step import Step
from noeva_dagster.model.errors import counted, cut
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.steps.parse.step import Parse
from noeva_dagster.steps.reconcile.step import Reconcile
from noeva_dagster.steps.rules import Rules

PAGE_SIZE = 50


@dataclass(frozen=True)
class _Tab:
    path: str
    title: str
    needs: type[Step] | None = None  # a pipeline with no such step has no such tab


_TABS = [
    _Tab("", "Status"),
    _Tab("triage", "Refused records"),
    _Tab("statements", "Statements", needs=Reconcile),
    _Tab("search", "Find"),
    _Tab("history", "History"),
    _Tab("mapping", "Mapping", needs=Parse),
    _Tab("rules", "Rules", needs=Rules),
]


def _tabs_of(pipeline: Pipeline) -> list[_Tab]:
    return [tab for tab in _TABS if tab.needs is None or any(isinstance(step, tab.needs) for step in pipeline.steps)]


def _short_text(value: Any, length: int = 300) -> str:
    return cut(as_text(value), length)


def _local_time(moment: datetime) -> str:
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=UTC)
    return f"{moment.astimezone():%Y-%m-%d %H:%M}"


def _query_string(**values: Any) -> str:
    return "?" + urlencode(values, doseq=True)


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("noeva_dagster.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {
    "number": "{:,}".format,
    "counted": counted,
    "text": _short_text,
    "whole": as_text,
    "plain": in_plain_words,
    "clock": _local_time,
}
TEMPLATES.globals |= {"query": _query_string, "tabs_of": _tabs_of, "PAGE_SIZE": PAGE_SIZE, "zip": zip}
