"""Whether a fix names the record's own fields, and makes it pass its contract."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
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


class FixShape(NamedTuple):
    """What some fixes have in common, so that they are checked together."""

    step: str
    run_id: str
    is_fixable: bool
    types: str
    failing_text: str  # the failing fields, each followed by NUL: one text is cheaper to group by than a list
    layout: str | None
    currency: str  # it decides the decimals of a bank statement
    fields: tuple[str, ...]
    changed: tuple[str, ...]

    @property
    def failing(self) -> list[str]:
        return self.failing_text.split("\0")[:-1]


class FixChecks:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._bound_by_run: dict[str, Pipeline] = {}

    def problems(self, letters: pl.DataFrame, fixes: Sequence[Fix]) -> dict[str, str]:
        """Says what is wrong with each fix that cannot be made, by id. `fixes` has one for each letter, in order."""
        failing = pl.col("errors").list.eval(pl.element().struct.field("field") + "\0").list.join("").fill_null("")
        letter_parts = letters.select("step", "run_id", IS_FIXABLE, "types", failing).iter_rows()
        # The keys are the fields of `FixShape` as plain tuples, which are cheaper to make for each fix.
        by_shape: dict[tuple[Any, ...], list[Fix]] = defaultdict(list)
        for letter_part, fix in zip(letter_parts, fixes, strict=True):
            fix_part = fix.values.get(LAYOUT), str(fix.values.get("currency")), tuple(fix.values), tuple(fix.new)
            by_shape[letter_part + fix_part].append(fix)
        problems: dict[str, str] = {}
        for shape, alike in by_shape.items():
            problems |= self._problems_of_shape(FixShape(*shape), alike)
        return problems

    def _problems_of_shape(self, shape: FixShape, fixes: Sequence[Fix]) -> dict[str, str]:
        contract = self._contract(shape)
        problem = _why_not(shape, contract)
        if problem:
            return {fix.id: problem for fix in fixes}
        problems = _breaches(contract, self._pipeline, shape, fixes) if contract else {}
        for name, options in json.loads(shape.types).items():
            if name in shape.changed:
                _, faults = read_fixed_texts(name, [fix.new[name] for fix in fixes], options)
                problems |= {fixes[position].id: why for position, why in faults.items()}
        return problems

    def _contract(self, shape: FixShape) -> Contract | None:
        """Returns the step's own contract. For a row that `parse` refused, it is the layout's or the next step's."""
        pipeline = self._with_params_of(shape.run_id)
        graph = pipeline.graph
        step = graph.steps.get(self._name_today(shape.step, shape.run_id))
        if step is None:
            return None
        if isinstance(step, Parse) and step.types_rows:
            layout = step.all_layouts(pipeline.code_folder).get(shape.layout or "")
            if layout is None:
                return None
            currency = pl.DataFrame({"currency": [shape.currency]})
            return Contract.model_construct(fields=layout.fields_for(currency))
        candidates = [step]
        if step.takes is Kind.FILES:
            candidates = [reader for name, reader in graph.steps.items() if step.name in graph.inputs(name)]
        return next((candidate for candidate in candidates if isinstance(candidate, Validate)), None)

    def _with_params_of(self, run_id: str) -> Pipeline:
        if run_id not in self._bound_by_run:
            params = self._inputs(run_id).get("request", {}).get("params", {})
            still_declared = {name: value for name, value in params.items() if name in self._pipeline.params}
            self._bound_by_run[run_id] = self._pipeline.bind(still_declared)
        return self._bound_by_run[run_id]

    def _name_today(self, step: str, run_id: str) -> str:
        """Returns what a step of that run is called today."""
        if step in self._pipeline.graph.steps:
            return step
        key = self._inputs(run_id).get("keys", {}).get(step, step)
        return self._names_by_key.get(key, step)

    @cached_property
    def _names_by_key(self) -> dict[str, str]:
        keys = self._pipeline.step_keys(self._pipeline.home).by_name
        return {key: name for name, key in keys.items()}

    def _inputs(self, run_id: str) -> dict[str, Any]:
        return self._pipeline.home.run_folder(self._pipeline.name, run_id).inputs() or {}


def _why_not(shape: FixShape, contract: Contract | None) -> str | None:
    if not shape.is_fixable:
        return "a refused file cannot be fixed; change the definition and replay, or discard it"
    if not shape.changed:
        return "no value was changed"
    if LAYOUT in shape.changed:
        return f"`{LAYOUT}` only says how the file was read; to change that, change the layouts and replay"
    known = _known_fields(shape, contract)
    unknown = [name for name in shape.changed if name not in known]
    if unknown:
        return f"the record has no field `{unknown[0]}`; {nearest(unknown[0], known)}"
    return None


def _known_fields(shape: FixShape, contract: Contract | None) -> list[str]:
    """Returns the fields that a fix may set: those that the record has, that the contract reads, or that failed."""
    names = list(shape.fields)
    if contract and contract.fields:
        for name, options in contract.fields.items():
            names += options.sources(name)
    names += shape.failing
    return [name for name in dict.fromkeys(names) if name != TEXT]


def _breaches(contract: Contract, pipeline: Pipeline, shape: FixShape, fixes: Sequence[Fix]) -> dict[str, str]:
    """Checks the fixed records against the contract, and says by id why any is still refused."""
    columns = []
    for name in dict.fromkeys([*shape.fields, *shape.changed]):
        if name == TEXT:
            continue
        if name in shape.changed:
            columns.append(_column(name, [fix.new[name] for fix in fixes]))
        else:
            columns.append(_column(name, [fix.values[name] for fix in fixes]))
    rows = pl.DataFrame(schema=IDENTITY).clear(len(fixes)).with_columns(*columns, pl.int_range(pl.len()).alias(ROW))
    if any(fix.cells for fix in fixes):
        rows = rows.with_columns(pl.Series(TYPED, [fix.cells for fix in fixes], pl.List(pl.String)))
    refused = contract.verdict(rows, pipeline.code_folder).refused(rows)
    messages = refused.select(ROW, pl.col(FAULT).struct.field("message"))
    return {fixes[position].id: message for position, message in messages.iter_rows()}


def _column(name: str, values: list[Any]) -> pl.Series:
    kinds = set(map(type, values))
    if list in kinds:
        return typed(name, [as_text(value) for value in values], pl.List(pl.String)).alias(name)
    if kinds == {str}:
        return pl.Series(name, values, pl.String)
    return pl.Series(name, [_text_or_none(value) for value in values], pl.String)


def _text_or_none(value: Any) -> str | None:
    return None if value is None else as_text(value)
