"""What rules would do to the records that last reached them."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import polars as pl

from noeva_dagster.model.placeholders import as_text
from noeva_dagster.model.records import Record, concatenated, fields_of, pick
from noeva_dagster.rules.applied import Applied
from noeva_dagster.rules.evaluation import paths_in
from noeva_dagster.rules.rule import Rule
from noeva_dagster.state.run_folder import RunFolder

_EXAMPLES = 3
_LEADING_FIELDS = 2  # each example shows them, so that its record can be recognised
_SUGGESTIONS = 20
_SUGGESTION_LIMIT = 80  # characters
_ROWS_FOR_SUGGESTIONS = 10_000
_CACHE_SECONDS = 600


@lru_cache(1)
def input_rows(run_folder: Path, *streams: str) -> pl.DataFrame:
    """Returns the stored records of these streams. They stay in memory for a while, since each keystroke needs them."""
    expiry = threading.Timer(_CACHE_SECONDS, input_rows.cache_clear)
    expiry.daemon = True
    expiry.start()
    return concatenated({stream: RunFolder(run_folder).records(stream) for stream in streams})


def usual_values(values: pl.Series) -> list[str]:
    counts = values.head(_ROWS_FOR_SUGGESTIONS).drop_nulls().alias("value").value_counts(sort=True)
    commonest = counts["value"].head(_SUGGESTIONS).to_list()
    return sorted(text for text in map(as_text, commonest) if len(text) < _SUGGESTION_LIMIT)


@dataclass(frozen=True)
class PreviewedRule:
    name: str
    dropped: int
    changed: int
    fields: list[str]  # those that the examples show
    examples: list[tuple[Record, Record]]  # each before the rule and after it
    faults: list[Any]  # one for each record that it would refuse


@dataclass(frozen=True)
class RulesPreview:
    total: int
    passing: int
    rules: list[PreviewedRule]

    @classmethod
    def of(cls, rules: Sequence[Rule], rows: pl.DataFrame) -> "RulesPreview":
        applied = Applied.of([], rows)
        leading_fields = fields_of(rows)[:_LEADING_FIELDS]
        previewed = [_apply(rule, applied, leading_fields) for rule in rules]
        return cls(total=rows.height, passing=int(applied.alive.sum()), rules=previewed)


def _apply(rule: Rule, applied: Applied, leading_fields: Sequence[str]) -> PreviewedRule:
    """Applies one more rule, and returns what it did."""
    before = applied.rows
    earlier_faults = len(applied.faults)
    applied.apply(rule)
    effect = applied.effects[-1]

    tested_fields = [path for path in paths_in(rule.condition) if path and path in before.columns]
    fields = list(dict.fromkeys([*leading_fields, *tested_fields, *rule.results]))
    positions = effect.touched.arg_true().head(_EXAMPLES)
    old_rows = pick(before, [name for name in fields if name in before.columns])[positions]
    new_rows = pick(applied.rows, fields)[positions]
    figures = effect.figures
    return PreviewedRule(
        name=figures["name"],
        dropped=figures["dropped"],
        changed=figures["changed"],
        fields=fields,
        examples=list(zip(old_rows.to_dicts(), new_rows.to_dicts(), strict=True)),
        faults=list(applied.faults.values())[earlier_faults:],
    )
