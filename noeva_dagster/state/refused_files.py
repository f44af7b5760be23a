"""Which of a run's files were refused as a whole, and not merely in some of their rows."""

import polars as pl

from noeva_dagster.model.records import CORRECTED_STREAM, KEY, ORIGIN, file_origin, member_of
from noeva_dagster.state.dead_letters import OF_AN_UNREAD_FILE
from noeva_dagster.state.operations import Operations
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.tables import dead_letter_batches

_NO_ROW = pl.col("row").is_null() & pl.col(KEY).is_null()
_UNREADABLE = pl.col("code").is_in(OF_AN_UNREAD_FILE)


def refused_files(operations: Operations, pipeline: str, folder: RunFolder) -> set[str]:
    """Returns the origin of each file that became a dead letter itself, or of which a step refused all that it had."""
    batches = operations.find(dead_letter_batches, pipeline=pipeline, run_id=folder.run_id)
    refused: set[str] = set()
    for step in {batch["step"] for batch in batches}:
        with_letters = {batch["origin"] for batch in batches if batch["step"] == step and batch["letters"]}
        if with_letters:
            files = _origins(folder.dead_letters(step).filter(_NO_ROW | _UNREADABLE))
            refused.update(file_origin(origin) for origin in files if not member_of(origin))
        suspects = _suspects(folder, step, with_letters) - refused
        if suspects and folder.has_records(step):
            passed = set(map(file_origin, _origins(folder.scan(step))))
            refused |= suspects - passed
    return refused


def _suspects(folder: RunFolder, step: str, with_letters: set[str]) -> set[str]:
    """Returns the files of which the step may have passed nothing."""
    origins: set[str] = set()
    if with_letters:
        # The report says this only of a step whose rows keep their origins, and names only the first few files.
        report = folder.report(step)
        if report and report.files_refused:
            origins |= with_letters
        else:
            is_file_or_statement = pl.col("row").is_null() | _UNREADABLE
            origins |= _origins(folder.dead_letters(step).filter(is_file_or_statement))
    if folder.has_records(step + CORRECTED_STREAM):  # a file that was discarded is no better than it was
        origins |= _origins(folder.scan(step + CORRECTED_STREAM).filter(_NO_ROW))
    return set(map(file_origin, origins))


def _origins(records: pl.LazyFrame) -> set[str]:
    return set(records.select(ORIGIN).unique().collect()[ORIGIN])
