"""Brings the checkpoint of each source of a `merge` up to date, and stores it."""

from collections.abc import Sequence
from dataclasses import dataclass

from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.shares import CHECKPOINT, STEP
from noeva_dagster.steps.merge.doubts import Doubts
from noeva_dagster.steps.merge.sources import NO_ROWS, Addition, Missing, Share, SourceInput


def checkpoint_stream(step: str, source: str) -> str:
    return f"{step}{CHECKPOINT}-{source}"


@dataclass(frozen=True)
class SourceUpdate:
    """What this run does to one source."""

    source: str  # the id that its state is stored under
    arrived: SourceInput
    share: Share
    addition: Addition
    unchanged_in: RunFolder | None  # an earlier share that has this very checkpoint

    @property
    def trouble(self) -> str | None:
        """Says why the source keeps all its rows. There is nothing to say if an answer has dropped them."""
        was_emptied = self.arrived.is_empty and not self.addition.dropped.is_empty()
        return None if was_emptied else self.arrived.trouble

    def store(self, folder: RunFolder, step: str) -> None:
        checkpoint = self.addition.checkpoint
        stream = checkpoint_stream(step, self.source)
        if self.unchanged_in:
            folder.link(stream, self.unchanged_in, checkpoint_stream(STEP, self.source))
        else:
            folder.save_records(stream, checkpoint)
        parts = {"share": self.share.rows, "spared": self.share.spared, "corrected": self.share.corrected}
        for part, records in parts.items():
            name = f"{step}.{part}-{self.source}"
            if records is checkpoint:
                folder.link(name, folder, stream)
            elif records.height:
                folder.save_records(name, records)


@dataclass(frozen=True)
class EarlierArrivals:
    """What the arrivals before this run's have given: the last share with checkpoints, and the shares since."""

    with_checkpoints: RunFolder | None
    since: Sequence[RunFolder]
    missing: Missing

    def updated(self, stream: str, source: str, arrived: SourceInput, doubts: Doubts) -> SourceUpdate:
        stored = checkpoint_stream(STEP, source)
        base = None
        old = NO_ROWS.lazy()
        if self.with_checkpoints and self.with_checkpoints.has_records(stored):
            base = self.with_checkpoints
            old = base.scan(stored)
        for folder in self.since:
            old = Share.stored(folder, source, self.missing).added_to(old).checkpoint.lazy()

        share = doubts.settled(stream, arrived, old)
        addition = share.added_to(old)
        is_unchanged = not self.since and share.rows.is_empty() and addition.dropped.is_empty()
        return SourceUpdate(source, arrived, share, addition, unchanged_in=base if is_unchanged else None)
