"""Proposes each field of `validate`, by trying the contract's own readers on the column."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations, product
from typing import Any, NamedTuple

import polars as pl

from noeva_dagster.contracts.contract import read_fields
from noeva_dagster.contracts.field import Field
from noeva_dagster.model.records import TYPED

Choice = dict[str, Any]

_SAMPLE = 2_000  # distinct values
_SHARE = 0.6  # of the rows that a type must fit; the rest will be dead letters, and are shown
_TIMES = ["", " %H:%M", " %H:%M:%S", "T%H:%M:%S", " %I:%M %p", " %I:%M:%S %p", "T%H:%M:%S%z"]
_DIRECTIONS = {"", "D", "C", "A", "S", "H", "CR", "DR", "DB", "DEBIT", "CREDIT", "DARE", "AVERE", "AF", "BIJ", "+", "-"}


@dataclass
class Proposal:
    options: Choice
    readings: list[tuple[Choice, str]] = field(default_factory=list)  # left to the user, each with what it would mean
    note: str | None = None


class _Trial(NamedTuple):
    choice: Choice
    values: pl.Series
    fitted: int  # rows


def propose_fields(rows: pl.DataFrame, names: Sequence[str]) -> tuple[dict[str, Proposal], list[str]]:
    """A proposal for each field, and hints about fields that may belong together."""
    proposals = {name: _propose(rows, name) for name in names}
    return proposals, list(_hints(rows, proposals))


def _propose(rows: pl.DataFrame, name: str) -> Proposal:
    text = rows[name].str.strip_chars()
    sample = rows.select(
        text.alias("value"), typed=pl.col(TYPED).list.contains(name) if TYPED in rows.columns else False
    )
    sample = sample.filter(pl.col("value") != "").group_by("value", "typed", maintain_order=True).len()
    sample = sample.sample(_SAMPLE, seed=0) if sample.height > _SAMPLE else sample
    sample = sample.with_columns(pl.when("typed").then(pl.lit(["value"])).alias(TYPED))
    values = sample["value"].to_list()

    proposal = _best(sample, _date_choices(values))
    if not proposal and not all(value.isdecimal() for value in values):
        proposal = _best(sample, _number_choices(sample.filter(~pl.col("typed"))["value"].to_list()))
    if not proposal:
        whole = values and all(re.fullmatch("0|[1-9][0-9]{0,8}", value) for value in values)
        proposal = Proposal({"type": "text"}, note="integer or decimal, unless it is an identifier" if whole else None)
    if (text == "").any() or text.is_empty():
        proposal.options["required"] = False
    return proposal


def _best(sample: pl.DataFrame, choices: Iterator[Choice]) -> Proposal | None:
    """The choice that fits the most rows, unless the file leaves room for another that reads a value differently."""
    trials = []
    for choice in choices:
        values = read_fields(sample, {"value": Field(**choice)})[0]["value"]
        trials.append(_Trial(choice, values, int(sample["len"].filter(values.is_not_null()).sum())))
    best, *others = sorted(trials, key=lambda trial: -trial.fitted)
    if not best.fitted or best.fitted < _SHARE * int(sample["len"].sum()):
        return None
    rivals: list[_Trial] = []
    for other in others:
        # Only a choice that fits every row can rule out one that fits nearly as many.
        close = other.fitted == best.fitted or (best.values.has_nulls() and other.fitted >= _SHARE * best.fitted)
        has_a_case = close or (other.values.is_not_null() & best.values.is_null()).any()
        if has_a_case and all((other.values != known.values).any() for known in (best, *rivals)):
            rivals.append(other)
    if not rivals:
        return Proposal(_with_least_scale(best))

    at = (best.values != rivals[0].values).arg_true()[0]
    readings = [
        (_with_least_scale(trial), f"{sample['value'][at]} is {_spelt(trial.values[at])}; fits {trial.fitted:,} rows")
        for trial in (best, *rivals)
    ]
    common = {key: value for key, value in readings[0][0].items() if all(c.get(key) == value for c, _ in readings)}
    return Proposal(common, readings)


def _spelt(value: Any) -> str:
    if value is None:
        return "refused"
    return f"{value.day} {value:%B %Y}" if hasattr(value, "day") else f"{value.normalize():f}"


def _with_least_scale(trial: _Trial) -> Choice:
    if trial.choice["type"] != "decimal":
        return dict(trial.choice)
    decimals = max(-value.normalize().as_tuple().exponent for value in trial.values.drop_nulls())
    return trial.choice | {"scale": max(2, decimals)}


def _date_choices(values: Sequence[str]) -> Iterator[Choice]:
    yield {"type": "date"}
    shapes = Counter(
        found.groups() for value in values if (found := re.match(r"\w+([-/. ])\w+\.?\1\d+( \d|T\d)?", value))
    )
    for shape, formats in ((r"(19|20)\d{6}", ["%Y%m%d"]), (r"\d{4}(19|20)\d\d", ["%d%m%Y", "%m%d%Y"])):
        if sum(bool(re.fullmatch(shape, value)) for value in values) * 2 > len(values):
            yield from ({"type": "date", "format": written} for written in formats)
    for (gap, timed), _ in shapes.most_common(1):
        named = sum(bool(re.search(r"[^\W\d_]{3}", value)) for value in values) * 2 > len(values)
        orders = ["dbY", "dby", "bdY"] if named else ["Ymd", "dmY", "mdY", "dmy", "mdy", "ymd"]
        for order, time, locale in product(
            orders, _TIMES[1:] if timed else [""], ["en", "it", "de", "fr", "es", "pt", "nl"] if named else ["en"]
        ):
            written = gap.join(f"%{part}" for part in order) + time
            yield {"type": "date", "format": written} | ({} if locale == "en" else {"locale": locale})


def _number_choices(texts: Sequence[str]) -> Iterator[Choice]:
    base: Choice = {"type": "decimal", "scale": 8}
    words = Counter(word for text in texts for word in re.findall(r"[^\d\s()+\-−.,'’]+", text))
    for word, _ in words.most_common(1):
        if re.fullmatch(r"[A-Z]{3}|kr|zł|Kč|[A-Z]{0,2}[$€£¥₹]", word) and re.search(r"\d[.,]\d", " ".join(texts)):
            base["currency"] = word
    if not re.search("[.,]", "".join(texts)):
        yield base  # nothing shows which marks this file would use
    for mark, thousands in product(".,", [None, ",", ".", " ", "'"]):
        if mark != thousands:
            yield base | {"decimal_mark": mark} | ({"thousands_mark": thousands} if thousands else {})


def _hints(rows: pl.DataFrame, proposals: dict[str, Proposal]) -> Iterator[str]:
    amounts = [name for name, proposal in proposals.items() if proposal.options.get("type") == "decimal"]
    for first, second in combinations(amounts, 2):
        if not (rows[first].str.contains("[1-9]") & rows[second].str.contains("[1-9]")).any():
            yield f"No row fills both {first} and {second}. For one signed amount, give a field `debit` and `credit`."
    unsigned = [name for name in amounts if not rows[name].str.contains("[-−(]").any()]
    for name in proposals if unsigned else ():
        marks = rows[name].str.strip_chars().unique().sort().to_list()
        if len(marks) == 2 and {mark.upper() for mark in marks} <= _DIRECTIONS:
            yield f"{name} holds only {marks}. If it is the direction of {unsigned[0]}, give that `sign` and `signs`."
