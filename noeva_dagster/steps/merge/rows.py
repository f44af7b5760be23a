"""The work of `merge` on rows: one source's new checkpoint, and the join of all."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import polars as pl

from noeva_dagster.model.keys import is_missing, key_of
from noeva_dagster.model.records import KEY, ORIGIN, PLACE, TYPED, alike, fields_of, pick
from noeva_dagster.model.refusals import fault, quoted
from noeva_dagster.model.threads import map_ahead

_AT = "_at"


def _all_differ(keys: pl.Series) -> bool:
    return keys.hash().n_unique() == len(keys) or keys.n_unique() == len(keys)


@dataclass(frozen=True)
class KeyedRows:
    rows: pl.DataFrame  # one for each key
    refused: list[pl.DataFrame]
    merged: int  # rows that a later file of the same source replaced

    @classmethod
    def of(cls, rows: pl.DataFrame, key: Sequence[str]) -> "KeyedRows":
        text = key_of([rows[name] for name in key])
        keyed, missing, refused = rows.with_columns(text), is_missing(text), []
        keyless = rows.filter(missing)
        for name in key:
            lacks = is_missing(key_of([keyless[name]]))
            refused.append(keyless.filter(lacks).with_columns(_fault([name], "missing, and `merge` needs it", None)))
            keyless = keyless.filter(~lacks)
        keyed = keyed.filter(~missing) if missing.any() else keyed
        if _all_differ(keyed[KEY]):
            return cls(keyed, refused, 0)
        repeated = ~keyed.select(pl.struct(ORIGIN, KEY).is_first_distinct()).to_series()
        again = _fault(key, "repeats an earlier row of its file, which stays", quoted(pl.col(KEY)))
        refused.append(keyed.filter(repeated).with_columns(again).drop(KEY))
        keyed = keyed.filter(~repeated)
        return cls(latest_in_first_place(keyed), refused, int((~keyed[KEY].is_last_distinct()).sum()))


def _fault(key: Sequence[str], cause: str, found: pl.Expr | None) -> pl.Expr:
    errors = pl.concat_list(pl.struct(field=pl.lit(name), message=pl.lit(cause)) for name in key)
    shown = pl.lit(None) if found is None else found
    return fault("invalid_record", pl.lit(f"{', '.join(key)}: {cause}"), shown, errors=errors)


def latest_in_first_place(rows: pl.DataFrame) -> pl.DataFrame:
    return rows[rows.select(KEY).with_row_index(_AT).group_by(KEY, maintain_order=True).agg(pl.col(_AT).last())[_AT]]


def positions_in(keys: pl.Series, known: pl.Series) -> pl.Series:
    """Where each key stands among the known ones; null if it does not."""
    if keys.equals(known):
        return pl.int_range(len(keys), dtype=pl.UInt32, eager=True)
    index = known.to_frame(KEY).with_row_index(_AT)
    return keys.to_frame(KEY).join(index, on=KEY, how="left", maintain_order="left")[_AT]


def aligned(checkpoints: Sequence[pl.DataFrame]) -> tuple[pl.Series, list[pl.Series], int]:
    """Every key in order of first appearance, where each checkpoint has it, and how many rows joined an earlier one."""
    keys, places, joined = checkpoints[0][KEY], [pl.int_range(checkpoints[0].height, dtype=pl.UInt32, eager=True)], 0
    for checkpoint in checkpoints[1:]:
        place = positions_in(checkpoint[KEY], keys)
        joined += place.count()
        added = place.is_null()
        places.append(place.fill_null(added.cum_sum() + len(keys) - 1) if len(keys) else added.cum_sum() - 1)
        keys = pl.concat([keys, checkpoint[KEY].filter(added)])
    nowhere = pl.repeat(None, len(keys), dtype=pl.UInt32, eager=True)
    return (
        keys,
        [nowhere.clone().scatter(place, pl.int_range(len(place), dtype=pl.UInt32, eager=True)) for place in places],
        joined,
    )


def combined(checkpoints: Sequence[pl.DataFrame], positions: Sequence[pl.Series]) -> pl.DataFrame:
    """On a shared field the later source wins, unless its value is missing. A row's place is its first source's."""
    checkpoints = alike(checkpoints)
    pairs = list(zip(checkpoints, positions, strict=True))

    def latest(name: str) -> pl.Series:
        first, *later = (_spread(rows[name], at) for rows, at in pairs if name in rows.columns)
        for values in later:
            first = first.zip_with(is_missing(values), values)
        return first

    names = dict.fromkeys(name for rows in checkpoints for name in fields_of(rows))
    every_place = pl.concat(pick(rows, PLACE) for rows in checkpoints).rechunk()
    starts = pl.Series([0, *(rows.height for rows in checkpoints)]).cum_sum()
    first = pl.select(pl.coalesce(at + start for at, start in zip(positions, starts, strict=False))).to_series()
    typed = [_typed_marks(pairs)] if any(TYPED in rows.columns for rows in checkpoints) else []
    return pl.DataFrame([*map_ahead(latest, names), *every_place[first], *typed])


def _spread(values: pl.Series, at: pl.Series) -> pl.Series:
    if at.head(len(values)).equals(pl.int_range(len(values), dtype=pl.UInt32, eager=True)):  # as the first source's are
        return pl.concat([values, values.clear(len(at) - len(values))])
    return values.rechunk().gather(at)


def _typed_marks(pairs: Sequence[tuple[pl.DataFrame, pl.Series]]) -> pl.Series:
    """Which fields were numbers in the source that gave them."""
    marks: dict[str, pl.Series] = {}
    for rows, at in pairs:
        for name in fields_of(rows):
            mark = rows[TYPED].list.contains(name).fill_null(False) if TYPED in rows.columns else rows[KEY].is_null()
            given = mark.set(is_missing(rows[name]), None).gather(at)
            marks[name] = given.fill_null(marks[name]) if name in marks else given
    names = pl.concat_list(pl.when(mark).then(pl.lit(name)) for name, mark in marks.items())
    return pl.select(names.list.drop_nulls().alias(TYPED)).to_series()


def differences(before: pl.DataFrame, now: pl.DataFrame) -> dict[str, int]:
    at = positions_in(now[KEY], before[KEY])
    names = dict.fromkeys([*fields_of(before), *fields_of(now)])
    before, now = (
        pl.concat([rows, other.clear()], how="diagonal") for rows, other in permutations(alike([before, now]))
    )
    differs = pl.DataFrame([now[name].ne_missing(_spread(before[name], at)) for name in names] or [at.is_null()])
    changed = differs.max_horizontal() & at.is_not_null()
    return {"added": at.null_count(), "changed": int(changed.sum()), "removed": before.height - at.count()}
