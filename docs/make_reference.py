"""Writes the reference's pages of options from the models that validate a definition. Run it with `make docs`."""

import inspect
import json
import re
from pathlib import Path
from typing import Literal, get_args, get_origin

from noeva_dagster.contracts.field import Field
from noeva_dagster.definition.actions import ACTIONS
from noeva_dagster.definition.descriptions import descriptions
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.step import Step
from noeva_dagster.formats.registry import ParseOptions
from noeva_dagster.model.options import Options
from noeva_dagster.rules.functions import FUNCTIONS
from noeva_dagster.steps.parse.layouts import Layout
from noeva_dagster.tasks.task import Task

FOLDER = Path(__file__).with_name("reference")
INDEX = """\
# Reference

| Page | Lists |
|---|---|
| [Commands](commands.md) | Every `noeva` command |
| [The results of a run](results.md) | Exit codes, the JSON summary, and the fields of a dead letter |
| [The home](home.md) | What Noeva keeps on disk |
| [The pipeline](pipeline.md) | The options at the top of a definition |
| [Shared options](shared.md) | The options of every step, and those that several actions have |
| [Fields](fields.md) | The types and limits of a contract |
| [Functions](functions.md) | What formulas can call |
| [Python](python.md) | The functions, classes and errors of `noeva_dagster` |

`make docs` generates the pages of options from the classes that check a definition.

## Actions
"""
# Each has the actions that share it, and stands for the options that all of them inherit.
GROUPS = {
    "Every step": list(ACTIONS),
    "Every task": [name for name, action in ACTIONS.items() if issubclass(action, Task)],
    "Starting a program": ["process", "command", "script", "function"],
    "Shell commands": ["command", "script"],
    "Reaching a server": ["read", "write"],
}


def parts_of(annotation):
    yield annotation
    for argument in get_args(annotation):
        yield from parts_of(argument)


def link(title, page="shared.md"):
    return f"reference/{page}#{re.sub('[^a-z_ ]', '', title.lower()).replace(' ', '-')}"


def table(*rows):
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:], ""])


def inherited(actions):
    """The options that these actions have from the same base classes."""
    first, *others = (ACTIONS[name] for name in actions)
    bases = [base for base in first.__mro__ if all(issubclass(other, base) for other in others)]
    return [name for name in first.model_fields if any(name in inspect.get_annotations(base) for base in bases)]


class Reference:
    def __init__(self):
        self.places = {Field: "reference/fields.md", ParseOptions: "reference/actions/parse.md"}
        self.groups = {}
        for title, actions in GROUPS.items():
            wider = {name for other, names in self.groups.items() if {*actions} & {*GROUPS[other]} for name in names}
            self.groups[title] = [name for name in inherited(actions) if name not in wider]

    def pages(self):
        """A map of options is described where it is first met, so the shared page comes first."""
        yield "shared.md", ["# Shared options\n", *self.shared()]
        yield "pipeline.md", self.described("# The pipeline", Pipeline, "pipeline.md")
        yield "fields.md", self.described("# Fields", Field, "fields.md")
        yield "functions.md", self.functions()
        for name in ACTIONS:
            yield f"actions/{name}.md", self.action(name)
        yield "README.md", [INDEX, self.listed("Record step", tasks=False), self.listed("Task", tasks=True)]

    def shared(self):
        for title, actions in GROUPS.items():
            yield f"## {title}\n"
            model = {"Every step": Step, "Every task": Task}.get(title, ACTIONS[actions[0]])
            if model is ACTIONS[actions[0]]:
                yield f"These are options of {', '.join(f'[`{n}`](reference/actions/{n}.md)' for n in actions)}.\n"
            yield from self.options(
                model, [name for name in self.groups[title] if name in model.model_fields], "shared.md", "###"
            )

    def action(self, name):
        model, page = ACTIONS[name], f"actions/{name}.md"
        groups = [title for title, actions in GROUPS.items() if name in actions]
        own = [each for each in model.model_fields if not any(each in self.groups[title] for title in groups)]
        yield from (f"# {name}\n\n{inspect.cleandoc(model.__doc__)}\n", f"```yaml\n- {model.example}\n```\n")
        yield f"It has the shared options under {', '.join(f'[{title}]({link(title)})' for title in groups)}.\n"
        yield from self.options(model, own, page)
        if name == "parse":
            yield from self.described("## A layout", Layout, page)

    def described(self, heading, model, page):
        yield f"{heading}\n\n{inspect.cleandoc(model.__doc__)}\n"
        yield from self.options(model, list(model.model_fields), page, "###" if heading.startswith("###") else "##")

    def options(self, model, names, page, level="##"):
        names, new = sorted(names, key=lambda name: not model.model_fields[name].is_required()), {}
        for name in names:
            for part in (part for part in self.maps(model, name) if part not in self.places):
                new[part] = f"In `{model.yaml_key(name)}`"
                self.places[part] = link(new[part], page)
        if names:
            yield table(("Option", "Default", "Meaning"), *(self.row(model, name) for name in names))
        for part, title in new.items():
            yield from self.described(f"{level} {title}", part, page)

    def maps(self, model, name):
        parts = (part for part in parts_of(model.model_fields[name].annotation) if isinstance(part, type))
        return [part for part in parts if issubclass(part, Options) and not issubclass(part, Step)]

    def row(self, model, name):
        field = model.model_fields[name]
        literals = [part for part in parts_of(field.annotation) if get_origin(part) is Literal]
        choices = [f"`{choice}`" for part in literals for choice in get_args(part)]
        meaning = " ".join(descriptions(model).get(name, "").split())
        if len(choices) > 1 and not all(choice in meaning for choice in choices):
            meaning += f" One of {', '.join(choices)}."
        for part in self.maps(model, name)[:1]:
            meaning = f"{meaning.removesuffix('See below.')} See [its options]({self.places[part]})."
        default = "required" if field.is_required() else ""
        if not field.is_required() and field.default_factory is None and field.default is not None:
            default = f"`{field.default if isinstance(field.default, str) else json.dumps(field.default)}`"
        return f"`{model.yaml_key(name)}`", default, meaning.strip()

    def functions(self):
        yield "# Functions\n\nThese work in [formulas](guides/shaping.md#formulas) and in JSONLogic."
        yield "A missing argument gives a missing result, unless the table says otherwise.\n"
        yield table(("Function", "Gives"), *((f"`{each.signature}`", each.meaning) for each in FUNCTIONS.values()))

    def listed(self, heading, tasks):
        chosen = {name: action for name, action in ACTIONS.items() if issubclass(action, Task) == tasks}
        first_sentences = (re.split(r"(?<=\.)\s", action.__doc__)[0] for action in chosen.values())
        links = (f"[`{name}`](reference/actions/{name}.md)" for name in chosen)
        return table((heading, "What it does"), *zip(links, first_sentences, strict=True))


def pages():
    """By path. Links are written from `docs/`, here and in the models, and are made relative to each page."""
    texts = {FOLDER / name: "\n".join(parts) for name, parts in Reference().pages()}
    for path, text in texts.items():
        below = "../" * (len(path.relative_to(FOLDER).parts) - 1)
        text = text.replace("](reference/", f"]({below}").replace("](guides/", f"]({below}../guides/")
        texts[path] = text.replace("](concepts.md", f"]({below}../concepts.md")
    return texts


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
