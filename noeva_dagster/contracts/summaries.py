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
    faults = {}
    doubtful = {}
    for name, field in fields.items():
        value = document.get(name)
        if fault := _wrong_shape(value, field):
            faults[name] = fault
        elif value != [] and not field.plainly_accepts(value):  # a program that prints an empty list has filled it
            doubtful[name] = field
    if doubtful:
        sources = {source for name, field in doubtful.items() for source in field.sources(name)}
        row = _one_row({name: document.get(name) for name in sources})
        _, found = read_fields(row, doubtful)
        faults |= dict(found.select(FIELD, CAUSE).iter_rows())
    return {name: faults[name] for name in fields if name in faults}


def _wrong_shape(value: Any, field: Field) -> str | None:
    if field.type != "list":
        return "not a single value" if isinstance(value, list | dict) else None
    if value is None or isinstance(value, list) or field.separator:
        return None
    return "not a list"


def _one_row(values: Mapping[str, Any]) -> pl.DataFrame:
    numbers = [name for name, value in values.items() if isinstance(value, int | Decimal)]
    columns = [_one_cell(name, value) for name, value in values.items()]
    return pl.DataFrame([*columns, pl.Series(TYPED, [numbers], pl.List(pl.String))])


def _one_cell(name: str, value: Any) -> pl.Series:
    if isinstance(value, list):
        return pl.Series(name, [list(map(_text, value))], pl.List(pl.String))
    return pl.Series(name, [_text(value)], pl.String)


def _text(value: Any) -> str:
    if isinstance(value, Decimal) and abs(value.adjusted()) < 40:
        return f"{value:f}"
    return as_text(value).encode(errors="replace").decode()  # JSON can spell half a character


def faults_by_model(text: str, model: type[BaseModel]) -> dict[str, str]:
    """Gives each error by its type, since pydantic's messages, and a validator's own, may quote the value."""
    try:
        model.model_validate_json(text)
    except ValidationError as error:
        known = {*model.model_fields, *(field.alias for field in model.model_fields.values())}
        faults = {}
        for problem in error.errors():
            place = problem["loc"]
            name = str(place[0]) if place and place[0] in known else _WHOLE
            faults[name] = problem["type"].replace("_", " ")
        return faults
    except Exception as error:
        return {_WHOLE: f"a validator raised {type(error).__name__}"}
    return {}
