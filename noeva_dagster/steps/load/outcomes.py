"""What became of each record of a load."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import polars as pl

from noeva_dagster.clients.tables.columns import RowRefusal
from noeva_dagster.engine.balance import Provisional
from noeva_dagster.engine.step import Outcome
from noeva_dagster.model.records import WHY, Record, identity_of
from noeva_dagster.model.refusals import one_fault, refuse_each
from noeva_dagster.state.selections import Selection
from noeva_dagster.steps.load.loading import Loading


def outcomes_of(loading: Loading, figures: dict[str, Any], confirm: Callable[[], object]) -> Iterator[Outcome]:
    if loading.question is not None:
        yield from _waiting(loading, figures)
        return
    given, refused = loading.input, pl.Series(sorted(loading.refused), dtype=pl.UInt32)
    for number, (start, records) in enumerate(given.records(), 1):
        end = start + records.height
        faults = {at - start: _fault(loading.refused[at], given.fields) for at in _between(refused, start, end)}
        dropped = {why: _between(positions, start, end) - start for why, positions in loading.dropped.items()}
        passes = pl.repeat(True, records.height, eager=True)
        passes.scatter(pl.concat([_between(refused, start, end) - start, *dropped.values()]), False)
        parts: dict[str, Any] = {
            "records": records.filter(passes),
            "refused": [refuse_each(records, faults)],
            "filtered": sum(map(len, dropped.values())),
            "dropped": [identity_of(records)[at].with_columns(pl.lit(why).alias(WHY)) for why, at in dropped.items()],
            "selection": Selection(passes.arg_true()).after(start),
        }
        yield Outcome(**parts) if number < len(given) else Provisional(**parts, figures=figures, confirm=confirm)


def _waiting(loading: Loading, figures: dict[str, Any]) -> Iterator[Outcome]:
    """The first row stands for them all."""
    assert loading.question is not None
    for start, records in loading.input.records():
        asked = [loading.question] if start == 0 and records.height else []
        others = identity_of(records.slice(len(asked))).with_columns(pl.lit("the open question").alias(WHY))
        own_figures = figures if asked else {}
        yield Outcome(
            records.clear(), asked, others.height, records_in=records.height, dropped=[others], figures=own_figures
        )


def _between(positions: pl.Series, start: int, end: int) -> pl.Series:
    return positions.filter(positions.is_between(start, end, closed="left"))


def _fault(refusal: RowRefusal, fields: Mapping[str, str]) -> Record:
    if (field := fields.get(refusal.column or "")) is None:
        return one_fault("not_loaded", refusal.cause, refusal.found)
    return one_fault("not_loaded", f"{field}: {refusal.cause}", refusal.found, errors={field: refusal.cause})
