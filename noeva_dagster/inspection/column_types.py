"""Proposes each field of a contract, by trying the contract's own readers on the column."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from decimal import Decimal
from itertools import chain
from typing import NamedTuple

import polars as pl

from noeva_dagster.inspection import cues
from noeva_dagster.inspection.date_choices import date_choices
from noeva_dagster.inspection.fields import Alternative, Choice, Proposal, values_of
from noeva_dagster.inspection.words import MONEY, NUMBERS, directions, language_of, role_of, role_of_number, says
from noeva_dagster.model.records import TYPED

_SAMPLE = 2_000  # distinct values


_SHARE = 0.6  # of the rows that a type must fit, unless the heading names it; the rest will be dead letters


_NO_VALUE = r"(?i)^(?:\W*|n\W?[ad]\W?|null|none|nan|tb[acd]|pending|#.*)$"


_WORD = re.compile(r"[$€£¥₹]|[^\d\s()+\-−.,'’$€£¥₹]+[$]?")
_CURRENCY = r"[A-Z]{3}|kr|Kr|zł|Kč|Ft|lei|Fr|Rs|[A-Z]{0,2}[$€£¥₹]"


class _Trial(NamedTuple):
    choice: Choice
    values: pl.Series
    fitted: int  # rows


def propose_fields(rows: pl.DataFrame, headings: Mapping[str, str]) -> dict[str, Proposal]:
    """`headings` has the heading of each field."""
    language = language_of(headings.values())
    has_fees = any(says(heading, cues.FEE) for heading in headings.values())
    proposals = {}
    for name, heading in headings.items():
        role = role_of(heading)
        proposal = _propose(rows, name, role, language)
        if role in ("date", "sign") and not proposal.is_date and role_of_number(heading) in MONEY:
            proposal = _propose(rows, name, role_of_number(heading), language)
        if proposal.is_number:
            role = role_of_number(heading)
        if role == "price" and has_fees and says(heading, cues.NET):  # net of fees, and not of tax
            role = "amount"
        proposal.role = role
        proposal.heading = heading
        proposals[name] = proposal
    return proposals


def _propose(rows: pl.DataFrame, name: str, role: str | None, language: str) -> Proposal:
    if rows.schema[name] == pl.List:
        return Proposal({"type": "list"})
    sample = _sample(rows, name)
    values = sample["value"].to_list()
    has_digits = any(re.search(r"\d", value) for value in values)
    if role == "description" or not has_digits:
        return _text()
    if role in ("id", "thing"):
        looks_like_numbers = all(re.fullmatch(r"[\d.,]+", value) for value in values)
        return _text("its heading names an identifier") if looks_like_numbers else _text()
    if role in NUMBERS:
        return _number(sample, role) or _date(sample, role, language) or _text()
    return _date(sample, role, language) or _number(sample, role) or _text()


def _sample(rows: pl.DataFrame, name: str) -> pl.DataFrame:
    """Returns distinct values of a column, as text.

    Each `value` has the number of its rows in `len`, and in `typed` whether it had a type, as a number cell has.
    """
    if rows.schema[name] != pl.String:
        is_typed = pl.lit(True)
    elif TYPED in rows.columns:
        is_typed = pl.col(TYPED).list.contains(name).fill_null(False)
    else:
        is_typed = pl.lit(False)
    texts = rows.select(rows[name].cast(pl.String).str.strip_chars().alias("value"), typed=is_typed)
    filled = texts.filter(~pl.col("value").str.contains(_NO_VALUE))
    sample = filled.group_by("value", "typed", maintain_order=True).len()
    if sample.height > _SAMPLE:
        sample = sample.sample(_SAMPLE, seed=0)
    return sample.with_columns(pl.when("typed").then(pl.lit(["value"])).alias(TYPED))


def _text(*notes: str) -> Proposal:
    return Proposal({"type": "text"}, notes=list(notes))


def _date(sample: pl.DataFrame, role: str | None, language: str) -> Proposal | None:
    return _best(sample, date_choices(sample["value"].to_list(), language), is_named=role == "date")


def _number(sample: pl.DataFrame, role: str | None) -> Proposal | None:
    """Proposes a number, or text if the digits may be an identifier. Gives None if the values are no numbers."""
    if proposal := _by_digits_alone(sample["value"], role):
        return proposal
    is_named = role in NUMBERS
    texts = sample.filter(~pl.col("typed"))["value"].to_list()
    proposal = _best(sample, _number_choices(texts), is_named)
    if proposal is None:
        return None
    if not is_named and not proposal.readings and _makes_values_equal(sample, proposal.options):
        return _text("as numbers, some different values would be the same")
    if role not in MONEY:  # so that an identifier would keep its digits
        for choice in proposal.choices:
            choice["scale"] = max(choice["scale"], _most_written_decimals(texts, choice))
    if signs := proposal.options.get("signs"):
        proposal.notes.append(f"{' and '.join(filter(None, signs))} beside the amount give its direction")
    return proposal


def _by_digits_alone(values: pl.Series, role: str | None) -> Proposal | None:
    """Decides the columns for which no marks need to be tried."""
    has_leading_zero = values.str.contains(r"^0\d").any()
    if has_leading_zero and (role not in MONEY or values.str.contains(r"^\d+$").all()):
        return _text("a number would lose its leading zeros")
    is_whole = values.str.contains(r"^-?\d+$").all()
    has_mark_or_minus = values.str.contains(r"\d[.,]\d|^[-−]\d").any()
    if role not in NUMBERS and not has_mark_or_minus:
        return _text("integer or decimal, unless it is an identifier") if is_whole else _text()
    if role == "quantity" and is_whole:
        return Proposal({"type": "integer"}, notes=["its heading names a quantity"])
    return None


def _makes_values_equal(sample: pl.DataFrame, options: Choice) -> bool:
    """Says whether different texts, such as the versions 1.1 and 1.10, would become one number."""
    with_decimals = sample.filter(pl.col("value").str.contains(r"^\d+[.,]\d+$"))
    return values_of(with_decimals, "value", options).drop_nulls().is_duplicated().any()


def _most_written_decimals(texts: Sequence[str], choice: Choice) -> int:
    pattern = rf"[{choice.get('decimal_mark', '.')}](\d{{1,8}})$"
    matches = (re.search(pattern, text) for text in texts)
    return max((len(found[1]) for found in matches if found), default=0)


def _best(sample: pl.DataFrame, choices: Iterator[Choice], is_named: bool) -> Proposal | None:
    """Proposes the choice that fits the most rows, unless another may be right and reads a value differently."""
    trials = [_try(sample, choice) for choice in choices]
    best, *others = sorted(trials, key=lambda trial: -trial.fitted)
    fits_enough = is_named or best.fitted >= _SHARE * int(sample["len"].sum())
    if not best.fitted or not fits_enough:
        return None
    if rivals := _rivals(best, others):
        return _left_open(sample, best, rivals)
    return Proposal(_with_least_scale(best), notes=_deciding_value(sample, best, others))


def _try(sample: pl.DataFrame, choice: Choice) -> _Trial:
    values = values_of(sample, "value", choice)
    fitted = sample["len"].filter(values.is_not_null()).sum()
    return _Trial(choice, values, int(fitted))


def _rivals(best: _Trial, others: Sequence[_Trial]) -> list[_Trial]:
    rivals: list[_Trial] = []
    for other in others:
        if other.values.dtype != best.values.dtype:
            continue
        # A value that the best choice alone reads rules a rival out, unless another value speaks for that rival.
        has_a_case = other.fitted == best.fitted or (other.values.is_not_null() & best.values.is_null()).any()
        if has_a_case and all((other.values != known.values).any() for known in (best, *rivals)):
            rivals.append(other)
    return rivals


def _left_open(sample: pl.DataFrame, best: _Trial, rivals: Sequence[_Trial]) -> Proposal:
    """Shows what each choice makes of one value on which they differ. The options are those that all share."""
    at = (best.values != rivals[0].values).arg_true()[0]
    readings = []
    for trial in (best, *rivals):
        meaning = f"{sample['value'][at]} is {_spelt(trial.values[at])}; fits {trial.fitted:,} rows"
        readings.append(Alternative(_with_least_scale(trial), meaning))
    shared = {
        option: value
        for option, value in readings[0].choice.items()
        if all(reading.choice.get(option) == value for reading in readings)
    }
    return Proposal(shared, readings)


def _deciding_value(sample: pl.DataFrame, best: _Trial, others: Sequence[_Trial]) -> list[str]:
    """Returns a note that names a value which only the best choice reads, if there is one."""
    unread_by_others = [pl.lit(other.values).is_null() for other in others if _reads_otherwise(other, best)]
    is_deciding = pl.select(pl.all_horizontal(best.values.is_not_null().alias("best"), *unread_by_others))
    positions = is_deciding.to_series().arg_true()
    if positions.is_empty():
        return []
    at = positions[0]
    if "decimal_mark" in best.choice:
        return [f"the marks of {sample['value'][at]}"]
    if "format" in best.choice:
        return [f"{sample['value'][at]} can only be {_spelt(best.values[at])}"]
    return []


def _reads_otherwise(other: _Trial, best: _Trial) -> bool:
    if "decimal_mark" in best.choice and other.choice.get("decimal_mark") == best.choice["decimal_mark"]:
        return False
    return other.values.dtype != best.values.dtype or not other.values.equals(best.values)


def _spelt(value: date | Decimal | None) -> str:
    if value is None:
        return "refused"
    if isinstance(value, date):
        return f"{value.day} {value:%B %Y}"
    return f"{value.normalize():f}"


def _with_least_scale(trial: _Trial) -> Choice:
    if trial.choice["type"] != "decimal":
        return dict(trial.choice)
    decimals = max(-value.normalize().as_tuple().exponent for value in trial.values.drop_nulls())
    return trial.choice | {"scale": max(2, decimals)}


def _number_choices(texts: Sequence[str]) -> Iterator[Choice]:
    base: Choice = {"type": "decimal", "scale": 12} | _options_for_words(texts)
    if not re.search(r"[.,]\d", " ".join(texts)):
        yield base  # nothing shows which marks this file would use
    for mark in ".,":
        yield base | {"decimal_mark": mark}
        for thousands in ",. '":
            if thousands != mark:
                yield base | {"decimal_mark": mark, "thousands_mark": thousands}


def _options_for_words(texts: Sequence[str]) -> Choice:
    """Proposes `signs` and `currency` for the words and symbols that stand beside the digits."""
    words_by_text = [_WORD.findall(text) for text in texts if re.search(r"\d", text)]
    counts = Counter(chain.from_iterable(words_by_text))
    signs = directions(counts)
    options: Choice = {}
    if signs:
        options["signs"] = _with_unmarked(signs, words_by_text)
    currencies = [word for word, _ in counts.most_common() if word not in signs and re.fullmatch(_CURRENCY, word)]
    if currencies:
        currency = currencies[0]
        always_has_point = sum(f"{currency}." in text for text in texts) == counts[currency]
        options["currency"] = f"{currency}." if always_has_point else currency
    return options


def _with_unmarked(signs: dict[str, int], words_by_text: list[list[str]]) -> dict[str, int]:
    """Where only one direction is ever marked, an amount without a mark has the other."""
    marked = set(signs.values())
    has_unmarked = any(signs.keys().isdisjoint(words) for words in words_by_text)
    if len(marked) == 1 and has_unmarked:
        return signs | {"": -marked.pop()}
    return signs
