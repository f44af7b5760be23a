"""Whether a fix names the record's own fields, and makes it pass its contract."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import polars as pl

from noeva_dagster.contracts.contract import ValidationResult
from noeva_dagster.contracts.field import Field
from noeva_dagster.definition.graph import Graph
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.fixed_values import read_fixed_texts, typed
from noeva_dagster.engine.step import Step
from noeva_dagster.model.errors import nearest
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.model.records import FAULT, IDENTITY, KEY, ROW, TEXT, TYPED, Kind, Record
from noeva_dagster.state.dead_letters import UNREADABLE
from noeva_dagster.steps.parse.layouts import LAYOUT
from noeva_dagster.steps.parse.step import Parse
from noeva_dagster.steps.validate import Validate
from noeva_dagster.triage.step_layouts import layouts_of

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


class _Contract(NamedTuple):
    """What a fixed record is held to."""

    fields: Mapping[str, Field]
    verdict: Callable[[pl.DataFrame], ValidationResult]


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
        contracts = self._contracts(shape)
        problem = _why_not(shape, contracts)
        if problem:
            return {fix.id: problem for fix in fixes}
        problems = _breaches_of_all(contracts, shape, fixes)
        for name, options in json.loads(shape.types).items():
            if name in shape.changed:
                _, faults = read_fixed_texts(name, [fix.new[name] for fix in fixes], options)
                problems |= {fixes[position].id: why for position, why in faults.items()}
        return problems

    def _contracts(self, shape: FixShape) -> list[_Contract]:
        """Returns the step's own contract. For a row that `parse` refused, it is the layout's or the next step's.

        A layout has several if its dates have several formats, or the home keeps an earlier version of it.
        """
        pipeline = self._with_params_of(shape.run_id)
        graph = pipeline.graph
        step = graph.steps.get(self._name_today(shape.step, shape.run_id))
        if step is None:
            return []
        if isinstance(step, Parse) and step.types_rows:
            layouts = layouts_of(pipeline, step).versions_of(shape.layout or "")
            currency = pl.DataFrame({"currency": [shape.currency]})
            return [_Contract(layout.fields_for(currency), layout.verdict) for layout in layouts]
        validate = _validate_for(step, graph)
        if validate is None:
            return []
        return [_Contract(validate.fields or {}, partial(validate.verdict, folder=pipeline.code_folder))]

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


def _validate_for(step: Step, graph: Graph) -> Validate | None:
    candidates = [step]
    if step.takes is Kind.FILES:
        candidates = [reader for name, reader in graph.steps.items() if step.name in graph.inputs(name)]
    return next((candidate for candidate in candidates if isinstance(candidate, Validate)), None)


def _why_not(shape: FixShape, contracts: Sequence[_Contract]) -> str | None:
    if not shape.is_fixable:
        return "a refused file cannot be fixed; change the definition and replay, or discard it"
    if not shape.changed:
        return "no value was changed"
    if LAYOUT in shape.changed:
        return f"`{LAYOUT}` only says how the file was read; to change that, change the layouts and replay"
    known = _known_fields(shape, contracts)
    unknown = [name for name in shape.changed if name not in known]
    if unknown:
        return f"the record has no field `{unknown[0]}`; {nearest(unknown[0], known)}"
    return None


def _known_fields(shape: FixShape, contracts: Sequence[_Contract]) -> list[str]:
    """Returns the fields that a fix may set: those that the record has, that the contract reads, or that failed."""
    names = list(shape.fields)
    for contract in contracts:
        for name, options in contract.fields.items():
            names += options.sources(name)
    names += shape.failing
    return [name for name in dict.fromkeys(names) if name != TEXT]


def _breaches_of_all(contracts: Sequence[_Contract], shape: FixShape, fixes: Sequence[Fix]) -> dict[str, str]:
    """Says by id why a fixed record fits none of the contracts. The replay holds it to that of its own file."""
    if not contracts:
        return {}
    first, *others = [_breaches(contract, shape, fixes) for contract in contracts]
    return {fix: why for fix, why in first.items() if all(fix in breaches for breaches in others)}


def _breaches(contract: _Contract, shape: FixShape, fixes: Sequence[Fix]) -> dict[str, str]:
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
    refused = contract.verdict(rows).refused(rows)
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
