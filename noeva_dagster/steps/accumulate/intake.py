"""Sorts the rows that come to a book in one run, and lists their files."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.formats.banks.statements import is_pending
from noeva_dagster.model.keys import is_missing, key_of
from noeva_dagster.model.records import ORIGIN, file_origin
from noeva_dagster.model.refusals import fault
from noeva_dagster.steps.accumulate.fields import BookFields
from noeva_dagster.steps.accumulate.files import ArrivalListing, NotedFile, file_origins, stored_files


@dataclass(frozen=True)
class Intake:
    height: int  # of all that came
    rows: pl.DataFrame  # for the book
    refused: list[pl.DataFrame]
    pending: pl.DataFrame  # a bank's holds

    @classmethod
    def of(cls, arrived: pl.DataFrame, fields: BookFields) -> "Intake":
        is_hold = is_pending(arrived) & fields.has_holds
        pending = arrived.filter(is_hold)
        rows = arrived.filter(~is_hold)
        refused: list[pl.DataFrame] = []
        if rows.is_empty():
            return cls(arrived.height, rows, refused, pending)
        required = [fields.date] if fields.date else fields.same
        for name in required:
            values = key_of([rows[name]]) if rows.schema[name] == pl.String else rows[name]
            lacks = is_missing(values)
            if lacks.any():
                refused.append(rows.filter(lacks).with_columns(_fault_of_missing(name)))
                rows = rows.filter(~lacks)
        return cls(arrived.height, rows, refused, pending)


def _fault_of_missing(name: str) -> pl.Expr:
    cause = "missing, and `accumulate` needs it"
    errors = pl.concat_list(pl.struct(field=pl.lit(name), message=pl.lit(cause)))
    return fault("invalid_record", pl.lit(f"{name}: {cause}"), pl.lit(None), errors=errors)


def listing_of(rows: pl.DataFrame, others: Sequence[ArrivalListing], context: StepContext) -> ArrivalListing:
    """Lists this run's files. One whose rows an earlier arrival has stored just so is not stored again."""
    arrival = context.run.arrival
    before = stored_files(listing for listing in others if listing.arrival < arrival)
    fingerprints = _fingerprints(rows)
    flawed = _files_with_dead_letters(context)
    origins = list(fingerprints)
    has_all_inputs = context.inputs.keys() == context.position.lineages.keys()
    if has_all_inputs:  # only then is a file without rows known to be empty
        origins += [origin for origin in context.source_files if origin not in fingerprints and origin not in flawed]
    files = []
    for origin in origins:
        fingerprint = fingerprints.get(origin, "")
        is_stored = origin not in before or before[origin].fingerprint != fingerprint
        files.append(NotedFile(origin, origin not in flawed, fingerprint, is_stored))
    return ArrivalListing(arrival, None, files)


def _fingerprints(rows: pl.DataFrame) -> dict[str, str]:
    """Gives a fingerprint of each file's rows, by origin and in the order of the files."""
    hashes = rows.with_columns(pl.col(pl.Categorical).cast(pl.String)).hash_rows()
    table = pl.DataFrame({"file": file_origins(rows), "hash": hashes})
    sums = table.group_by("file", maintain_order=True).agg(pl.len(), pl.sum("hash"))
    return {file: f"{count}-{total}" for file, count, total in sums.iter_rows()}


def _files_with_dead_letters(context: StepContext) -> set[str]:
    files: set[str] = set()
    for letters in context.letters_upstream().values():
        origins = letters.select(pl.col(ORIGIN).unique()).collect()[ORIGIN]
        files.update(map(file_origin, origins))
    return files
