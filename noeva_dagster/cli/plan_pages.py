"""A plan for people: with its descriptions and versions, as JSON, text or Markdown."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from noeva_dagster.definition.lock import Lock
from noeva_dagster.definition.plan import Plan, plan_of
from noeva_dagster.model.errors import printable
from noeva_dagster.model.records import Kind

# These keys have their own place on a page, and are not listed among the options.
_PIPELINE_HEADINGS = ("name", "version", "description", "steps", "versions", "differs_from_lock")
_STEP_HEADINGS = ("name", "action", "description", "takes", "gives", "depends", "dead_letters")


def overview(lock: Lock) -> Plan:
    pipeline = lock.pipeline
    plan = plan_of(pipeline)
    if pipeline.is_sealed:
        plan = _outline(plan)
    for step, shown in zip(pipeline.steps, plan["steps"], strict=True):
        shown |= {"description": pipeline.purpose(step), "takes": step.takes, "gives": step.gives}
        if step.refuses is not Kind.NOTHING and pipeline.on_error(step) == "dead_letter":
            shown["dead_letters"] = pipeline.dead_letters
    return {
        "name": pipeline.name,
        "version": pipeline.version,
        **pipeline.shown_prose,
        **plan,
        "versions": [] if pipeline.is_sealed else lock.history(),
        "differs_from_lock": lock.broken_by(),
    }


def _outline(plan: Plan) -> Plan:
    """Returns as much of a plan as a sealed pipeline shows."""
    outline: Plan = {key: plan[key] for key in ("dead_letters", "schedule") if key in plan}
    outline["sealed"] = True
    outline["steps"] = [{key: step[key] for key in ("name", "action", "depends")} for step in plan["steps"]]
    return outline


def as_text(plan: Plan) -> Iterator[str]:
    return map(printable, _text_lines(plan))


def _text_lines(plan: Plan) -> list[str]:
    lines = [f"{plan['name']}, version {plan['version']}"]
    lines += plan.get("description", "").splitlines()
    lines += [f"  {key}: {value}" for key, value in _options(plan, _PIPELINE_HEADINGS)]
    for step in plan["steps"]:
        lines += ["", f"{step['name']} ({step['action']}): {_flow(step)}"]
        lines += [f"  {line}" for line in step["description"].splitlines()]
        lines += [f"    {key}: {value}" for key, value in _options(step, _STEP_HEADINGS)]
    lines += ["", "Versions"]
    for title, differences in _versions(plan):
        lines.append(f"  {title}")
        lines += [f"    {difference}" for difference in differences]
    return lines


def as_markdown(plan: Plan) -> list[str]:
    lines = [f"# {plan['name']}, version {plan['version']}", ""]
    if "description" in plan:
        lines += [_prose(plan["description"]), ""]
    lines += _table(plan, _PIPELINE_HEADINGS)
    lines += ["```mermaid", "flowchart TD"]
    lines += [f"    {line}" for line in _graph(plan)]
    lines += ["```", "", "## Steps", ""]
    for step in plan["steps"]:
        lines += [f"### {step['name']}", ""]
        lines += [_prose(step["description"]), ""]
        lines += [f"`{step['action']}`: {_flow(step)}.", ""]
        lines += _table(step, _STEP_HEADINGS)
    lines += ["## Versions", ""]
    for title, differences in _versions(plan):
        lines.append(f"- {_prose(title)}")
        lines += [f"  - {_code(difference)}" for difference in differences]
    return lines


def _graph(plan: Plan) -> Iterator[str]:
    # Numbered, because a name such as `end` is a keyword of Mermaid.
    nodes = {step["name"]: f"step{number}" for number, step in enumerate(plan["steps"], 1)}
    for step in plan["steps"]:
        yield f'{nodes[step["name"]]}["{step["name"]}<br/>{step["action"]}"]'
    if "dead_letters" in plan:
        yield f'refused[("{plan["dead_letters"]}")]'
    for step in plan["steps"]:
        for stream in step["depends"]:
            upstream, _, ending = stream.partition(".")
            arrow = "-->|catch|" if ending else "-->"
            yield f"{nodes[upstream]} {arrow} {nodes[step['name']]}"
        if "dead_letters" in step:
            yield f"{nodes[step['name']]} -.-> refused"


def _flow(step: Plan) -> str:
    parts = {
        "follows": ", ".join(step["depends"]),
        "takes": step["takes"],
        "gives": step["gives"],
        "refuses to": step.get("dead_letters"),
    }
    phrases = [f"{verb} {what}" for verb, what in parts.items() if what and what != Kind.NOTHING]
    return "; ".join(phrases) or "a start"


def _versions(plan: Plan) -> Iterator[tuple[str, list[str]]]:
    for version in plan["versions"]:
        changes = f": {version['changes']}" if version["changes"] else ""
        state = "locked" if version["locked"] else "not locked"
        yield f"{version['version']} ({state}){changes}", version["differences"]
    if plan["differs_from_lock"]:
        yield "Changed since it was locked, so it will not run:", plan["differs_from_lock"]


def _options(options: Mapping[str, Any], without: tuple[str, ...] = (), depth: int = 0) -> Iterator[tuple[str, str]]:
    """Yields a name and a text for each option, and for each field of a contract."""
    for key, value in options.items():
        if key in without:
            continue
        if isinstance(value, dict) and value and (depth == 0 or key == "fields"):
            for inner_key, text in _options(value, depth=depth + 1):
                yield f"{key}.{inner_key}", text
        else:
            yield key, _shown(value)


def _shown(value: Any) -> str:
    if isinstance(value, dict) and "type" in value:
        return ", ".join(_shown_term(key, term) for key, term in value.items())
    if isinstance(value, str) and value:
        return value
    return json.dumps(value, ensure_ascii=False)


def _shown_term(key: str, value: Any) -> str:
    """A field's type speaks for itself, and its other terms need their names."""
    return _shown(value) if key == "type" else f"{key}: {_shown(value)}"


def _table(options: Plan, without: tuple[str, ...]) -> list[str]:
    rows = [f"| {_cell(key)} | {_cell(value)} |" for key, value in _options(options, without)]
    if not rows:
        return []
    return ["| Option | Value |", "|---|---|", *rows, ""]


def _cell(text: str) -> str:
    return _code(text).replace("|", r"\|")


def _prose(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|#&~])", r"\\\1", printable(" ".join(text.split())))


def _code(text: str) -> str:
    if "`" not in text:
        return f"`{printable(text)}`"
    longest_run = max(len(run) for run in re.findall("`+", text))
    fence = "`" * (longest_run + 1)
    return f"{fence} {printable(text)} {fence}"
