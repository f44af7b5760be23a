"""What rules would do to the records that last reached them."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import polars as pl

from noeva_dagster.model.placeholders import as_text
from noeva_dagster.model.records import fields_of, one_after_another, pick
from noeva_dagster.rules.applied import Applied
from noeva_dagster.rules.evaluation import paths_in
from noeva_dagster.rules.rule import Rule
from noeva_dagster.state.run_folder import RunFolder

_EXAMPLES = 3
_SUGGESTED, _SUGGESTED_FROM = 20, 10_000  # values, and rows
_KEPT_IN_MEMORY = 600  # seconds


@lru_cache(1)
def input_rows(run_folder: Path, *streams: str) -> pl.DataFrame:
    """It is kept for a while, since each keystroke asks for it."""
    (expiry := threading.Timer(_KEPT_IN_MEMORY, input_rows.cache_clear)).daemon = True
    expiry.start()
    return one_after_another({stream: RunFolder(run_folder).records(stream) for stream in streams})


def usual_values(values: pl.Series) -> list[str]:
    counts = values.head(_SUGGESTED_FROM).drop_nulls().alias("value").value_counts(sort=True)
    return sorted(text for text in map(as_text, counts["value"].head(_SUGGESTED).to_list()) if len(text) < 80)


@dataclass
class Preview:
    applied: Applied
    effects: list[dict[str, Any]]

    @classmethod
    def of(cls, rules: Sequence[Rule], rows: pl.DataFrame) -> "Preview":
        applied, effects = Applied.of([], rows), []
        for rule in rules:
            before, refused = applied.rows, len(applied.faults)
            applied.apply(rule)
            effect, targets = applied.effects[-1], list(rule.results)
            at = effect.touched.arg_true().head(_EXAMPLES)
            read = [path for path in paths_in(rule.condition) if path in before.columns]
            names = list(dict.fromkeys([*fields_of(rows)[:2], *filter(None, read), *targets]))
            old, new = pick(before, [name for name in names if name in before.columns]), pick(applied.rows, names)
            examples = list(zip(old[at].to_dicts(), new[at].to_dicts(), strict=True))
            faults = list(applied.faults.values())[refused:]
            effects.append(effect.figures | {"fields": names, "examples": examples, "faults": faults})
        return cls(applied, effects)
