"""Holds rows to a pydantic model.

Fields of the usual types are read as a contract's are, so a model guesses no more than `fields` does. pydantic sees
only the rows that an expression cannot vouch for, unless the model has code of its own, which sees every row.
"""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from functools import reduce
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

import polars as pl
from pydantic import BaseModel, BeforeValidator, PlainValidator, ValidationError, WrapValidator
from pydantic.fields import FieldInfo

from noeva_dagster.contracts.contract import FIELD_FAULTS, ValidationResult, read_fields
from noeva_dagster.contracts.field import Field, FieldType
from noeva_dagster.contracts.reading import faultless
from noeva_dagster.model.errors import describe
from noeva_dagster.model.records import Record, frame_of, pick, require_fields

_TYPES: dict[Any, FieldType] = {str: "text", int: "integer", Decimal: "decimal", date: "date", bool: "boolean"}
_BOUNDS = {"gt": operator.gt, "ge": operator.ge, "lt": operator.lt, "le": operator.le}
_PLANNED_LIMITS = {*_BOUNDS, "min_length", "max_length", "pattern", "max_digits", "decimal_places", "multiple_of"}
_HARMLESS_SETTINGS = {"title", "frozen", "extra", "str_strip_whitespace", "populate_by_name", "validate_by_name"}
_HARMLESS_SETTINGS |= {"validate_by_alias", "use_attribute_docstrings"}
_STARTS_WITH_ISO_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}([T ].*)?"  # pydantic would take a bare number for a timestamp
_MODEL = "record"  # stands for the field in a fault of the whole model


_Check = Callable[[pl.Expr], pl.Expr]


@dataclass(frozen=True)
class _ModelField:
    """Says how one field of a model is read."""

    source: str  # the column
    field: Field | None  # None where the value reaches pydantic as it is
    vouched: _Check | None  # true where pydantic would accept the value unchanged


def apply_model(rows: pl.DataFrame, model: type[BaseModel]) -> ValidationResult:
    fields = {name: _compile(model, name, info, rows) for name, info in model.model_fields.items()}
    needed = [fields[name].source for name, info in model.model_fields.items() if _must_be_filled(info)]
    rows = require_fields(rows, needed, "model")
    values, faults = _read(rows, fields)
    readable = faultless(rows.height, faults)
    vouched = _vouched_rows(values, model, list(fields.values())) & readable

    doubtful = (readable & ~vouched).arg_true()
    records = dict(zip(doubtful, values[doubtful].iter_rows(named=True), strict=True))
    accepted, refused = _one_by_one(model, records)

    passed = vouched.arg_true()
    good = values.filter(vouched)
    if accepted:
        extra = frame_of(list(accepted.values()), values.schema)
        passed = pl.concat([passed, pl.Series(list(accepted), dtype=pl.UInt32)])
        good = extra if good.is_empty() else pl.concat([good, extra], how="vertical_relaxed")[passed.arg_sort()]
    return ValidationResult(good, passed.sort(), pl.concat([faults, refused]))


def _read(rows: pl.DataFrame, fields: dict[str, _ModelField]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the values under the model's own names, and the faults."""
    contract = {reading.source: reading.field for reading in fields.values() if reading.field}
    raw_columns = [reading.source for reading in fields.values() if not reading.field]
    values, faults = read_fields(rows, contract)
    values = values.with_columns(pick(rows, raw_columns))
    return pl.DataFrame([values[reading.source].alias(name) for name, reading in fields.items()]), faults


def _vouched_rows(values: pl.DataFrame, model: type[BaseModel], fields: list[_ModelField]) -> pl.Series:
    """Returns true for each row that pydantic would accept unchanged, and so need not see."""
    checks = [field.vouched(pl.nth(position)) for position, field in enumerate(fields) if field.vouched]
    if len(checks) < len(fields) or _has_own_code(model):
        return pl.repeat(False, values.height, eager=True)
    return values.select(pl.all_horizontal(checks).fill_null(False)).to_series()


def describe_model(model: type[BaseModel]) -> dict[str, dict[str, Any]]:
    """Describes the model for the plan. Its JSON Schema changes with pydantic's version, and would break a lock."""
    return {name: _describe_field(info) for name, info in model.model_fields.items()}


def _describe_field(info: FieldInfo) -> dict[str, Any]:
    kind, metadata = _unwrapped(info)
    field: dict[str, Any] = {"type": _type_name(kind)}
    if not _must_be_filled(info):
        field["required"] = False
    field |= {limit: bound for limit, bound in _all_limits(metadata) if limit in _PLANNED_LIMITS}
    if not info.is_required() and not info.default_factory and info.default is not None:
        field["default"] = info.default
    if isinstance(info.validation_alias, str):
        field["alias"] = info.validation_alias
    return {key: _as_planned(value) for key, value in field.items()}


def _as_planned(value: Any) -> int | str:
    return value if isinstance(value, int) else str(value)


def _type_name(kind: Any) -> str:
    origin = get_origin(kind)
    parts = get_args(kind)
    if origin is Annotated:
        return _type_name(parts[0])
    if origin in (Union, UnionType):
        return " | ".join(map(_type_name, parts))
    name = getattr(origin or kind, "__name__", repr(kind))
    return f"{name}[{', '.join(map(_type_name, parts))}]" if parts else name


def _one_by_one(model: type[BaseModel], records: dict[int, Record]) -> tuple[dict[int, Record], pl.DataFrame]:
    """Returns the records that pydantic accepts, by their position, and the faults of the others."""
    accepted = {}
    faults: list[_ModelFault] = []
    nullable = {name for name, info in model.model_fields.items() if info.is_required() and not _must_be_filled(info)}
    for at, record in records.items():
        filled = {name: value for name, value in record.items() if value is not None or name in nullable}
        try:
            accepted[at] = model.model_validate(filled, by_alias=False, by_name=True).model_dump(by_alias=False)
        except ValidationError as error:
            faults.extend(_faults_of(error, record, at))
        except Exception as error:  # a validator's own exception fails that record alone
            faults.append(_ModelFault(at, describe(error), None, _MODEL))
    return accepted, pl.DataFrame(faults, schema=FIELD_FAULTS, orient="row")


class _ModelFault(NamedTuple):
    """Holds one row of a frame of `FIELD_FAULTS`."""

    at: int
    cause: str
    value: str | None
    field: str


def _faults_of(error: ValidationError, record: Record, at: int) -> Iterator[_ModelFault]:
    for problem in error.errors():
        name = str(problem["loc"][0]) if problem["loc"] else _MODEL
        cause = problem["msg"].removeprefix("Value error, ").removeprefix("Assertion failed, ")
        value = record.get(name)
        yield _ModelFault(at, cause, None if value is None else str(value), name)


def _must_be_filled(info: FieldInfo) -> bool:
    return info.is_required() and NoneType not in get_args(info.annotation)


def _has_own_code(model: type[BaseModel]) -> bool:
    hooks = model.__pydantic_decorators__
    return bool(
        any(getattr(hooks, kind) for kind in hooks.__dataclass_fields__)
        or model.__pydantic_post_init__
        or model.__pydantic_custom_init__
        or model.model_config.keys() - _HARMLESS_SETTINGS
    )


def _reads_its_own_text(model: type[BaseModel], name: str, metadata: list[Any]) -> bool:
    hooks = model.__pydantic_decorators__
    return (
        any(isinstance(item, BeforeValidator | WrapValidator | PlainValidator) for item in metadata)
        or any(hook.info.mode != "after" for hook in hooks.model_validators.values())
        or any(
            hook.info.mode != "after" and {name, "*"} & {*hook.info.fields} for hook in hooks.field_validators.values()
        )
    )


def _unwrapped(info: FieldInfo) -> tuple[Any, list[Any]]:
    """Returns the type without `| None`, and all that annotates it."""
    kind: Any = info.annotation
    metadata = list(info.metadata)
    if get_origin(kind) in (Union, UnionType):
        members = set(get_args(kind)) - {NoneType}
        if len(members) == 1:
            kind = members.pop()
    if get_origin(kind) is Annotated:
        inner = FieldInfo.from_annotation(kind)
        return inner.annotation, inner.metadata + metadata
    return kind, metadata


def _compile(model: type[BaseModel], name: str, info: FieldInfo, rows: pl.DataFrame) -> _ModelField:
    source = _source_column(name, info, rows.columns)
    kind, metadata = _unwrapped(info)
    is_text = rows.schema.get(source, pl.String) == pl.String
    left_to_pydantic = _ModelField(source, Field(type="text", required=False) if is_text else None, None)
    if _reads_its_own_text(model, name, metadata):
        return left_to_pydantic

    limits = _all_limits(metadata)
    options: dict[str, Any] = {"required": _must_be_filled(info)}
    if get_origin(kind) is Literal and all(type(choice) is str for choice in get_args(kind)):
        limits.append(("one_of", list(get_args(kind))))
        kind = str
    if kind is datetime and is_text:
        return _ModelField(source, Field(type="text", pattern=_STARTS_WITH_ISO_DATE, **options), None)
    if kind not in _TYPES:
        return left_to_pydantic
    if kind is Decimal:
        options["scale"] = dict(limits).get("decimal_places", 2)
    field = Field(type=_TYPES[kind], **options)
    return _ModelField(source, field, _check_of_all(field, limits, info))


def _source_column(name: str, info: FieldInfo, columns: list[str]) -> str:
    alias = info.validation_alias
    if isinstance(alias, str) and (alias in columns or name not in columns):
        return alias
    return name


def _check_of_all(field: Field, limits: list[tuple[str, Any]], info: FieldInfo) -> _Check | None:
    """Joins the checks of a field's limits. Gives None if one of them has no expression."""
    checks = []
    for limit, bound in limits:
        check = _check(field, limit, bound)
        if check is None:
            return None
        checks.append(check)
    none_stays = info.is_required() or (info.default is None and not info.validate_default)

    def vouched(value: pl.Expr) -> pl.Expr:
        within = reduce(operator.and_, (check(value) for check in checks), value.is_not_null())
        return within | value.is_null() if none_stays else within

    return vouched


def _all_limits(metadata: list[Any]) -> list[tuple[str, Any]]:
    return [limit for annotation in metadata for limit in _limits(annotation).items()]


def _limits(annotation: Any) -> dict[str, Any]:
    """Returns what an annotation such as `Gt(0)` or `Field(pattern=…)` asks for."""
    names = getattr(annotation, "__dataclass_fields__", None) or getattr(annotation, "__dict__", None)
    if not names:
        return {"unknown": annotation}
    limits = {name: getattr(annotation, name) for name in names}
    return {name: bound for name, bound in limits.items() if bound is not None}


def _check(field: Field, limit: str, bound: Any) -> _Check | None:
    """Gives None for a limit that only pydantic can check."""
    match field.type, limit:
        case "integer" | "decimal" | "date", "gt" | "ge" | "lt" | "le" if not isinstance(bound, float):
            return lambda value: _BOUNDS[limit](value, pl.lit(bound))
        case "text", "min_length":
            return lambda value: value.str.len_chars() >= bound
        case "text", "max_length":
            return lambda value: value.str.len_chars() <= bound
        case "text", "pattern" if isinstance(bound, str):
            return lambda value: value.str.contains(bound)  # pydantic uses the same regex engine
        case "decimal", "max_digits" if bound > field.scale:
            return lambda value: value.abs() < pl.lit(Decimal(10) ** (bound - field.scale))
        case _, "one_of":
            return lambda value: value.is_in(bound)
        case _, "decimal_places":  # the field's scale has already seen to it
            return pl.Expr.is_not_null
    return None
