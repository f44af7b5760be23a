"""Finds, for each row, the row of a table that answers it."""

from collections.abc import Mapping, Sequence

import polars as pl

from noeva_dagster.model.keys import key_of
from noeva_dagster.model.records import pick

AT, OTHER = "at", "other"  # the table's row, and a later one with the same key and another answer
_ROW, _KEYWORD = "row", "keyword"


def _texts(values: pl.Series) -> pl.Series:
    return key_of([values]).replace("", None)


def _keys(rows: pl.DataFrame, names: Sequence[str], *more: pl.Series, trimmed: bool = True) -> pl.DataFrame:
    keys = (_texts(rows[name]) if trimmed else rows[name].cast(pl.String) for name in names)
    return pl.DataFrame([*(values.alias(str(n)) for n, values in enumerate(keys)), *more])


class KeyIndex:
    def __init__(self, table: pl.DataFrame, match: Mapping[str, str], taken: Sequence[str]) -> None:
        """`match` has each of our fields, and the table's that must equal it."""
        self._ours, keys = list(match), _keys(table, list(match.values()))
        self._on = keys.columns
        is_new = pick(table, dict.fromkeys(taken)).select(answer=pl.struct(pl.all())).hstack(keys)
        answers = keys.with_row_index(AT).filter(is_new.select(pl.struct(pl.all()).is_first_distinct()).to_series())
        first_two = pl.col(AT).first(), pl.col(AT).slice(1, 1).first().alias(OTHER)
        self._index = answers.drop_nulls().group_by(self._on).agg(first_two)
        self.has_conflicts = bool(self._index[OTHER].count())

    def find(self, rows: pl.DataFrame) -> pl.DataFrame:
        # Few keys need trimming, so only those that miss are tried again.
        found = self._joined(_keys(rows, self._ours, trimmed=False))
        if (missed := found[AT].is_null().arg_true()).is_empty():
            return found
        again = self._joined(_keys(pick(rows, self._ours)[missed], self._ours))
        if not again[AT].count():
            return found
        return pl.DataFrame([values.rechunk().scatter(missed, again[values.name]) for values in found])

    def _joined(self, keys: pl.DataFrame) -> pl.DataFrame:
        joined = keys.lazy().join(self._index.lazy(), on=self._on, how="left", maintain_order="left")
        return joined.select(AT, *[OTHER] * self.has_conflicts).collect()


class KeywordIndex:
    """The first row whose keyword is in the text wins, among those whose other keys are equal."""

    has_conflicts = False

    def __init__(self, table: pl.DataFrame, match: Mapping[str, str], text: str, keyword: str) -> None:
        self._ours, self._text = list(match), text
        keys = _keys(table, list(match.values()), _texts(table[keyword]).str.to_uppercase().alias(_KEYWORD))
        self._on = keys.columns
        self._index = keys.with_row_index(AT).drop_nulls().unique(self._on, keep="first", maintain_order=True)

    def find(self, rows: pl.DataFrame) -> pl.DataFrame:
        nowhere = pl.repeat(None, rows.height, dtype=pl.UInt32, eager=True).alias(AT)
        if self._index.is_empty() or rows.is_empty():
            return nowhere.to_frame()
        keywords = self._index[_KEYWORD].unique().implode()
        texts = _keys(rows, self._ours, rows[self._text].cast(pl.String).alias(_KEYWORD))
        found = pl.col(_KEYWORD).str.to_uppercase().str.extract_many(keywords, overlapping=True)
        pairs = (
            texts.lazy()
            .with_row_index(_ROW)
            .with_columns(found)
            .explode(_KEYWORD)
            .join(self._index.lazy(), on=self._on)
        )
        first = pairs.group_by(_ROW).agg(pl.col(AT).min()).collect()
        return nowhere.scatter(first[_ROW], first[AT]).to_frame()
