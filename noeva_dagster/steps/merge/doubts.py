"""Where `missing` would drop rows, but it is not sure that their source no longer has them."""

from dataclasses import dataclass, replace

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.model.errors import counted
from noeva_dagster.model.questions import Question
from noeva_dagster.model.records import FILE, IDENTITY, KEY, ORIGIN, ROW, Record, digest, file_id_of
from noeva_dagster.steps.merge.sources import Missing, Share, SourceInput

EMPTY_SOURCE = "empty_source"
OTHER_FILES = "other_files"
KEEP = "keep"
DROP = "drop"
CHOICES = {KEEP: "keeps them", DROP: "drops them"}


@dataclass(frozen=True)
class Doubt:
    question: Question
    place: Record  # of its dead letter
    keeping: Share
    dropping: Share


class Doubts:
    def __init__(self, missing: Missing, own_origin: str, context: StepContext) -> None:
        self._missing = missing
        self._own_origin = own_origin
        self._context = context
        self.refused: list[pl.DataFrame] = []

    def settled(self, stream: str, arrived: SourceInput, old: pl.LazyFrame) -> Share:
        """Returns the source's share of this run. The rows in doubt stay until someone says otherwise."""
        share = arrived.share()
        doubt = None
        if self._missing != "keep" and arrived.is_empty:
            doubt = self._of_empty_source(stream, share, old)
        elif share.missing == "drop" and self._context.position.sourcing.only_new:
            doubt = self._of_other_files(stream, share, old)
        if doubt is None:
            return share
        choice = self._context.answers.to(doubt.question, doubt.place)
        if choice is None:
            self.refused.append(doubt.question.as_refused(pl.DataFrame([doubt.place], IDENTITY)))
        return doubt.dropping if choice == DROP else doubt.keeping

    def _of_empty_source(self, stream: str, share: Share, old: pl.LazyFrame) -> Doubt | None:
        context = self._context
        steps = {context.run.key_of(name) for name in context.position.lineages[stream]}
        files = {origin: file.name for origin, file in context.source_files.items() if file.step in steps}
        if not files and context.position.sourcing.only_new:
            return None  # nothing new has come
        places = old.select(KEY, *IDENTITY).collect()
        dropping = replace(share, missing="drop")
        if self._missing == "drop_by_file":
            file_ids = set(map(file_id_of, files))
            origins = [origin for origin in places[ORIGIN].unique() if file_id_of(origin) in file_ids]
            places = places.filter(pl.col(ORIGIN).is_in(origins))
            dropping = replace(share, corrected=places.select(ORIGIN, ROW))
        if places.is_empty():
            return None
        origin = next(iter(files), self._own_origin)
        name = files[origin] if files else places[FILE][0]
        question = Question(
            EMPTY_SOURCE,
            about=_about(origin, places),
            cause="a source gave no rows",
            finding=f"`{stream}` gave no rows, and had {counted(places.height, 'row')} before",
            choices=CHOICES,
        )
        return Doubt(question, {FILE: name, ORIGIN: origin}, keeping=share, dropping=dropping)

    def _of_other_files(self, stream: str, share: Share, old: pl.LazyFrame) -> Doubt | None:
        places = old.select(KEY, *IDENTITY).collect()
        known_keys = pl.concat([share.rows[KEY], share.spared[KEY]])
        others = places.filter(~share.is_of_its_files(places), ~pl.col(KEY).is_in(known_keys.implode()))
        if others.is_empty():
            return None
        origin = share.rows[ORIGIN][0]
        name = share.rows[FILE][0]
        question = Question(
            OTHER_FILES,
            about=origin,
            cause="`missing: drop` would drop the rows of files that `only_new` did not read again",
            finding=(
                f"{name} lacks {counted(others.height, 'row')} that `{stream}` has from other files, such as "
                f"{others[FILE][0]}. `missing: drop_by_file` always keeps such rows"
            ),
            choices=CHOICES,
        )
        keeping = replace(share, missing="drop_by_file")
        return Doubt(question, {FILE: name, ORIGIN: origin}, keeping=keeping, dropping=share)


def _about(origin: str, places: pl.DataFrame) -> str:
    """A source that is empty again after it had other rows is asked about again."""
    return digest(origin, *sorted(places[ORIGIN].unique()))
