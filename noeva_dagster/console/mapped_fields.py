"""A row of the mapping page: one field, the column that it is read from, and what the contract says of it."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl
from pydantic import BaseModel

from noeva_dagster.formats.options import Source
from noeva_dagster.inspection.fields import propose_fields
from noeva_dagster.model.documents import json_text, read_json
from noeva_dagster.model.errors import OptionError

_WRITING = ("format", "locale", "decimal_mark", "thousands_mark", "currency", "scale")
_DEFAULTS = {"scale": 2}


class MappedField(BaseModel):
    name: str = ""
    source: str = ""  # a position is written `#3`
    type: str = ""  # empty for a field that the contract does not have
    required: bool = False
    writing: str = "{}"  # JSON: the options that say how its values are written


def source_text(source: Source) -> str:
    return f"#{source}" if isinstance(source, int) else source


def _options(written: Any) -> dict[str, Any]:
    return dict(written) if isinstance(written, dict) else {"type": written or ""}


def _writing(options: Mapping[str, Any]) -> str:
    return json_text({key: options[key] for key in _WRITING if key in options})


def fields_in(sources: Mapping[str, Source], contract: Mapping[str, Any]) -> list[MappedField]:
    return [
        MappedField(
            name=name,
            source=source_text(sources.get(name, "")),
            type=options["type"],
            required=options.get("required") is not False,
            writing=_writing(options),
        )
        for name, options in ((name, _options(contract.get(name))) for name in {**sources, **contract})
    ]


def as_columns(fields: Sequence[MappedField]) -> dict[str, Source]:
    names = [field.name for field in fields]
    if "" in names or len(set(names)) < len(names):
        raise OptionError("Give each field a name of its own.")
    return {
        field.name: int(field.source[1:]) if field.source[0] == "#" and field.source[1:].isdecimal() else field.source
        for field in fields
        if field.source
    }


def as_contract(fields: Sequence[MappedField], old: Mapping[str, Any]) -> dict[str, Any]:
    """In its old order. A field that keeps its type keeps the options that the page does not show."""
    contract = {}
    for field in (field for field in fields if field.type):
        was, writing = _options(old.get(field.name)), _read(field.writing)
        options = {key: value for key, value in was.items() if key in writing or key not in _WRITING}
        if was["type"] != field.type:
            options = {"type": field.type}
            writing = {} if field.writing == _writing(was) or field.type in ("text", "boolean", "list") else writing
        if field.required == (options.get("required") is False):
            options = {key: value for key, value in options.items() if key != "required"}
            options |= {} if field.required else {"required": False}
        options |= writing
        contract[field.name] = old[field.name] if options == was else options if len(options) > 1 else field.type
    return {name: contract[name] for name in (*old, *contract) if name in contract}


def _read(writing: str) -> dict[str, Any]:
    try:
        return {key: value for key, value in read_json(writing).items() if key in _WRITING}
    except (ValueError, AttributeError):
        raise OptionError("The form is not this page's. Reload the page.") from None


def described(writing: str) -> str:
    options = _read(writing).items()
    return ", ".join(f"{key.replace('_', ' ')} “{value}”" for key, value in options) or "in any way with one reading"


def readings_of(rows: pl.DataFrame, fields: Sequence[MappedField]) -> dict[str, dict[str, str]]:
    """For each field that is no text, the ways in which the sample may be written, and what each would mean."""
    typed = {field.name: field for field in fields if field.type in ("date", "datetime", "decimal")}
    texts = (name for name in typed if rows.schema.get(name) == pl.String)
    roles = {name: "amount" if typed[name].type == "decimal" else "date" for name in texts}
    readings = {}
    for name, proposal in propose_fields(rows.fill_null(""), roles).items():
        readings[name] = {
            _writing({key: value for key, value in options.items() if _DEFAULTS.get(key) != value}): meaning
            for options, meaning in proposal.readings or [(proposal.options, "fits this sample")]
            if options["type"].removesuffix("time") == typed[name].type.removesuffix("time")
        }
    return readings
