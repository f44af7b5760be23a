"""Fixing, discarding, answering and reopening dead letters. A correction is a note beside the kept input."""

import getpass
import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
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


class Listing(NamedTuple):
    """All the dead letters that a page stood for. They are read only if someone acts on them."""

    letters: pl.LazyFrame
    last_entry: int


Seen = Versions | Listing


def version_of(record: str, entry: int) -> str:
    """What someone saw: a letter's `record`, with the corrections up to this entry."""
    return f"v{entry}-{digest(record)[:6]}"


class Triage:
    def __init__(self, pipeline: Pipeline, who: str | None = None) -> None:
        self._pipeline, self._who, self._home = pipeline, who or getpass.getuser(), pipeline.home
        self.letters = DeadLetters(self._home, pipeline.name)

    def find(self, ids: Collection[str]) -> dict[str, Record]:
        """Those of them that can still be worked on, as `shown`."""
        return {letter["id"]: letter for letter in self.shown(self._found(ids))}

    def shown(self, letters: pl.DataFrame) -> list[Record]:
        """Each with its `values` as they are corrected so far, its `version`, and whether it `is_fixable`."""
        corrections = self._corrections(letters["id"].to_list())
        shown = letters.with_columns(is_fixable=IS_FIXABLE).to_dicts()
        for letter, values in zip(shown, self._values(letters, corrections), strict=True):
            last = correction.last if (correction := corrections.get(letter["id"])) else 0
            letter |= {"values": values, "version": version_of(letter["record"], last)}
        return shown

    def values_at(self, letter: Record, version: str) -> Record:
        """Of a letter that was `shown`: as that version had them, as far as that is still known."""
        values: Record = letter["values"]
        if (entry := _entry_of(version, letter["record"])) is not None:
            then = corrections_of(self._home.operations, self._pipeline.name, entry, [letter["id"]])
            values = _changed(json.loads(letter["record"], parse_float=str), *then[-1:])
        return values

    def fix(self, edits: Mapping[str, Mapping[str, str]], seen: Seen = _ANY) -> dict[str, str]:
        """Records each fix that passes the contract, and says of every other why not.

        `seen` has the version of each dead letter that was looked at, where a sheet or a page showed it.
        """
        with self._deciding():
            letters, corrections, problems = self._as_seen(edits, seen)
            letters = _without_questions(letters, problems)
            checks, changes = FixChecks(self._pipeline), [pl.Series(dtype=pl.String)]
            for some in letters.iter_slices(_AT_ONCE):
                fixes = list(self._fixes(some, edits, corrections))
                problems |= checks.problems(some, fixes)
                changes.append(pl.Series([to_json(_changes(fix)) for fix in fixes]).cast(pl.String))
            letters = letters.with_columns(changes=pl.concat(changes))
            self._record(letters.filter(~_among(problems)) if problems else letters, FIXED, corrections)
        return problems

    def discard(self, ids: Collection[str], seen: Seen = _ANY) -> dict[str, str]:
        with self._deciding():
            letters, corrections, problems = self._as_seen(ids, seen)
            letters = _without_questions(letters, problems)
            self._record(letters.with_columns(changes=pl.lit("{}")), DISCARDED, corrections)
        return problems

    def answer(self, choices: Mapping[str, str], seen: Seen = _ANY) -> dict[str, str]:
        """Records each answer that is among its question's choices, and says of every other why not."""
        with self._deciding():
            letters, corrections, problems = self._as_seen(choices, seen)
            changes = []
            for name, offered in letters.select("id", "choices").iter_rows():
                choice = choices[name]
                if not offered:
                    problems[name] = "it is no question; fix it or discard it"
                elif choice not in offered:
                    problems[name] = f"`{choice}` is not one of its choices; {nearest(choice, offered)}"
                changes.append(json.dumps({ANSWER: {"old": None, "new": choice}}))
            letters = letters.with_columns(changes=pl.Series(changes, dtype=pl.String))
            self._record(letters.filter(~_among(problems)), ANSWERED, corrections)
        return problems

    def answer_unasked(self, question: Question, choice: str, record: Record) -> None:
        """For a question that no run has made a dead letter of. `record` has the `letter`, `step` and `origin`."""
        letter = question.fault | {"choices": list(question.choices), "record": "{}", "types": "{}"}
        known = {"run_id": "", "arrival": 0, "key": question.key, "code": question.code}
        entry = pl.DataFrame([known | record], RECORD_COLUMNS).with_columns(
            changes=pl.lit(json.dumps({ANSWER: {"old": None, "new": choice}})), dead_letter=pl.lit(json.dumps(letter))
        )
        with self._deciding():
            self._add(entry, ANSWERED)

    def reopen(self, ids: Collection[str], up_to: int | None = None) -> dict[str, str]:
        """Takes back fixes, discards and answers, unless an entry after `up_to` is about the record. What was
        delivered changes with the next replay."""
        if not self._home.exists():
            return dict.fromkeys(ids, _UNCORRECTED)
        with self._deciding():
            kept = {
                file_id_of(row["origin"]) for row in self._home.operations.find(batches, pipeline=self._pipeline.name)
            }
            corrections, problems, records = self._corrections(ids), {}, []
            for name in ids:
                if (correction := corrections.get(name)) and up_to and correction.last > up_to:
                    problems[name] = OUTDATED
                elif correction is None or correction.state == REOPENED:
                    problems[name] = _UNCORRECTED
                elif file_id_of(correction.origin) not in kept:
                    problems[name] = _NOT_KEPT
                else:
                    records.append(correction.record)
            self._add(pl.DataFrame(records, RECORD_COLUMNS).with_columns(changes=pl.lit("{}")), REOPENED)
        return problems

    @contextmanager
    def _deciding(self) -> Iterator[None]:
        """One person at a time, on the dead letters as they are now."""
        with self._home.lock(f".corrections.{self._pipeline.name}") if self._home.exists() else nullcontext():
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
        found = corrections_of(self._home.operations, self._pipeline.name, None, ids) if ids else []
        return {each.letter: each for each in found}

    def _as_seen(self, ids: Collection[str], seen: Seen) -> tuple[pl.DataFrame, Corrections, dict[str, str]]:
        """The letters that are still as they were seen, their corrections, and what is wrong with the other ids."""
        letters, corrections = self._found(ids), self._corrections(ids if self._home.exists() else ())
        problems = dict.fromkeys(
            set(ids).difference(letters["id"]) if len(ids) > letters["id"].n_unique() else (), _UNKNOWN
        )
        problems |= _shared_ids(letters)
        problems |= dict.fromkeys(_outdated(letters.select("id", "record"), corrections, seen), OUTDATED)
        return letters.filter(~_among(problems)) if problems else letters, corrections, problems

    def _values(self, letters: pl.DataFrame, corrections: Corrections) -> list[Record]:
        values: list[Record] = json.loads(f"[{letters['record'].str.join(',').item()}]", parse_float=str)
        for at, name, state in (
            letters.with_row_index().filter(_among(corrections)).select("index", "id", "state").rows()
        ):
            # One that is open has any fix that its run applied.
            if state != "open" or corrections[name].state == REOPENED:
                if (correction := corrections[name]).reopened and correction.said:
                    values[at] = json.loads(json.loads(self._as_corrected[correction.first])["record"], parse_float=str)
                values[at] = _changed(values[at], correction)
        return values

    @cached_property
    def _as_corrected(self) -> dict[int, str]:
        return letters_as_corrected(self._home.operations, self._pipeline.name)

    def _fixes(
        self, letters: pl.DataFrame, edits: Mapping[str, Mapping[str, str]], corrections: Corrections
    ) -> Iterator[Fix]:
        rows = letters.select("id", "types", TYPED).iter_rows()
        for (name, types, cells), values in zip(rows, self._values(letters, corrections), strict=True):
            fix = Fix(name, values, edits[name], ())
            if cells or types != "{}" or name in corrections or Cell in map(type, fix.new.values()):
                changes = (corrections[name].changes if name in corrections else {}) | _changes(fix)
                untouched = [field for field in [*(cells or ()), *json.loads(types)] if field not in changes]
                fix = fix._replace(cells=untouched + [field for field in changes if changes[field].get("typed")])
            yield fix

    def _record(self, letters: pl.DataFrame, state: str, corrections: Corrections) -> None:
        """An entry says which record it is about, with what that said as it arrived."""
        if letters.is_empty():
            return
        reopened = [name for name, each in corrections.items() if each.state == REOPENED]
        is_known = _among(corrections) & (_among(reopened) | (pl.col("state") != "open"))
        known = [corrections[name].record for name in letters.filter(is_known)["id"]]
        streams = letters.filter(~is_known).select(
            "id", "run_id", "step", ORIGIN, KEY, BRANCH, "file", "row", "line", "code", "record"
        )
        records = (self._records(same) for _, same in streams.group_by("run_id", "step"))
        about = pl.concat([pl.DataFrame(known, RECORD_COLUMNS), *records], how="vertical_relaxed")
        if not about["letter"].equals(letters["id"]):
            about = letters.select(letter="id").join(about, on="letter", maintain_order="left")
        self._add(about.hstack(letters.select("changes", dead_letter=pl.struct(KEPT_WITH_CORRECTION))), state)

    def _records(self, letters: pl.DataFrame) -> pl.DataFrame:
        """Of one step in one run."""
        run_id, step = letters.select("run_id", "step").row(0)
        folder = self._home.run_folder(self._pipeline.name, run_id)
        arrival = self._home.operations.find(batches, pipeline=self._pipeline.name, run_id=run_id)[0]["arrival"]
        parsers = folder.parsers_before(step)
        said = {each.first: each.said for each in self.letters.all_corrections if each.said} if step in parsers else {}
        content = with_branches(contents_of(folder, step, parsers, letters, said), letters[BRANCH])
        own = letters.with_columns(letter="id", origin=ORIGIN, key=KEY, arrival=arrival, content=content)
        return own.select(RECORD_COLUMNS.names())

    def _add(self, entries: pl.DataFrame, state: str) -> None:
        add_entries(self._home.operations, self._pipeline.name, self._who, entries.with_columns(state=pl.lit(state)))


def _among(ids: Collection[str]) -> pl.Expr:
    return pl.col("id").is_in(pl.Series(list(ids), dtype=pl.String).implode())


def _without_questions(letters: pl.DataFrame, problems: dict[str, str]) -> pl.DataFrame:
    """Only an answer settles a question, so each of these is added to the problems."""
    is_question = letters["choices"].list.len() > 0
    for name, offered in letters.filter(is_question).select("id", "choices").iter_rows():
        problems[name] = f"it is a question; answer it with one of: {', '.join(offered)}"
    return letters.filter(~is_question)


def _shared_ids(letters: pl.DataFrame) -> dict[str, str]:
    """In format 2 the branches of a row had one id, which cannot say which of them is meant."""
    shared = letters.filter(pl.col("id").is_duplicated()).select("id", "run_id")
    return {
        name: f"several branches of one row have this id; `noeva replay --run {run_id[:8]}` gives each an id of its own"
        for name, run_id in shared.iter_rows()
    }


def _outdated(letters: pl.DataFrame, corrections: Corrections, seen: Seen) -> Iterator[str]:
    if isinstance(seen, Listing):
        yield from letters.lazy().join(seen.letters, on=["id", "record"], how="anti").collect()["id"]
        corrected_since = [name for name, each in corrections.items() if each.last > seen.last_entry]
        yield from letters.filter(_among(corrected_since))["id"]
        return
    for name, record in letters.filter(_among(seen)).iter_rows():
        if (entry := _entry_of(seen[name], record)) is None or (name in corrections and corrections[name].last > entry):
            yield name


def _entry_of(version: str, record: str) -> int | None:
    """None unless it is a version of this record."""
    number = version[1:].partition("-")[0]
    return (
        int(number) if number.isdecimal() and len(number) < 19 and version == version_of(record, int(number)) else None
    )


def _changed(values: Record, *corrections: Correction) -> Record:
    return values | {name: change["new"] for each in corrections for name, change in each.changes.items()}


def _changes(fix: Fix) -> dict[str, dict[str, Any]]:
    return {
        name: {"old": fix.values.get(name), "new": new, **({"typed": True} if type(new) is Cell else {})}
        for name, new in fix.new.items()
    }
