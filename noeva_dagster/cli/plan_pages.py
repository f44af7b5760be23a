"""A plan for people: with its descriptions and versions, as JSON, text or Markdown."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from noeva_dagster.definition.lock import Lock
from noeva_dagster.definition.plan import Plan, plan_of
from noeva_dagster.model.errors import printable
from noeva_dagster.model.records import Kind

_OF_PIPELINE = ("name", "version", "description", "steps", "versions", "differs_from_lock")
_OF_STEP = ("name", "action", "description", "takes", "gives", "depends", "dead_letters")


def overview(lock: Lock) -> Plan:
    pipeline, plan = lock.pipeline, plan_of(lock.pipeline)
    if pipeline.is_sealed:
        names_only = [{key: step[key] for key in ("name", "action", "depends")} for step in plan["steps"]]
        plan = {key: plan[key] for key in ("dead_letters", "schedule") if key in plan} | {
            "sealed": True,
            "steps": names_only,
        }
    for step, shown in zip(pipeline.steps, plan["steps"], strict=True):
        keeps = step.refuses is not Kind.NOTHING and pipeline.on_error(step) == "dead_letter"
        shown |= {"description": pipeline.purpose(step), "takes": step.takes, "gives": step.gives}
        shown |= {"dead_letters": pipeline.dead_letters} if keeps else {}
    prose = pipeline.shown_prose
    versions = {"versions": [] if pipeline.is_sealed else lock.history(), "differs_from_lock": lock.broken_by()}
    return {"name": pipeline.name, "version": pipeline.version, **prose, **plan, **versions}


def as_text(plan: Plan) -> Iterator[str]:
    return map(printable, _text_lines(plan))


def _text_lines(plan: Plan) -> Iterator[str]:
    yield f"{plan['name']}, version {plan['version']}"
    yield from plan.get("description", "").splitlines()
    yield from (f"  {key}: {value}" for key, value in _options(plan, _OF_PIPELINE))
    for step in plan["steps"]:
        yield from ("", f"{step['name']} ({step['action']}): {_flow(step)}")
        yield from (f"  {line}" for line in step["description"].splitlines())
        yield from (f"    {key}: {value}" for key, value in _options(step, _OF_STEP))
    yield from ("", "Versions")
    for title, differences in _versions(plan):
        yield f"  {title}"
        yield from (f"    {difference}" for difference in differences)


def as_markdown(plan: Plan) -> Iterator[str]:
    yield from (f"# {plan['name']}, version {plan['version']}", "")
    yield from (_prose(plan["description"]), "") if "description" in plan else ()
    yield from _table(plan, _OF_PIPELINE)
    yield from ("```mermaid", "flowchart TD", *(f"    {line}" for line in _graph(plan)), "```", "", "## Steps", "")
    for step in plan["steps"]:
        yield from (f"### {step['name']}", "", _prose(step["description"]), "")
        yield from (f"`{step['action']}`: {_flow(step)}.", "", *_table(step, _OF_STEP))
    yield from ("## Versions", "")
    for title, differences in _versions(plan):
        yield f"- {_prose(title)}"
        yield from (f"  - {_code(difference)}" for difference in differences)


def _graph(plan: Plan) -> Iterator[str]:
    # Numbered, because a name such as `end` is a keyword of Mermaid.
    nodes = {step["name"]: f"step{number}" for number, step in enumerate(plan["steps"], 1)}
    for step in plan["steps"]:
        yield f'{nodes[step["name"]]}["{step["name"]}<br/>{step["action"]}"]'
    if "dead_letters" in plan:
        yield f'refused[("{plan["dead_letters"]}")]'
    for step in plan["steps"]:
        for earlier, _, caught in (stream.partition(".") for stream in step["depends"]):
            yield f"{nodes[earlier]} -->{'|catch|' if caught else ''} {nodes[step['name']]}"
        if "dead_letters" in step:
            yield f"{nodes[step['name']]} -.-> refused"


def _flow(step: Plan) -> str:
    parts = {"follows": ", ".join(step["depends"]), "takes": step["takes"], "gives": step["gives"]}
    parts["refuses to"] = step.get("dead_letters")
    return "; ".join(f"{verb} {what}" for verb, what in parts.items() if what and what != Kind.NOTHING) or "a start"


def _versions(plan: Plan) -> Iterator[tuple[str, list[str]]]:
    for version in plan["versions"]:
        changes = f": {version['changes']}" if version["changes"] else ""
        state = "locked" if version["locked"] else "not locked"
        yield f"{version['version']} ({state}){changes}", version["differences"]
    if plan["differs_from_lock"]:
        yield "Changed since it was locked, so it will not run:", plan["differs_from_lock"]


def _options(options: Mapping[str, Any], without: tuple[str, ...] = (), depth: int = 0) -> Iterator[tuple[str, str]]:
    """A line for each option, and for each field of a contract."""
    for key, value in options.items():
        if key in without:
            continue
        if isinstance(value, dict) and value and (depth == 0 or key == "fields"):
            yield from ((f"{key}.{inner}", text) for inner, text in _options(value, depth=depth + 1))
        else:
            yield key, _shown(value)


def _shown(value: Any) -> str:
    if isinstance(value, dict) and "type" in value:
        return ", ".join(_shown(item) if key == "type" else f"{key}: {_shown(item)}" for key, item in value.items())
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)


def _table(options: Plan, without: tuple[str, ...]) -> Iterator[str]:
    if rows := [[_code(cell).replace("|", r"\|") for cell in row] for row in _options(options, without)]:
        yield from ("| Option | Value |", "|---|---|", *(f"| {key} | {value} |" for key, value in rows), "")


def _prose(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|#&~])", r"\\\1", printable(" ".join(text.split())))


def _code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {printable(text)} {fence}" if len(fence) > 1 else f"`{printable(text)}`"
