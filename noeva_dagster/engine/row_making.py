"""The attempt of a step that makes rows from files, where the corrections of rows first meet their rows."""

from collections.abc import Collection

import polars as pl

from noeva_dagster.engine.attempts import Attempt
from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.correction_locator import LOCATED, CorrectionLocator
from noeva_dagster.engine.corrections import Corrections
from noeva_dagster.engine.protocols import Parser, part_of
from noeva_dagster.engine.step import Step
from noeva_dagster.model.records import LOCATED_STREAM, extra_file_fields
from noeva_dagster.state.batches import Batches
from noeva_dagster.state.corrections import UNTYPED


class RowMakingAttempt(Attempt):
    """For later steps, it notes where each correction's row is."""

    def __init__(self, step: Step, context: StepContext, claimed: Collection[int], files: pl.DataFrame) -> None:
        from_outside = step.file_fields(context.run.paths.code) if isinstance(step, Parser) else ()
        self._file_fields = sorted({*from_outside, *extra_file_fields(files)})
        self._parts = [part_of(step)]
        if isinstance(step, Parser) and step.types_rows:
            self._parts.insert(0, UNTYPED)
        wording = step.wording_fields if isinstance(step, Parser) else frozenset()
        self._locators = [CorrectionLocator(context, part, self._file_fields, wording) for part in self._parts]
        super().__init__(step, context, Corrections(context, claimed, self._locators[0]), None)

    def work_on(self, batches: Batches) -> None:
        corrected = self.corrections.of_new_rows
        if isinstance(self._step, Parser):
            outcomes = self._step.parsed(batches, self.context, corrected)
        else:
            outcomes = map(corrected, self._step.outcomes(batches, self.context))
        for outcome in outcomes:
            for of_typed_rows in self._locators[1:]:
                of_typed_rows.look_in(outcome.records)
            self._account([outcome])
        if not self.corrections.to_claim:
            self._save_places()

    def _save_places(self) -> None:
        folder, name = self.context.run.folder, self._step.name
        note = {
            "part": self._parts[-1],
            "refused_part": self._parts[0],
            "file_fields": self._file_fields,
            "mark": self.context.position.table_mark,
        }
        folder.save_note(name, note)
        found = [place for locator in self._locators for place in locator.found]
        if found:
            folder.save_records(name + LOCATED_STREAM, pl.DataFrame(found, LOCATED, orient="row"))
