"""A contract as a definition states it: `fields`, or a pydantic `model`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import BaseModel

from noeva_dagster.contracts.contract import ValidationResult, apply_fields
from noeva_dagster.contracts.field import Fields
from noeva_dagster.contracts.models import apply_model, describe_model
from noeva_dagster.contracts.summaries import faults_by_fields, faults_by_model
from noeva_dagster.model.errors import OptionError
from noeva_dagster.model.options import Options, name_of
from noeva_dagster.model.placeholders import names_in
from noeva_dagster.model.records import HIDDEN
from noeva_dagster.security.user_code import Code, resolve


class Contract(Options):
    """The fields that must be there, and their types."""

    fields: Fields | None = None
    """Name: a type, or a map of the options of a field."""
    model: Code | None = None
    """Instead of `fields`, a pydantic model as `module:Class`. Modules are found beside the definition."""

    def check(self) -> None:
        if bool(self.fields) == (self.model is not None):
            raise OptionError("give either `fields` or `model`")
        for name in self.fields or {}:
            if name in HIDDEN:
                raise OptionError(f"the field name `{name}` is reserved", "fields", name)

    def model_class(self, folder: Path, *place: str) -> type[BaseModel]:
        """`place` is where the contract stands in its step."""
        model = resolve(self.model, folder, *place, "model")
        if not (isinstance(model, type) and issubclass(model, BaseModel) and model.model_fields):
            raise OptionError("expected a pydantic model with at least one field", *place, "model")
        return model

    def verify(self, folder: Path, *place: str) -> None:
        if self.model is not None:
            self.model_class(folder, *place)

    def described(self, folder: Path) -> dict[str, Any]:
        """Returns the contract for the plan. A model that a param names cannot be loaded yet, and stays as written."""
        if self.fields or names_in(name_of(self.model)):
            return {key: value for key, value in self.as_written().items() if key in Contract.model_fields}
        return {"model": name_of(self.model), "fields": describe_model(self.model_class(folder))}

    def verdict(self, records: pl.DataFrame, folder: Path) -> ValidationResult:
        if self.fields:
            return apply_fields(records, self.fields)
        return apply_model(records, self.model_class(folder))

    def document_check(self, folder: Path) -> Callable[[str, Any], dict[str, str]]:
        """Returns a function that takes a JSON document, as text and as read, and says what is wrong by field."""
        if fields := self.fields:
            return lambda _, document: faults_by_fields(document, fields)
        model = self.model_class(folder)
        return lambda text, _: faults_by_model(text, model)
