"""The JSON Schema of a definition, for editors."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from noeva_dagster.definition.actions import IMPLIED, action_named, action_names
from noeva_dagster.definition.descriptions import descriptions
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.model.options import Options

_PLACEHOLDER = {"type": "string", "pattern": r"\{\{"}


class _AsYamlIsRead(GenerateJsonSchema):
    def str_schema(self, schema: Any) -> dict[str, Any]:
        """An editor takes 1.10 or 42 for a number, where Noeva keeps the text."""
        return super().str_schema(schema) | {"type": ["string", "number"]}

    def model_schema(self, schema: Any) -> dict[str, Any]:
        made = super().model_schema(schema)
        model = schema["cls"]
        if issubclass(model, Options):
            for name, text in descriptions(model).items():
                made["properties"][model.yaml_key(name)]["description"] = text
        return made

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _allow_placeholders(options: dict[str, Any]) -> None:
    """Lets each option be a text with a placeholder instead. What an editor shows of it stays at the top."""
    for key, option in options.items():
        if key not in ("name", "action", "steps"):
            notes = {note: option.pop(note) for note in ("description", "default") if note in option}
            options[key] = {"anyOf": [option, _PLACEHOLDER], **notes}


def json_schema() -> dict[str, Any]:
    actions = {name: action_named(name) for name in action_names()}
    wanted: list[type[Options]] = [Pipeline, *actions.values()]
    references, document = models_json_schema(
        [(model, "validation") for model in wanted], schema_generator=_AsYamlIsRead
    )
    models = document["$defs"]
    for model in models.values():
        _allow_placeholders(model.get("properties", {}))

    def when(condition: dict[str, Any], name: str) -> dict[str, Any]:
        return {"if": condition, "then": references[actions[name], "validation"]}

    named = [when({"required": ["action"], "properties": {"action": {"const": name}}}, name) for name in actions]
    implied = [when({"required": [name], "not": {"required": ["action"]}}, name) for name in IMPLIED]
    pipeline = models.pop("Pipeline")
    pipeline["properties"]["steps"]["items"] = {
        "type": "object",
        "properties": {
            "action": {"anyOf": [{"enum": list(actions)}, {"type": "string", "pattern": r"^[\w.]+:[\w.]+$"}]}
        },
        "anyOf": [{"required": [key]} for key in ("action", *IMPLIED)],
        "allOf": named + implied,
    }
    return {"$schema": GenerateJsonSchema.schema_dialect, **pipeline, "$defs": models}
