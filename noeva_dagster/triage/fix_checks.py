"""Whether a fix names the record's own fields, and makes it pass its contract."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl

from noeva_dagster.contracts.terms import Contract
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.fixed_values import read_fixed_texts, typed
from noeva_dagster.model.errors import nearest
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.model.records import FAULT, IDENTITY, KEY, ROW, TEXT, TYPED, Kind, Record
from noeva_dagster.state.dead_letters import UNREADABLE
from noeva_dagster.steps.parse.layouts import LAYOUT
from noeva_dagster.steps.parse.step import Parse
from noeva_dagster.steps.validate import Validate

IS_FIXABLE = (pl.col("code") != UNREADABLE) & (pl.col("row").is_not_null() | pl.col(KEY).is_not_null())


class Cell(str):
    """A new value that was a number or a date in a workbook, and so has one reading whatever the contract declares."""


class Fix(NamedTuple):
    id: str
    values: Record  # as corrected so far
    new: Mapping[str, str]
    cells: Sequence[str]  # the fields that have one reading, once it is made


class Shape(NamedTuple):
    """What some fixes have in common, so that they are checked together."""

    step: str
    run_id: str
    is_fixable: bool
    types: str
    failing: str  # the fields, each followed by NUL
    layout: str | None
    currency: str  # it decides the decimals of a bank statement
    fields: tuple[str, ...]
    changed: tuple[str, ...]


class FixChecks:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._bound: dict[str, Pipeline] = {}  # by run

    def problems(self, letters: pl.DataFrame, fixes: Sequence[Fix]) -> dict[str, str]:
        """By id. There is one fix for each of the letters."""
        failing = pl.col("errors").list.eval(pl.element().struct.field("field") + "\0").list.join("").fill_null("")
        alike: dict[tuple[Any, ...], list[Fix]] = defaultdict(list)
        own = letters.select("step", "run_id", IS_FIXABLE, "types", failing).iter_rows()
        for of_letter, fix in zip(own, fixes, strict=True):
            of_fix = fix.values.get(LAYOUT), str(fix.values.get("currency")), tuple(fix.values), tuple(fix.new)
            alike[*of_letter, *of_fix].append(fix)
        return {name: why for shape, same in alike.items() for name, why in self._of_shape(Shape(*shape), same).items()}

    def _of_shape(self, shape: Shape, fixes: Sequence[Fix]) -> dict[str, str]:
        contract = self._contract(shape)
        if problem := _why_not(shape, contract):
            return {fix.id: problem for fix in fixes}
        breaches = dict(_breaches(contract, self._pipeline, shape, fixes)) if contract else {}
        for name, options in json.loads(shape.types).items():
            faults = (
                read_fixed_texts(name, [fix.new[name] for fix in fixes], options)[1] if name in shape.changed else {}
            )
            breaches |= {fixes[at].id: why for at, why in faults.items()}
        return breaches

    def _contract(self, shape: Shape) -> Contract | None:
        """That of the step itself. For a row that `parse` refused, its layout's, or that of the step after it."""
        pipeline = self._as_in(shape.run_id)
        graph, step = pipeline.graph, self._step_now(shape.step, shape.run_id)
        if isinstance(parse := graph.steps.get(step), Parse) and parse.types_rows:
            layout = parse.all_layouts(pipeline.code_folder).get(shape.layout or "")
            currency = pl.DataFrame({"currency": [shape.currency]})
            return Contract.model_construct(fields=layout.fields_for(currency)) if layout else None
        is_parse = step in graph.steps and graph.steps[step].takes is Kind.FILES
        steps = (
            each for name, each in graph.steps.items() if (step in graph.inputs(name) if is_parse else name == step)
        )
        return next((each for each in steps if isinstance(each, Validate)), None)

    def _as_in(self, run_id: str) -> Pipeline:
        """With that run's params."""
        if run_id not in self._bound:
            params, known = self._inputs(run_id).get("request", {}).get("params", {}), self._pipeline.params
            self._bound[run_id] = self._pipeline.bind({name: params[name] for name in params if name in known})
        return self._bound[run_id]

    def _step_now(self, step: str, run_id: str) -> str:
        """What a step of that run is called today."""
        if step in self._pipeline.graph.steps:
            return step
        key = self._inputs(run_id).get("keys", {}).get(step, step)
        return next((name for name, its_key in self._keys.items() if its_key == key), step)

    @cached_property
    def _keys(self) -> dict[str, str]:
        return self._pipeline.step_keys(self._pipeline.home).by_name

    def _inputs(self, run_id: str) -> dict[str, Any]:
        return self._pipeline.home.run_folder(self._pipeline.name, run_id).inputs() or {}


def _why_not(shape: Shape, contract: Contract | None) -> str | None:
    if not shape.is_fixable:
        return "a refused file cannot be fixed; change the definition and replay, or discard it"
    if not shape.changed:
        return "no value was changed"
    if LAYOUT in shape.changed:
        return f"`{LAYOUT}` only says how the file was read; to change that, change the layouts and replay"
    fields = (contract and contract.fields) or {}
    needed = (source for name, options in fields.items() for source in options.sources(name))
    known = dict.fromkeys(name for name in (*shape.fields, *needed, *shape.failing.split("\0")[:-1]) if name != TEXT)
    unknown = next((name for name in shape.changed if name not in known), None)
    return None if unknown is None else f"the record has no field `{unknown}`; {nearest(unknown, known)}"


def _breaches(contract: Contract, pipeline: Pipeline, shape: Shape, fixes: Sequence[Fix]) -> Iterator[tuple[str, str]]:
    columns = (
        _column(
            name, [fix.new[name] for fix in fixes] if name in shape.changed else [fix.values[name] for fix in fixes]
        )
        for name in dict.fromkeys([*shape.fields, *shape.changed])
        if name != TEXT
    )
    rows = pl.DataFrame(schema=IDENTITY).clear(len(fixes)).with_columns(*columns, pl.int_range(pl.len()).alias(ROW))
    if any(fix.cells for fix in fixes):
        rows = rows.with_columns(pl.Series(TYPED, [fix.cells for fix in fixes], pl.List(pl.String)))
    refused = contract.verdict(rows, pipeline.code_folder).refused(rows)
    return ((fixes[at].id, why) for at, why in refused.select(ROW, pl.col(FAULT).struct.field("message")).iter_rows())


def _column(name: str, values: list[Any]) -> pl.Series:
    kinds = set(map(type, values))
    if list in kinds:
        return typed(name, [as_text(value) for value in values], pl.List(pl.String)).alias(name)
    texts = values if kinds == {str} else [None if value is None else as_text(value) for value in values]
    return pl.Series(name, texts, pl.String)
