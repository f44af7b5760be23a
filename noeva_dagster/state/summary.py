"""What a step and a run report. As JSON, the summary is what `noeva run` prints."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from noeva_dagster.model.errors import counted

RunStatus = Literal["success", "partial", "failure"]
Change = Literal["new", "changed", "unchanged", "removed"]
EXIT_CODES: dict[RunStatus, int] = {"success": 0, "partial": 2, "failure": 1}  # best to worst
COUNTS = ("records_in", "records_out", "dead_letters", "caught", "filtered", "merged")


def worst(statuses: Iterable[RunStatus]) -> RunStatus:
    return max(statuses, key=list(EXIT_CODES).index)


class Reason(BaseModel):
    """One cause of dead letters."""

    code: str
    cause: str
    count: int
    examples: list[str]


class PlannedDelivery(BaseModel):
    """A file or a table that a dry run would have delivered."""

    name: str
    change: Change
    records: int | None = None


class StepReport(BaseModel):
    """An action's own figures, such as `files_in`, stand beside the common ones."""

    model_config = ConfigDict(extra="allow")

    name: str
    action: str
    status: Literal["running", "ok", "error", "skipped"]
    error: str | None = None
    elapsed_ms: int = 0
    records_in: int = 0
    records_out: int = 0
    dead_letters: int = 0
    caught: int = 0
    filtered: int = 0
    merged: int = 0
    corrected: int | None = None  # records to which a fix was applied
    discarded: int | None = None  # they count as filtered
    gaps: int | None = None  # between statements. While there are any, the run is partial
    incomplete: bool | None = None  # its result lacks records that an earlier run refused, so the run is partial
    reused: bool | None = None  # from the run that this one resumes, or from one that had the same input
    exit_code: int | None = None  # of a command
    function_id: str | None = None
    output: str | None = None  # what a task captured
    tolerated: str | None = None  # how it ended, where `continue_on` let that pass
    progress: tuple[int, int] | None = None  # done, of how many; until it has ended well
    files_refused: list[str] | None = None  # files of which every row was refused
    would_deliver: list[PlannedDelivery] | None = None
    reasons: list[Reason] | None = None
    warnings: list[str] | None = None

    @property
    def figures(self) -> dict[str, Any]:
        return self.model_extra or {}

    @property
    def withheld(self) -> int:
        """Counts the records that it refused, with those that wait behind a dead letter."""
        return int(max(self.dead_letters + self.caught, self.figures.get("held", 0)))

    @property
    def in_brief(self) -> str:
        counts = self.model_dump(include=set(COUNTS))
        balance = [f"{count} {name.replace('_', ' ')}" for name, count in counts.items() if count]
        return self.error or ", ".join([self.tolerated or f"ok in {self.elapsed_ms} ms", *balance])

    def delivery(self) -> str | None:
        """Says in words what the step delivered, and where. Gives None if it delivered nothing."""
        figures = self.figures
        destination = figures.get("destination")
        if self.status != "ok" or not destination:
            return None
        kinds = ("inserted", "updated", "deleted", "removed", "unchanged")
        changes = [f"{figures[key]:,} {key}" for key in kinds if figures.get(key)]
        if not (self.records_out or changes):
            return None
        if "inserted" in figures:
            what = "row"
        elif "feeds" in figures:
            what = "listing"
        else:
            what = "file"
        how = f" ({', '.join(changes)})" if changes else ""
        return f"{counted(self.records_out, what)} to {destination}{how}"

    def refusals(self) -> Iterator[tuple[str, list[str]]]:
        """Yields each cause of dead letters in words, with examples of it."""
        for reason in self.reasons or ():
            what = {"unreadable_file": "file", "unreconciled": "statement"}.get(reason.code, "record")
            did = "caught" if self.caught else "refused"
            yield f"{self.name} {did} {counted(reason.count, what)}: {reason.cause}", reason.examples
        others = self.dead_letters - sum(reason.count for reason in self.reasons or ())
        if others > 0:
            yield f"{self.name} refused {others:,} more, for other reasons", []

    @property
    def is_clean(self) -> bool:
        return not (self.status == "error" or self.dead_letters or self.tolerated or self.gaps or self.incomplete)


class Summary(BaseModel):
    name: str | None
    run_id: str | None
    status: RunStatus
    exit_code: int
    started_at: datetime
    ended_at: datetime
    duration_ms: int
    steps_total: int
    steps_ok: int
    steps_failed: int
    steps_skipped: int
    dead_letters: int
    steps: list[StepReport]
    error: str | None = None
    records_from: str | None = None  # the earlier run whose records this one went on from
    replayed: list[str] | None = None  # each earlier run whose input it took, oldest first
    fixes_delivered: int | None = None
    waiting: list[str] | None = None  # open questions and what is due, which make a run partial
    dry_run: bool | None = None
    notes: list[str] | None = None  # what its passes delivered, and how a dry run differs from a real one
    warnings: list[str] | None = None  # hooks and handlers that failed

    @classmethod
    def of(
        cls,
        name: str | None,
        run_id: str | None,
        status: RunStatus,
        started_at: datetime,
        steps: list[StepReport],
        error: str | None = None,
        records_from: str | None = None,
    ) -> "Summary":
        ended_at = datetime.now(UTC)
        statuses = [step.status for step in steps]
        return cls(
            name=name,
            run_id=run_id,
            status=status,
            exit_code=EXIT_CODES[status],
            started_at=started_at.replace(microsecond=0),
            ended_at=ended_at.replace(microsecond=0),
            duration_ms=round((ended_at - started_at).total_seconds() * 1000),
            steps_total=len(steps),
            steps_ok=statuses.count("ok"),
            steps_failed=statuses.count("error"),
            steps_skipped=statuses.count("skipped"),
            dead_letters=sum(step.dead_letters for step in steps),
            steps=steps,
            error=error,
            records_from=records_from,
        )

    @property
    def first_error(self) -> str | None:
        return self.error or next((f"`{step.name}`: {step.error}" for step in self.steps if step.error), None)

    def as_json(self) -> dict[str, Any]:
        return {"name": None, "run_id": None} | self.model_dump(mode="json", exclude_none=True)
