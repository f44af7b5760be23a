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
    """Yields one outcome for each batch. The engine confirms the last, unless the refusals fail the step."""
    if loading.question is not None:
        yield from _waiting(loading, figures)
        return
    all_refused = pl.Series(sorted(loading.refused), dtype=pl.UInt32)
    for number, (start, records) in enumerate(loading.input.records(), 1):
        refused = _in_batch(all_refused, start, records.height)
        faults = {at: _fault(loading.refused[start + at], loading.input.fields) for at in refused}
        dropped = {why: _in_batch(positions, start, records.height) for why, positions in loading.dropped.items()}
        passes = pl.repeat(True, records.height, eager=True)
        passes.scatter(pl.concat([refused, *dropped.values()]), False)
        parts: dict[str, Any] = {
            "records": records.filter(passes),
            "refused": [refuse_each(records, faults)],
            "filtered": sum(map(len, dropped.values())),
            "dropped": [identity_of(records)[at].with_columns(pl.lit(why).alias(WHY)) for why, at in dropped.items()],
            "selection": Selection(passes.arg_true()).after(start),
        }
        if number < loading.input.batch_count:
            yield Outcome(**parts)
        else:
            yield Provisional(**parts, figures=figures, confirm=confirm)


def _waiting(loading: Loading, figures: dict[str, Any]) -> Iterator[Outcome]:
    """Holds all rows back. The first is refused with the question, and stands for the others."""
    assert loading.question is not None
    for start, records in loading.input.records():
        asked = [loading.question] if start == 0 and records.height else []
        others = identity_of(records.slice(len(asked))).with_columns(pl.lit("the open question").alias(WHY))
        own_figures = figures if asked else {}
        yield Outcome(
            records.clear(), asked, others.height, records_in=records.height, dropped=[others], figures=own_figures
        )


def _in_batch(positions: pl.Series, start: int, height: int) -> pl.Series:
    """Returns the positions that lie in a batch, counted from its first row."""
    return positions.filter(positions.is_between(start, start + height, closed="left")) - start


def _fault(refusal: RowRefusal, fields: Mapping[str, str]) -> Record:
    field = fields.get(refusal.column or "")
    if field is None:
        return one_fault("not_loaded", refusal.cause, refusal.found)
    return one_fault("not_loaded", f"{field}: {refusal.cause}", refusal.found, errors={field: refusal.cause})
