"""Before anything is delivered: what it would replace, and whether that may be."""

import re
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from typing import Annotated, Any

from pydantic import PlainValidator

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.planner import Action, Cause, Change
from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.model.errors import OptionError, StepError, cut
from noeva_dagster.model.records import file_id_of
from noeva_dagster.state.manifest import Output
from noeva_dagster.steps.located import LocationStep
from noeva_dagster.steps.write.plan import WritePlan

USUAL_LIMIT = Decimal(50)  # per cent


def _share(written: Any) -> str:
    text = str(written).strip()
    if written is False or text == "off":
        return "off"
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)? ?%", text) or float(text[:-1]) > 100:
        raise OptionError("expected a share such as 30%, or `off`")
    return text


ShrinkLimit = Annotated[str, PlainValidator(_share, json_schema_input_type=str | bool)]


def per_cent(limit: str) -> Decimal | None:
    """Gives the number in a `ShrinkLimit`, or None for `off`."""
    return None if limit == "off" else Decimal(limit.removesuffix("%"))


def shrinks(before: int, now: int, limit: Decimal) -> bool:
    return now < before and (before - now) * 100 >= limit * before


def later_in_the_way(plan: WritePlan) -> dict[int, Change]:
    """Returns the files that differ from what a later run delivered under their names."""
    left = plan.with_action(Action.LEAVE)
    return {at: change for at, change in left.items() if not change.old or change.old.sha256 != change.new.sha256}


def refuse_to_go_back(plan: WritePlan, run: RunContext) -> None:
    old = next((change.old for change in later_in_the_way(plan).values() if change.old), None)
    if old and run.rerun.earlier:
        raise StepError(
            f"the records of run {run.rerun.earlier.run_id[:8]} would replace a later delivery: {old.name}, by run "
            f"{old.run_id}. Replay that run or start a new one; or, to go back all the same, give --force"
        )


def refuse_to_shrink(plan: WritePlan, limit: Decimal | None, snapshot_limit: Decimal | None, is_replay: bool) -> None:
    """`snapshot_limit` holds where a file gives way to a newer snapshot."""
    for change in plan.with_action(Action.REPLACE).values():
        assert change.old
        if change.cause is Cause.SUPERSEDED:
            _refuse(change.old.name, change.old.records, change.new.records, snapshot_limit)
        elif change.cause is not Cause.WITHDRAWN:
            _refuse(change.old.name, change.old.records, change.new.records, limit)
    _refuse_to_drop_snapshots(plan, snapshot_limit)
    _refuse_to_drop_files(plan, limit, is_replay)


def _refuse_to_drop_files(plan: WritePlan, limit: Decimal | None, is_replay: bool) -> None:
    """Where a file is no longer made, its rows may be in others, so the whole delivery is counted."""
    removed = [removal.old for removal in plan.removals if removal.cause in (Cause.REMADE, Cause.TAKEN_AGAIN)]
    if not plan.changes:
        for old in removed:
            _refuse(old.name, old.records, 0, limit)
    elif removed and not is_replay:
        before = sum(old.records or 0 for old in (*removed, *_earlier_forms(plan)))
        now = sum(change.new.records or 0 for change in plan.changes.values())
        _refuse(f"without {removed[0].name}, the delivery", before, now, limit)


def _refuse_to_drop_snapshots(plan: WritePlan, limit: Decimal | None) -> None:
    """A new snapshot may make no file at all under an old name, so all that each input gave is counted."""
    removed = [removal.old for removal in plan.removals if removal.cause is Cause.SUPERSEDED]
    if not removed:
        return
    before = _records_by_input([*removed, *_earlier_forms(plan)])
    now = _records_by_input(change.new for change in plan.changes.values())
    for old in removed:
        for file_id in _inputs_of(old):
            _refuse(f"without {old.name}, its input's delivery", before[file_id], now[file_id], limit)


def _earlier_forms(plan: WritePlan) -> list[Output]:
    return [change.old for change in plan.changes.values() if change.old]


def _records_by_input(outputs: Iterable[Output]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for output in outputs:
        for file_id in _inputs_of(output):
            counts[file_id] += output.records or 0
    return counts


def _inputs_of(output: Output) -> set[str]:
    return set(map(file_id_of, output.sources or ()))


def _refuse(what: str, before: int | None, now: int | None, limit: Decimal | None) -> None:
    if before is None or now is None or limit is None:
        return
    if shrinks(before, now, limit):
        raise StepError(
            f"{what} would shrink from {before:,} records to {now:,}, and `max_shrink` is {limit}%. The last "
            "good delivery is kept. If this is right, run once with --allow-shrink"
        )


def warn_of_files_left(step: LocationStep, plan: WritePlan, context: StepContext) -> None:
    """A mirror removes nothing merely because its input has left the inbox."""
    handled = {change.new.name for change in plan.changes.values()} | {old.name for old in plan.going}
    left = sorted(_delivered_last_time(plan, context) - handled)
    if not step.scheme:  # only a local folder is cheap to look into
        left = [name for name in left if (context.path(step.location) / name).exists()]
    if left:
        where = step.places(context.run.paths.working)["destination"]
        context.warn(f"delivered last time and not now, and still in {where}: {cut(', '.join(left), 500)}")


def _delivered_last_time(plan: WritePlan, context: StepContext) -> set[str]:
    """Returns the names in the step's latest delivery, if that is older than this run's input."""
    outputs = [old for old in plan.delivered if old.step == context.key and old.version_of is None]
    last = max((old.arrival for old in outputs), default=context.run.arrival)
    if last >= context.run.arrival:
        return set()
    return {old.name for old in outputs if old.arrival == last}


def cannot_remove(names: list[str], why: str) -> StepError:
    return StepError(
        f"{cut(', '.join(names), 500)} was delivered and should no longer be there, but {why}. Remove it yourself; "
        "or, to leave it as it is, run once with --force"
    )
