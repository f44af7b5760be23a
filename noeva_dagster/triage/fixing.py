"""Fixing, discarding, answering and reopening dead letters. A correction is a note beside the kept input."""

import getpass
import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple

import polars as pl
from pydantic_core import to_json

from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.model.errors import nearest
from noeva_dagster.model.questions import ANSWER, Question
from noeva_dagster.model.records import BRANCH, KEY, ORIGIN, TYPED, Record, digest, file_id_of
from noeva_dagster.state.contents import contents_of, with_branches
from noeva_dagster.state.corrections import (
    ANSWERED,
    DISCARDED,
    FIXED,
    RECORD_COLUMNS,
    REOPENED,
    Correction,
    add_entries,
    corrections_of,
    letters_as_corrected,
)
from noeva_dagster.state.dead_letters import KEPT_WITH_CORRECTION, WHOLE, DeadLetters
from noeva_dagster.state.tables import dead_letter_batches as batches
from noeva_dagster.triage.fix_checks import IS_FIXABLE, Cell, Fix, FixChecks

Versions = Mapping[str, str]  # by dead letter
Corrections = Mapping[str, Correction]  # likewise
OUTDATED = "it has changed since you saw it, so your change was not applied; look at it again"
_UNKNOWN = "no open dead letter has this id; see `noeva dead-letters list`"
_UNCORRECTED = "no fixed, discarded or answered record has this id; see `noeva dead-letters history`"
_NOT_KEPT = "no kept run has this record any more, so nothing can be replayed without its correction"
_ANY: Versions = MappingProxyType({})
_AT_ONCE = 10_000  # records that are held as Python's objects
_MOST_ENTRY_DIGITS = 18  # a longer number may not fit the database's integers


class Listing(NamedTuple):
    """All the dead letters that a page stood for. They are read only if someone acts on them."""

    letters: pl.LazyFrame
    last_entry: int


Seen = Versions | Listing


def version_of(record: str, entry: int) -> str:
    """Returns a name for what someone saw: a letter's `record`, with the corrections up to this entry."""
    return f"v{entry}-{digest(record)[:6]}"


@dataclass
class _Selection:
    """The dead letters that someone acts on. One that is turned down leaves `letters` for `problems`."""

    letters: pl.DataFrame
    corrections: Corrections
    problems: dict[str, str]  # by id

    def turn_down(self, problems: Mapping[str, str]) -> None:
        if problems:
            self.problems.update(problems)
            self.letters = self.letters.filter(~_among(problems))


class Triage:
    def __init__(self, pipeline: Pipeline, who: str | None = None) -> None:
        self._pipeline = pipeline
        self._who = who or getpass.getuser()
        self._home = pipeline.home
        self.letters = DeadLetters(self._home, pipeline.name)

    def find(self, ids: Collection[str]) -> dict[str, Record]:
        """Returns those of these dead letters that can still be worked on, by id, in the form of `shown`."""
        return {letter["id"]: letter for letter in self.shown(self._found(ids))}

    def shown(self, letters: pl.DataFrame) -> list[Record]:
        """Returns each letter with its `values` as corrected so far, its `version`, and whether it `is_fixable`."""
        corrections = self._corrections(letters["id"].to_list())
        shown = letters.with_columns(is_fixable=IS_FIXABLE).to_dicts()
        for letter, values in zip(shown, self._values(letters, corrections), strict=True):
            correction = corrections.get(letter["id"])
            last = correction.last if correction else 0
            letter |= {"values": values, "version": version_of(letter["record"], last)}
        return shown

    def values_at(self, letter: Record, version: str) -> Record:
        """Returns the values that a letter from `shown` had in that version, or today's if the version is unknown."""
        entry = _entry_of(version, letter["record"])
        if entry is None:
            current: Record = letter["values"]
            return current
        values: Record = json.loads(letter["record"], parse_float=str)
        corrections = corrections_of(self._home.operations, self._pipeline.name, entry, [letter["id"]])
        return _changed(values, corrections[-1]) if corrections else values

    def fix(self, edits: Mapping[str, Mapping[str, str]], seen: Seen = _ANY) -> dict[str, str]:
        """Records each fix that passes the contract, and says of every other why not.

        `seen` has the version of each dead letter that was looked at, where a sheet or a page showed it.
        """
        with self._deciding():
            selection = self._as_seen(edits, seen)
            selection.turn_down(_questions_among(selection.letters))
            checks = FixChecks(self._pipeline)
            problems: dict[str, str] = {}
            changes = [pl.Series(dtype=pl.String)]
            for letters in selection.letters.iter_slices(_AT_ONCE):
                fixes = list(self._fixes(letters, edits, selection.corrections))
                problems |= checks.problems(letters, fixes)
                changes.append(pl.Series([to_json(_changes(fix)) for fix in fixes]).cast(pl.String))
            selection.letters = selection.letters.with_columns(changes=pl.concat(changes))
            selection.turn_down(problems)
            self._record(selection, FIXED)
        return selection.problems

    def discard(self, ids: Collection[str], seen: Seen = _ANY) -> dict[str, str]:
        """Discards each of these dead letters that can be, and says of every other why not."""
        with self._deciding():
            selection = self._as_seen(ids, seen)
            selection.turn_down(_questions_among(selection.letters))
            selection.letters = selection.letters.with_columns(changes=pl.lit("{}"))
            self._record(selection, DISCARDED)
        return selection.problems

    def answer(self, choices: Mapping[str, str], seen: Seen = _ANY) -> dict[str, str]:
        """Records each answer that is among its question's choices, and says of every other why not."""
        with self._deciding():
            selection = self._as_seen(choices, seen)
            selection.turn_down(_wrong_answers(selection.letters, choices))
            changes = [_answer_as_changes(choices[letter_id]) for letter_id in selection.letters["id"]]
            selection.letters = selection.letters.with_columns(changes=pl.Series(changes, dtype=pl.String))
            self._record(selection, ANSWERED)
        return selection.problems

    def answer_unasked(self, question: Question, choice: str, record: Record) -> None:
        """Answers a question that no run has made a dead letter of. `record` has its `letter`, `step` and `origin`."""
        letter = question.fault | {"choices": list(question.choices), "record": "{}", "types": "{}"}
        known = {"run_id": "", "arrival": 0, "key": question.key, "code": question.code}
        entry = pl.DataFrame([known | record], RECORD_COLUMNS).with_columns(
            changes=pl.lit(_answer_as_changes(choice)), dead_letter=pl.lit(json.dumps(letter))
        )
        with self._deciding():
            self._add(entry, ANSWERED)

    def reopen(self, ids: Collection[str], up_to: int | None = None) -> dict[str, str]:
        """Takes back fixes, discards and answers, unless an entry after `up_to` is about the record. What was
        delivered changes with the next replay."""
        if not self._home.exists():
            return dict.fromkeys(ids, _UNCORRECTED)
        with self._deciding():
            stored_batches = self._home.operations.find(batches, pipeline=self._pipeline.name)
            stored_files = {file_id_of(batch["origin"]) for batch in stored_batches}
            corrections = self._corrections(ids)
            problems = {}
            records = []
            for letter_id in ids:
                correction = corrections.get(letter_id)
                if correction and up_to and correction.last > up_to:
                    problems[letter_id] = OUTDATED
                elif correction is None or correction.state == REOPENED:
                    problems[letter_id] = _UNCORRECTED
                elif file_id_of(correction.origin) not in stored_files:
                    problems[letter_id] = _NOT_KEPT
                else:
                    records.append(correction.record)
            self._add(pl.DataFrame(records, RECORD_COLUMNS).with_columns(changes=pl.lit("{}")), REOPENED)
        return problems

    @contextmanager
    def _deciding(self) -> Iterator[None]:
        """Lets one person decide at a time, on the dead letters as they are now."""
        lock = self._home.lock(f".corrections.{self._pipeline.name}") if self._home.exists() else nullcontext()
        with lock:
            self._look_again()
            yield
        self._look_again()

    def _look_again(self) -> None:
        self.letters = DeadLetters(self._home, self._pipeline.name)
        vars(self).pop("_as_corrected", None)

    def _found(self, ids: Collection[str]) -> pl.DataFrame:
        if not self._home.exists():
            return WHOLE.to_frame()
        return self.letters.open(("open", FIXED, DISCARDED, ANSWERED)).filter(_among(ids)).collect()

    def _corrections(self, ids: Collection[str]) -> Corrections:
        if not ids or not self._home.exists():
            return {}
        corrections = corrections_of(self._home.operations, self._pipeline.name, None, ids)
        return {correction.letter: correction for correction in corrections}

    def _as_seen(self, ids: Collection[str], seen: Seen) -> _Selection:
        """Selects the letters that are still as they were seen, and turns down the other ids."""
        letters = self._found(ids)
        corrections = self._corrections(ids)
        problems: dict[str, str] = {}
        if len(ids) > letters["id"].n_unique():
            problems |= dict.fromkeys(set(ids).difference(letters["id"]), _UNKNOWN)
        problems |= _shared_ids(letters)
        problems |= dict.fromkeys(_outdated(letters.select("id", "record"), corrections, seen), OUTDATED)
        selection = _Selection(letters, corrections, {})
        selection.turn_down(problems)
        return selection

    def _values(self, letters: pl.DataFrame, corrections: Corrections) -> list[Record]:
        """Returns the values of each letter's record, as corrected so far."""
        records_as_json = f"[{letters['record'].str.join(',').item()}]"
        values: list[Record] = json.loads(records_as_json, parse_float=str)
        corrected = letters.with_row_index().filter(_among(corrections)).select("index", "id", "state")
        for position, letter_id, state in corrected.rows():
            correction = corrections[letter_id]
            if state == "open" and correction.state != REOPENED:
                continue  # its record already has any fix that its run applied
            if correction.reopened and correction.said:
                first_letter = json.loads(self._as_corrected[correction.first])
                values[position] = json.loads(first_letter["record"], parse_float=str)
            values[position] = _changed(values[position], correction)
        return values

    @cached_property
    def _as_corrected(self) -> dict[int, str]:
        return letters_as_corrected(self._home.operations, self._pipeline.name)

    def _fixes(
        self, letters: pl.DataFrame, edits: Mapping[str, Mapping[str, str]], corrections: Corrections
    ) -> Iterator[Fix]:
        rows = letters.select("id", "types", TYPED).iter_rows()
        for (letter_id, types, cells), values in zip(rows, self._values(letters, corrections), strict=True):
            fix = Fix(letter_id, values, edits[letter_id], ())
            # Most fixes are of plain text, and are spared the look at their types.
            if cells or types != "{}" or letter_id in corrections or Cell in map(type, fix.new.values()):
                typed_fields = [*(cells or ()), *json.loads(types)]
                fix = fix._replace(cells=_typed_after(fix, typed_fields, corrections.get(letter_id)))
            yield fix

    def _record(self, selection: _Selection, state: str) -> None:
        """Adds an entry to the log for each letter, which must have its `changes`."""
        letters = selection.letters
        if letters.is_empty():
            return
        subjects = self._subjects(letters, selection.corrections)
        decisions = letters.select("changes", dead_letter=pl.struct(KEPT_WITH_CORRECTION))
        self._add(subjects.hstack(decisions), state)

    def _subjects(self, letters: pl.DataFrame, corrections: Corrections) -> pl.DataFrame:
        """Returns, for each letter in order, the columns by which an entry names the record that it is about."""
        reopened = [letter_id for letter_id, correction in corrections.items() if correction.state == REOPENED]
        is_in_log = _among(corrections) & (_among(reopened) | (pl.col("state") != "open"))
        from_log = [corrections[letter_id].record for letter_id in letters.filter(is_in_log)["id"]]
        others = letters.filter(~is_in_log).select(
            "id", "run_id", "step", ORIGIN, KEY, BRANCH, "file", "row", "line", "code", "record"
        )
        from_runs = [self._subjects_in_run(group) for _, group in others.group_by("run_id", "step")]
        subjects = pl.concat([pl.DataFrame(from_log, RECORD_COLUMNS), *from_runs], how="vertical_relaxed")
        if subjects["letter"].equals(letters["id"]):
            return subjects
        return letters.select(letter="id").join(subjects, on="letter", maintain_order="left")

    def _subjects_in_run(self, letters: pl.DataFrame) -> pl.DataFrame:
        """Looks up what each record said as it arrived. The letters are all of one step in one run."""
        run_id, step = letters.select("run_id", "step").row(0)
        folder = self._home.run_folder(self._pipeline.name, run_id)
        arrival = self._home.operations.find(batches, pipeline=self._pipeline.name, run_id=run_id)[0]["arrival"]
        parsers = folder.parsers_before(step)
        said = {}
        if step in parsers:
            said = {correction.first: correction.said for correction in self.letters.all_corrections if correction.said}
        content = with_branches(contents_of(folder, step, parsers, letters, said), letters[BRANCH])
        subjects = letters.with_columns(letter="id", origin=ORIGIN, key=KEY, arrival=arrival, content=content)
        return subjects.select(RECORD_COLUMNS.names())

    def _add(self, entries: pl.DataFrame, state: str) -> None:
        add_entries(self._home.operations, self._pipeline.name, self._who, entries.with_columns(state=pl.lit(state)))


def _among(ids: Collection[str]) -> pl.Expr:
    return pl.col("id").is_in(pl.Series(list(ids), dtype=pl.String).implode())


def _questions_among(letters: pl.DataFrame) -> dict[str, str]:
    """Returns a problem for each question, since only an answer settles one."""
    questions = letters.filter(letters["choices"].list.len() > 0).select("id", "choices")
    return {
        letter_id: f"it is a question; answer it with one of: {', '.join(offered)}"
        for letter_id, offered in questions.iter_rows()
    }


def _wrong_answers(letters: pl.DataFrame, choices: Mapping[str, str]) -> dict[str, str]:
    problems = {}
    for letter_id, offered in letters.select("id", "choices").iter_rows():
        choice = choices[letter_id]
        if not offered:
            problems[letter_id] = "it is no question; fix it or discard it"
        elif choice not in offered:
            problems[letter_id] = f"`{choice}` is not one of its choices; {nearest(choice, offered)}"
    return problems


def _shared_ids(letters: pl.DataFrame) -> dict[str, str]:
    """Returns a problem for each id that several letters have, as the branches of a row did in format 2."""
    shared = letters.filter(pl.col("id").is_duplicated()).select("id", "run_id")
    return {
        name: f"several branches of one row have this id; `noeva replay --run {run_id[:8]}` gives each an id of its own"
        for name, run_id in shared.iter_rows()
    }


def _outdated(letters: pl.DataFrame, corrections: Corrections, seen: Seen) -> Iterator[str]:
    """Yields the ids of the letters that have changed since they were seen."""
    if isinstance(seen, Listing):
        yield from letters.lazy().join(seen.letters, on=["id", "record"], how="anti").collect()["id"]
        corrected_since = [
            letter_id for letter_id, correction in corrections.items() if correction.last > seen.last_entry
        ]
        yield from letters.filter(_among(corrected_since))["id"]
        return
    for letter_id, record in letters.filter(_among(seen)).iter_rows():
        entry = _entry_of(seen[letter_id], record)
        correction = corrections.get(letter_id)
        if entry is None or (correction and correction.last > entry):
            yield letter_id


def _entry_of(version: str, record: str) -> int | None:
    """Returns the entry that `version_of` was called with, or None if this is no version of the record."""
    digits = version[1:].partition("-")[0]
    if not digits.isdecimal() or len(digits) > _MOST_ENTRY_DIGITS:
        return None
    entry = int(digits)
    return entry if version == version_of(record, entry) else None


def _changed(values: Record, correction: Correction) -> Record:
    return values | {name: change["new"] for name, change in correction.changes.items()}


def _typed_after(fix: Fix, typed_fields: list[str], earlier: Correction | None) -> list[str]:
    """Returns the fields that hold a number or a date, and not text, once the fix is made."""
    changes = _changes(fix)
    if earlier:
        changes = earlier.changes | changes
    untouched = [name for name in typed_fields if name not in changes]
    return untouched + [name for name, change in changes.items() if change.get("typed")]


def _answer_as_changes(choice: str) -> str:
    return json.dumps({ANSWER: {"old": None, "new": choice}})


def _changes(fix: Fix) -> dict[str, dict[str, Any]]:
    changes: dict[str, dict[str, Any]] = {}
    for name, new in fix.new.items():
        changes[name] = {"old": fix.values.get(name), "new": new}
        if type(new) is Cell:
            changes[name]["typed"] = True
    return changes
