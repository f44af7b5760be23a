"""Proposes each field of a contract, by trying the contract's own readers on the column."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import polars as pl

from noeva_dagster.inspection.date_choices import date_choices
from noeva_dagster.inspection.fields import Choice, Proposal, values_of
from noeva_dagster.inspection.words import MONEY, NUMBERS, directions
from noeva_dagster.model.records import TYPED

_SAMPLE = 2_000  # distinct values


_SHARE = 0.6  # of the rows that a type must fit, unless the heading names it; the rest will be dead letters


_NO_VALUE = r"(?i)^(?:\W*|n\W?[ad]\W?|null|none|nan|tb[acd]|pending|#.*)$"


_CURRENCY = r"[A-Z]{3}|kr|Kr|zł|Kč|Ft|lei|Fr|Rs|[A-Z]{0,2}[$€£¥₹]"


class _Trial(NamedTuple):
    choice: Choice
    values: pl.Series
    fitted: int  # rows


def propose_fields(rows: pl.DataFrame, roles: Mapping[str, str | None], language: str = "en") -> dict[str, Proposal]:
    """`roles` has what each field's heading says that it holds."""
    proposals = {name: _propose(rows, name, role, language) for name, role in roles.items()}
    for name, proposal in proposals.items():
        proposal.role = roles[name]
    return proposals


def _propose(rows: pl.DataFrame, name: str, role: str | None, language: str) -> Proposal:
    if rows.schema[name] == pl.List:
        return Proposal({"type": "list"})
    is_cell = pl.col(TYPED).list.contains(name) if TYPED in rows.columns else pl.lit(False)
    sample = rows.select(rows[name].cast(pl.String).str.strip_chars().alias("value"), typed=is_cell.fill_null(False))
    if rows.schema[name] != pl.String:
        sample = sample.with_columns(typed=True)
    sample = sample.filter(~pl.col("value").str.contains(_NO_VALUE))
    sample = sample.group_by("value", "typed", maintain_order=True).len()
    sample = sample.sample(_SAMPLE, seed=0) if sample.height > _SAMPLE else sample
    sample = sample.with_columns(pl.when("typed").then(pl.lit(["value"])).alias(TYPED))
    values = sample["value"].to_list()
    has_figures = any(re.search(r"\d", value) for value in values)

    if role in ("id", "thing", "description") or not has_figures:
        is_code = role != "description" and values and all(re.fullmatch(r"[\d.,]+", value) for value in values)
        return Proposal({"type": "text"}, notes=["its heading names an identifier"] if is_code else [])
    found = _number(sample, role) if role in NUMBERS else None
    found = found or _best(sample, date_choices(values, language), role == "date")
    return found or _number(sample, role) or Proposal({"type": "text"})


def _number(sample: pl.DataFrame, role: str | None) -> Proposal | None:
    values, is_named = sample["value"], role in NUMBERS
    is_whole = values.str.contains(r"^-?\d+$").all()
    if values.str.contains(r"^0\d").any() and (role not in MONEY or values.str.contains(r"^\d+$").all()):
        return Proposal({"type": "text"}, notes=["a number would lose its leading zeros"])
    if not is_named and not values.str.contains(r"\d[.,]\d|^[-−]\d").any():
        return Proposal({"type": "text"}, notes=["integer or decimal, unless it is an identifier"] if is_whole else [])
    if role == "quantity" and is_whole:
        return Proposal({"type": "integer"}, notes=["its heading names a quantity"])
    texts = sample.filter(~pl.col("typed"))["value"].to_list()
    if (found := _best(sample, _number_choices(texts), is_named)) is None:
        return None
    if not is_named and not found.readings:
        numbers = values_of(sample.filter(pl.col("value").str.contains(r"^\d+[.,]\d+$")), "value", found.options)
        if numbers.drop_nulls().is_duplicated().any():
            return Proposal({"type": "text"}, notes=["as numbers, some different values would be the same"])
    for choice in found.choices if role not in MONEY else ():  # so that an identifier would keep its digits
        written = (re.search(rf"[{choice.get('decimal_mark', '.')}](\d{{1,8}})$", text) for text in texts)
        choice["scale"] = max([choice["scale"], *(len(each[1]) for each in written if each)])
    if marks := found.options.get("signs"):
        found.notes.append(f"{' and '.join(filter(None, marks))} beside the amount give its direction")
    return found


def _best(sample: pl.DataFrame, choices: Iterator[Choice], is_named: bool) -> Proposal | None:
    """The choice that fits the most rows, unless the file leaves room for another that reads a value differently."""
    trials = []
    for choice in choices:
        values = values_of(sample, "value", choice)
        trials.append(_Trial(choice, values, int(sample["len"].filter(values.is_not_null()).sum())))
    best, *others = sorted(trials, key=lambda trial: -trial.fitted)
    if not best.fitted or (not is_named and best.fitted < _SHARE * int(sample["len"].sum())):
        return None
    rivals: list[_Trial] = []
    for other in (other for other in others if other.values.dtype == best.values.dtype):
        # A value that the best choice alone reads rules a rival out, unless another value speaks for that rival.
        has_a_case = other.fitted == best.fitted or (other.values.is_not_null() & best.values.is_null()).any()
        if has_a_case and all((other.values != known.values).any() for known in (best, *rivals)):
            rivals.append(other)
    if not rivals:
        return Proposal(_with_least_scale(best), notes=list(_deciding_value(sample, best, others)))

    at = (best.values != rivals[0].values).arg_true()[0]
    readings = [
        (_with_least_scale(trial), f"{sample['value'][at]} is {spelt(trial.values[at])}; fits {trial.fitted:,} rows")
        for trial in (best, *rivals)
    ]
    common = {key: value for key, value in readings[0][0].items() if all(c.get(key) == value for c, _ in readings)}
    return Proposal(common, readings)


def _deciding_value(sample: pl.DataFrame, best: _Trial, others: Sequence[_Trial]) -> Iterator[str]:
    """One that only this choice reads."""
    unlike = [
        other.values
        for other in others
        if other.choice.get("decimal_mark", "?") != best.choice.get("decimal_mark")
        and (other.values.dtype != best.values.dtype or not other.values.equals(best.values))
    ]
    is_deciding = pl.select(
        pl.all_horizontal(best.values.is_not_null().alias("best"), *(pl.lit(each).is_null() for each in unlike))
    )
    at = is_deciding.to_series().arg_true()
    if len(at) and "decimal_mark" in best.choice:
        yield f"the marks of {sample['value'][at[0]]}"
    elif len(at) and "format" in best.choice:
        yield f"{sample['value'][at[0]]} can only be {spelt(best.values[at[0]])}"


def spelt(value: Any) -> str:
    if value is None:
        return "refused"
    return f"{value.day} {value:%B %Y}" if hasattr(value, "day") else f"{value.normalize():f}"


def _with_least_scale(trial: _Trial) -> Choice:
    if trial.choice["type"] != "decimal":
        return dict(trial.choice)
    decimals = max(-value.normalize().as_tuple().exponent for value in trial.values.drop_nulls())
    return trial.choice | {"scale": max(2, decimals)}


def _number_choices(texts: Sequence[str]) -> Iterator[Choice]:
    base: Choice = {"type": "decimal", "scale": 12}
    beside = [re.findall(r"[$€£¥₹]|[^\d\s()+\-−.,'’$€£¥₹]+[$]?", text) for text in texts if re.search(r"\d", text)]
    words = Counter(word for found in beside for word in found)
    if marks := directions(words):
        unmarked = {"": -next(iter(marks.values()))} if len(set(marks.values())) == 1 else {}
        base["signs"] = marks | (unmarked if any(marks.keys().isdisjoint(found) for found in beside) else {})
    for word in (word for word, _ in words.most_common() if word not in marks and re.fullmatch(_CURRENCY, word)):
        base.setdefault("currency", word + "." * (sum(f"{word}." in text for text in texts) == words[word]))
    if not re.search(r"[.,]\d", " ".join(texts)):
        yield base  # nothing shows which marks this file would use
    for mark, thousands in product(".,", [None, ",", ".", " ", "'"]):
        if mark != thousands:
            yield base | {"decimal_mark": mark} | ({"thousands_mark": thousands} if thousands else {})
