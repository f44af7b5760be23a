"""Which runs a replay must cover: those whose results would differ under today's corrections."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import sqlalchemy as sa

from noeva_dagster.model.records import file_origin, slot_of
from noeva_dagster.state.corrections import Correction
from noeva_dagster.state.home import Home
from noeva_dagster.state.tables import dead_letter_batches


class Unapplied:
    """The corrections that were made, changed or taken back after a run had begun, and may concern its records."""

    def __init__(self, corrections: Iterable[Correction]) -> None:
        self._by_slot: dict[str, list[Correction]] = defaultdict(list)
        for each in corrections:
            self._by_slot[slot_of(each.origin)].append(each)

    def of(self, batch: sa.RowMapping) -> list[Correction]:
        """Whether a newer file replaces an older one is left open here: a run too many changes nothing."""
        return [
            each
            for each in self._by_slot.get(slot_of(batch["origin"]), ())
            if each.last > batch["corrections_seen"] and each.reaches(batch["origin"], batch["arrival"], replaces=True)
        ]


def runs_with_unapplied_corrections(
    home: Home, pipeline: str, corrections: Sequence[Correction]
) -> dict[str, list[Correction]]:
    """By run id. A run is passed over where a later one has made all that a new correction would change in it."""
    if not corrections:  # spares reading every batch
        return {}
    operations = home.operations
    unapplied, runs = Unapplied(corrections), {run["id"]: run for run in operations.runs(pipeline)}
    last_commit = {run["arrival"]: run["number"] for run in reversed(runs.values()) if run["committed"] is not None}
    batches = [(batch, runs[batch["run_id"]]) for batch in operations.find(dead_letter_batches, pipeline=pipeline)]
    last_arrival: dict[tuple[str, ...], int] = defaultdict(int)
    for batch, run in batches:
        if run["committed"]:
            last_arrival[_work(batch, run)] = max(last_arrival[_work(batch, run)], run["arrival"])

    due: dict[str, list[Correction]] = defaultdict(list)
    for batch, run in batches:
        has_results = run["committed"] is not None or run["delivered"]
        stands = has_results and run["number"] >= last_commit.get(run["arrival"], 0)
        if not (batch["state"] == "open" or stands):
            continue
        is_repeated = batch["state"] != "open" and last_arrival[_work(batch, run)] > run["arrival"]
        for each in unapplied.of(batch):
            # What an earlier form of the correction delivered may have no counterpart in the later run.
            if not is_repeated or (batch["corrected"] and each.first <= batch["corrections_seen"]):
                due[run["id"]].append(each)
    return due


def _work(batch: sa.RowMapping, run: sa.RowMapping) -> tuple[str, ...]:
    return file_origin(batch["origin"]), batch["file"], run["placeholders"]


def uncommitted_arrivals(runs: Sequence[sa.RowMapping]) -> set[int]:
    return {row["arrival"] for row in runs} - {row["arrival"] for row in runs if row["committed"] is not None}


def delivered_and_not_taken(home: Home, pipeline: str) -> list[str]:
    """The kept runs that failed after a delivery, and whose arrival no other run has completed."""
    runs = home.operations.runs(pipeline)
    uncommitted = uncommitted_arrivals(runs)
    failed = (row["id"] for row in runs if row["delivered"] and row["arrival"] in uncommitted)
    return [run_id for run_id in failed if home.run_folder(pipeline, run_id).path.exists()]
