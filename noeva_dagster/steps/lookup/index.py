"""Finds, for each row, the row of a table that answers it."""

from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from noeva_dagster.model.keys import key_of
from noeva_dagster.model.records import pick

AT = "at"  # the table's row that answers
OTHER = "other"  # a later row with the same key and another answer
_ROW = "row"
_KEYWORD = "keyword"


def _trimmed_text(values: pl.Series) -> pl.Series:
    return key_of([values]).replace("", None)


def _key_frame(keys: Iterable[pl.Series]) -> pl.DataFrame:
    """Names the columns by their position, so that our keys and the table's can be joined."""
    return pl.DataFrame([values.alias(str(position)) for position, values in enumerate(keys)])


def _trimmed_keys(rows: pl.DataFrame, names: Iterable[str]) -> pl.DataFrame:
    return _key_frame(_trimmed_text(rows[name]) for name in names)


class KeyIndex:
    """Finds the table's row whose keys equal ours."""

    def __init__(self, table: pl.DataFrame, match: Mapping[str, str], taken: Sequence[str]) -> None:
        """`match` has each of our fields, and the table's that must equal it."""
        self._our_fields = list(match)
        keys = _trimmed_keys(table, match.values())
        self._key_columns = keys.columns
        # A row that repeats both the key and the answer of an earlier one is no conflict.
        answers = pick(table, dict.fromkeys(taken)).select(answer=pl.struct(pl.all())).hstack(keys)
        is_first = answers.select(pl.struct(pl.all()).is_first_distinct()).to_series()
        distinct = keys.with_row_index(AT).filter(is_first).drop_nulls()
        first = pl.col(AT).first()
        second = pl.col(AT).slice(1, 1).first().alias(OTHER)
        self._index = distinct.group_by(self._key_columns).agg(first, second)
        has_conflicts = self._index[OTHER].count() > 0
        self._result_columns = [AT, OTHER] if has_conflicts else [AT]

    def find(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Returns `AT` for each row, and `OTHER` if any key of the table has two answers."""
        # Few keys need trimming, so only those that miss are tried again.
        found = self._joined(_key_frame(rows[name].cast(pl.String) for name in self._our_fields))
        missed = found[AT].is_null().arg_true()
        if missed.is_empty():
            return found
        missed_rows = pick(rows, self._our_fields)[missed]
        found_trimmed = self._joined(_trimmed_keys(missed_rows, self._our_fields))
        if not found_trimmed[AT].count():
            return found
        return pl.DataFrame([values.rechunk().scatter(missed, found_trimmed[values.name]) for values in found])

    def _joined(self, keys: pl.DataFrame) -> pl.DataFrame:
        joined = keys.lazy().join(self._index.lazy(), on=self._key_columns, how="left", maintain_order="left")
        return joined.select(self._result_columns).collect()


class KeywordIndex:
    """Finds the table's first row whose keyword is in our text, among those whose other keys equal ours."""

    def __init__(self, table: pl.DataFrame, match: Mapping[str, str], text_field: str, keyword_field: str) -> None:
        self._our_fields = list(match)
        self._text_field = text_field
        keywords = _trimmed_text(table[keyword_field]).str.to_uppercase().alias(_KEYWORD)
        keys = pl.DataFrame([*_trimmed_keys(table, match.values()), keywords])
        self._key_columns = keys.columns
        self._index = keys.with_row_index(AT).drop_nulls().unique(self._key_columns, keep="first", maintain_order=True)

    def find(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Returns `AT` for each row."""
        nowhere = pl.repeat(None, rows.height, dtype=pl.UInt32, eager=True).alias(AT)
        if self._index.is_empty() or rows.is_empty():
            return nowhere.to_frame()
        keywords = self._index[_KEYWORD].unique().implode()
        texts = rows[self._text_field].cast(pl.String).alias(_KEYWORD)
        keys = pl.DataFrame([*_trimmed_keys(rows, self._our_fields), texts])
        keywords_in_text = pl.col(_KEYWORD).str.to_uppercase().str.extract_many(keywords, overlapping=True)
        pairs = (
            keys.lazy()
            .with_row_index(_ROW)
            .with_columns(keywords_in_text)
            .explode(_KEYWORD)
            .join(self._index.lazy(), on=self._key_columns)
        )
        first = pairs.group_by(_ROW).agg(pl.col(AT).min()).collect()
        return nowhere.scatter(first[_ROW], first[AT]).to_frame()
