"""Holds a program's summary to its contract. What is wrong is said by field, never by value."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import polars as pl
from pydantic import BaseModel, ValidationError

from noeva_dagster.contracts.contract import FIELD, read_fields
from noeva_dagster.contracts.field import Field
from noeva_dagster.contracts.reading import CAUSE
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.model.records import TYPED

_WHOLE = "summary"  # stands for the field in a fault of the whole document


def faults_by_fields(document: Any, fields: Mapping[str, Field]) -> dict[str, str]:
    if not isinstance(document, dict):
        return {_WHOLE: "not a JSON object"}
    faults, checked = {}, {}
    for name, field in fields.items():
        value = document.get(name)
        if field.type == "list" and value is not None and not isinstance(value, list) and not field.separator:
            faults[name] = "not a list"
        elif field.type != "list" and isinstance(value, list | dict):
            faults[name] = "not a single value"
        elif value != [] and not field.plainly_accepts(value):  # a program that prints an empty list has filled it
            checked[name] = field
    if checked:
        sources = {source for name, field in checked.items() for source in field.sources(name)}
        _, found = read_fields(_one_row({name: document.get(name) for name in sources}), checked)
        faults |= dict(found.select(FIELD, CAUSE).iter_rows())
    return {name: faults[name] for name in fields if name in faults}


def _one_row(values: Mapping[str, Any]) -> pl.DataFrame:
    numbers = [name for name, value in values.items() if isinstance(value, int | Decimal)]
    columns = [
        pl.Series(name, [list(map(_text, value))], pl.List(pl.String))
        if isinstance(value, list)
        else pl.Series(name, [_text(value)], pl.String)
        for name, value in values.items()
    ]
    return pl.DataFrame([*columns, pl.Series(TYPED, [numbers], pl.List(pl.String))])


def _text(value: Any) -> str:
    if isinstance(value, Decimal) and abs(value.adjusted()) < 40:
        return f"{value:f}"
    return as_text(value).encode(errors="replace").decode()  # JSON can spell half a character


def faults_by_model(text: str, model: type[BaseModel]) -> dict[str, str]:
    """pydantic's messages, a validator's own included, may quote the value; the type of the error does not."""
    try:
        model.model_validate_json(text)
    except ValidationError as error:
        known = {*model.model_fields, *(field.alias for field in model.model_fields.values())}
        places = ((problem["loc"] or (_WHOLE,), problem["type"]) for problem in error.errors())
        return {str(place[0]) if place[0] in known else _WHOLE: kind.replace("_", " ") for place, kind in places}
    except Exception as error:
        return {_WHOLE: f"a validator raised {type(error).__name__}"}
    return {}
