"""Fixing and discarding dead letters. The kept input is never changed: a correction is a note beside it."""

import getpass
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import polars as pl

from noeva_dagster.actions.mending import as_field, typed
from noeva_dagster.actions.validate import Validate
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.errors import StepError, nearest
from noeva_dagster.placeholders import as_text
from noeva_dagster.records import FAULT, IDENTITY, KEY, ORIGIN, TEXT, TYPED, Kind, Record
from noeva_dagster.state.dead_letters import UNREADABLE, DeadLetters
from noeva_dagster.state.home import Home
from noeva_dagster.state.tables import corrections


class Cell(str):
    """A new value that was a number or a date in a workbook, and so has one reading whatever the contract declares."""


class Triage:
    def __init__(self, pipeline: Pipeline, who: str | None = None) -> None:
        self._pipeline, self._who, self._home = pipeline, who or getpass.getuser(), Home.of(pipeline.folder)
        self.letters = DeadLetters(self._home, pipeline.name)

    def find(self, ids: Collection[str]) -> dict[str, Record]:
        """Those of them that can still be worked on, with `values`: the record as it is corrected so far."""
        if not self._home.exists():
            return {}
        found = self.letters.open(("open", "fixed", "discarded")).filter(pl.col("id").is_in(list(ids))).collect()
        return {letter["id"]: letter | {"values": self.values_of(letter)} for letter in found.iter_rows(named=True)}

    def values_of(self, letter: Record) -> Record:
        correction = self.letters.corrections.get(letter["id"])
        values: Record = json.loads(letter["record"], parse_float=str)
        return values | {name: change["new"] for name, change in correction.changes.items()} if correction else values

    def fix(self, edits: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
        """Records each fix that passes the contract, and says of every other why not."""
        letters, problems = self.find(edits), {}
        checked: dict[tuple[str, str], list[Record]] = defaultdict(list)
        for name, values in edits.items():
            if problem := self._why_not(name, letters.get(name), values):
                problems[name] = problem
            else:
                checked[letters[name]["step"], letters[name]["run_id"]].append(letters[name] | {"new": values})
        for (step, run_id), same in checked.items():
            problems |= self._breaches(step, run_id, same)
        sound = [letter for same in checked.values() for letter in same if letter["id"] not in problems]
        self._record((letter, "fixed", _changes(letter)) for letter in sound)
        return problems

    def discard(self, ids: Collection[str]) -> dict[str, str]:
        letters = self.find(ids)
        self._record((letter, "discarded", {}) for letter in letters.values())
        return {name: _UNKNOWN for name in ids if name not in letters}

    def _why_not(self, name: str, letter: Record | None, values: Mapping[str, str]) -> str | None:
        if letter is None:
            return _UNKNOWN
        if not is_fixable(letter):
            return "a refused file cannot be fixed; change the definition and replay, or discard it"
        contract = self._contract(self._pipeline, letter["step"])
        needed = [
            source
            for field, options in ((contract and contract.fields) or {}).items()
            for source in options.sources(field)
        ]
        known = [
            *(field for field in letter["values"] if field != TEXT),
            *needed,
            *(error["field"] for error in letter["errors"]),
        ]
        for field in values.keys() - set(known):
            return f"the record has no field `{field}`; {nearest(field, dict.fromkeys(known))}"
        try:
            for field, options in json.loads(letter["types"]).items():
                as_field(field, [values[field]] if field in values else [""], options)
        except StepError as error:
            return str(error)
        return None

    def _contract(self, pipeline: Pipeline, step: str) -> Validate | None:
        """That of the step itself, or for a row that `parse` refused, that of the step which would have got it."""
        graph = pipeline.graph
        is_parse = step in graph.steps and graph.steps[step].takes is Kind.FILES
        steps = [
            graph.steps[name] for name in graph.steps if (step in graph.inputs(name) if is_parse else name == step)
        ]
        return next((each for each in steps if isinstance(each, Validate)), None)

    def _breaches(self, step: str, run_id: str, letters: Sequence[Record]) -> dict[str, str]:
        inputs = self._home.run_folder(self._pipeline.name, run_id).inputs() or {}
        params = inputs.get("request", {}).get("params", {})
        pipeline = self._pipeline.bind({name: value for name, value in params.items() if name in self._pipeline.params})
        if (contract := self._contract(pipeline, step)) is None:
            return {}
        records = [letter["values"] | letter["new"] for letter in letters]
        names = [name for name in dict.fromkeys(name for record in records for name in record) if name != TEXT]
        rows = pl.DataFrame(
            [
                *(_column(name, [record.get(name) for record in records]) for name in names),
                pl.Series(TYPED, [self._typed_fields(letter) for letter in letters], pl.List(pl.String)),
                *pl.DataFrame(schema=IDENTITY)
                .clear(len(letters))
                .with_columns(pl.int_range(len(letters)).alias("_row")),
            ]
        )
        refused = contract.verdict(rows, pipeline.code_folder).refused(rows)
        return {letters[at]["id"]: fault["message"] for at, fault in refused.select("_row", FAULT).iter_rows()}

    def _typed_fields(self, letter: Record) -> list[str]:
        earlier = self.letters.corrections.get(letter["id"])
        changes = (earlier.changes if earlier else {}) | _changes(letter)
        untouched = [name for name in [*(letter[TYPED] or ()), *json.loads(letter["types"])] if name not in changes]
        return untouched + [name for name, change in changes.items() if change.get("typed")]

    def _record(self, said: Iterable[tuple[Record, str, Mapping[str, Any]]]) -> None:
        common = {"pipeline": self._pipeline.name, "who": self._who, "at": datetime.now(UTC)}
        rows = [
            common
            | {
                "step": letter["step"],
                "letter": letter["id"],
                "run_id": letter["run_id"],
                "state": state,
                "changes": changes,
            }
            | {"origin": letter[ORIGIN], "row": letter["row"], "key": letter[KEY]}
            for letter, state, changes in said
        ]
        if rows:
            self._home.operations.add(corrections, rows)
        self.letters = DeadLetters(self._home, self._pipeline.name)


_UNKNOWN = "no open dead letter has this id; see `noeva dead-letters list`"


def is_fixable(letter: Record) -> bool:
    return bool(letter["code"] != UNREADABLE and (letter["row"] or letter[KEY]))


def _changes(letter: Record) -> dict[str, dict[str, Any]]:
    return {
        name: {"old": letter["values"].get(name), "new": str(new), **({"typed": True} if isinstance(new, Cell) else {})}
        for name, new in letter["new"].items()
    }


def _column(name: str, values: list[Any]) -> pl.Series:
    if any(isinstance(value, list) for value in values):
        return typed(name, [as_text(value) for value in values], pl.List(pl.String)).alias(name)
    return pl.Series(name, [None if value is None else as_text(value) for value in values], pl.String)
