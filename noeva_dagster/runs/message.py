"""A run in words, for someone who was not watching."""

import shlex
from collections.abc import Iterator

from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.run_context import Message
from noeva_dagster.model.errors import counted, cut, printable
from noeva_dagster.state.console import last_address
from noeva_dagster.state.summary import Summary


def of_run(pipeline: Pipeline, summary: Summary) -> Message:
    refused = f", with {counted(summary.dead_letters, 'refused record')}" if summary.dead_letters else ""
    opening = f"Run {(summary.run_id or '')[:8]} of {pipeline.name}: {summary.status}{refused}."
    return about(pipeline, summary.status, opening, *_findings(summary))


def about(pipeline: Pipeline, status: str, *lines: str) -> Message:
    prose, advice = pipeline.shown_prose, []
    if status != "success":
        advice = [
            f"{label}: {prose[key]}" for key, label in (("runbook", "What to do"), ("owner", "Owner")) if key in prose
        ]
    if address := last_address(pipeline.home):
        advice.append(f"Details: {address}/projects/{pipeline.name}")
    elif pipeline.file:
        advice.append(f"Details: noeva runs {shlex.quote(str(pipeline.file))}")
    text = "\n".join(printable(cut(line, 500)) for line in lines)
    return Message(status, f"{pipeline.name}: {status}", "\n\n".join(filter(None, [text, "\n".join(advice)])))


def _findings(summary: Summary) -> Iterator[str]:
    yield from (summary.error or "").splitlines()[:5]
    yield from (summary.waiting or [])[:5]
    for step in summary.steps:
        if step.error:
            yield f"{step.name} failed: {step.error}"
        if step.tolerated:
            yield f"{step.name} {step.tolerated}"
        for headline, examples in step.refusals():
            yield headline
            yield from (f"    such as {example}" for example in examples[:1])
        yield from (f"{step.name}: {warning}" for warning in (step.warnings or [])[:3])
