"""The work of `merge` on rows: one source's new checkpoint, and the join of all."""

from collections.abc import Sequence
from dataclasses import dataclass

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
        keys = key_of([rows[name] for name in key])
        has_no_key = is_missing(keys)
        refused = _refused_as_keyless(rows.filter(has_no_key), key)
        keyed = rows.with_columns(keys)
        if has_no_key.any():
            keyed = keyed.filter(~has_no_key)
        if _all_differ(keyed[KEY]):
            return cls(keyed, refused, merged=0)
        is_repeated = ~keyed.select(pl.struct(ORIGIN, KEY).is_first_distinct()).to_series()
        why = _fault(key, "repeats an earlier row of its file, which stays", quoted(pl.col(KEY)))
        refused.append(keyed.filter(is_repeated).with_columns(why).drop(KEY))
        keyed = keyed.filter(~is_repeated)
        latest = latest_in_first_place(keyed)
        return cls(latest, refused, merged=keyed.height - latest.height)


def _refused_as_keyless(keyless: pl.DataFrame, key: Sequence[str]) -> list[pl.DataFrame]:
    """Refuses each row for the first field of the key that it lacks."""
    refused = []
    for name in key:
        lacks = is_missing(key_of([keyless[name]]))
        refused.append(keyless.filter(lacks).with_columns(_fault([name], "missing, and `merge` needs it", None)))
        keyless = keyless.filter(~lacks)
    return refused


def _fault(key: Sequence[str], cause: str, found: pl.Expr | None) -> pl.Expr:
    errors = pl.concat_list(pl.struct(field=pl.lit(name), message=pl.lit(cause)) for name in key)
    shown = pl.lit(None) if found is None else found
    return fault("invalid_record", pl.lit(f"{', '.join(key)}: {cause}"), shown, errors=errors)


def latest_in_first_place(rows: pl.DataFrame) -> pl.DataFrame:
    """Keeps the last row of each key, in the order in which the keys first appear."""
    numbered = rows.select(KEY).with_row_index(_AT)
    last_positions = numbered.group_by(KEY, maintain_order=True).agg(pl.col(_AT).last())[_AT]
    return rows[last_positions]


def _counting(length: int) -> pl.Series:
    return pl.int_range(length, dtype=pl.UInt32, eager=True)


def positions_in(keys: pl.Series, known: pl.Series) -> pl.Series:
    """Gives the position of each key among the known ones, or null."""
    if keys.equals(known):
        return _counting(len(keys))
    index = known.to_frame(KEY).with_row_index(_AT)
    return keys.to_frame(KEY).join(index, on=KEY, how="left", maintain_order="left")[_AT]


@dataclass(frozen=True)
class Alignment:
    keys: pl.Series  # those of all checkpoints, in order of first appearance
    positions: list[pl.Series]  # for each checkpoint, where it has each of these keys, or null
    joined: int  # rows whose key an earlier checkpoint has too


def aligned(checkpoints: Sequence[pl.DataFrame]) -> Alignment:
    keys = checkpoints[0][KEY]
    places = [_counting(len(keys))]  # for each checkpoint, where its rows stand among all keys
    joined = 0
    for checkpoint in checkpoints[1:]:
        place = positions_in(checkpoint[KEY], keys)
        joined += place.count()
        is_added = place.is_null()
        place_if_added = is_added.cum_sum() + len(keys) - 1
        places.append(place.fill_null(place_if_added) if len(keys) else place_if_added)
        keys = pl.concat([keys, checkpoint[KEY].filter(is_added)])
    nowhere = pl.repeat(None, len(keys), dtype=pl.UInt32, eager=True)
    positions = [nowhere.clone().scatter(place, _counting(len(place))) for place in places]
    return Alignment(keys, positions, joined)


def combined(checkpoints: Sequence[pl.DataFrame], positions: Sequence[pl.Series]) -> pl.DataFrame:
    """Makes one row for each key from the rows of all sources.

    On a shared field the later source wins, unless its value is missing. A row's place is its first source's.
    """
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


def _spread(values: pl.Series, positions: pl.Series) -> pl.Series:
    """Picks the values at these positions, and null where there is no position."""
    if positions.head(len(values)).equals(_counting(len(values))):  # as the first source's are
        return pl.concat([values, values.clear(len(positions) - len(values))])
    return values.rechunk().gather(positions)


def _typed_marks(pairs: Sequence[tuple[pl.DataFrame, pl.Series]]) -> pl.Series:
    """Lists, for each merged row, the fields that were numbers in the source that gave them."""
    marks: dict[str, pl.Series] = {}
    for rows, positions in pairs:
        for name in fields_of(rows):
            mark = rows[TYPED].list.contains(name).fill_null(False) if TYPED in rows.columns else rows[KEY].is_null()
            source_marks = mark.set(is_missing(rows[name]), None).gather(positions)
            marks[name] = source_marks.fill_null(marks[name]) if name in marks else source_marks
    names = pl.concat_list(pl.when(mark).then(pl.lit(name)) for name, mark in marks.items())
    return pl.select(names.list.drop_nulls().alias(TYPED)).to_series()


def differences(before: pl.DataFrame, now: pl.DataFrame) -> dict[str, int]:
    """Counts the rows that were added, changed and removed."""
    earlier_positions = positions_in(now[KEY], before[KEY])
    names = dict.fromkeys([*fields_of(before), *fields_of(now)])
    before, now = alike([before, now])
    before = pl.concat([before, now.clear()], how="diagonal")
    now = pl.concat([now, before.clear()], how="diagonal")
    differs = pl.DataFrame(
        [now[name].ne_missing(_spread(before[name], earlier_positions)) for name in names]
        or [earlier_positions.is_null()]
    )
    changed = differs.max_horizontal() & earlier_positions.is_not_null()
    return {
        "added": earlier_positions.null_count(),
        "changed": int(changed.sum()),
        "removed": before.height - earlier_positions.count(),
    }
