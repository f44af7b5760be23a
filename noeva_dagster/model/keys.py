"""How keys compare: as trimmed text, so that `0017` is not `17`."""

from collections.abc import Sequence

import polars as pl

from noeva_dagster.model.records import KEY


def is_missing(values: pl.Series) -> pl.Series:
    if values.dtype == pl.List:
        return (values.list.len() == 0).fill_null(True)
    if values.dtype == pl.String:
        return (values == "").fill_null(True)
    return values.is_null()


def key_of(parts: Sequence[pl.Series]) -> pl.Series:
    """Returns one text for each row. Several parts are escaped, so that `a|b`, `c` differs from `a`, `b|c`."""
    texts = [part.cast(pl.String).str.strip_chars() for part in parts]
    if len(texts) == 1:
        return texts[0].alias(KEY)
    escaped = (text.replace("", None).str.replace_many(["\\", "|"], ["\\\\", "\\|"]) for text in texts)
    return pl.select(pl.concat_str(escaped, separator="|").alias(KEY)).to_series()
