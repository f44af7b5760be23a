"""True and false."""

import polars as pl

from noeva_dagster.contracts.reading import Refusal

_TRUE = ["true", "yes", "1"]
_FALSE = ["false", "no", "0"]


class BooleanReader:
    def quick(self, text: pl.Expr) -> list[pl.Expr]:
        return [self.typed(text.str.to_lowercase())]

    def exact(self, text: str) -> str:
        if text.lower() not in _TRUE + _FALSE:
            raise Refusal("not true or false, yes or no, 1 or 0")
        return text.lower()

    def typed(self, canonical: pl.Expr) -> pl.Expr:
        return pl.when(canonical.is_in(_TRUE)).then(True).when(canonical.is_in(_FALSE)).then(False)
