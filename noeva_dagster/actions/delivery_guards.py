"""Before anything is delivered: what it would replace, and whether that may be."""

from decimal import Decimal
from typing import TYPE_CHECKING

import polars as pl

from noeva_dagster.actions.context import RunContext, StepContext
from noeva_dagster.errors import StepError, cut
from noeva_dagster.records import RECORDS
from noeva_dagster.state.deliveries import Deliveries

if TYPE_CHECKING:
    from noeva_dagster.actions.write import Write


def check(step: "Write", deliveries: Deliveries, files: pl.DataFrame, context: StepContext) -> None:
    refuse_to_go_back(step, files, context.run)
    replaced, wiring = deliveries.replaced_by(files), context.wiring
    if not wiring.only_new:
        _warn_of_files_left(step, deliveries.earlier(), files["name"], context)
    elif step.replaces_deliveries:
        _refuse_to_replace_other_input(step, replaced, context)
    is_whole = not (wiring.only_new and step.scheme == "amazon")
    if is_whole and not context.run.allow_shrink and (limit := step.shrink_limit(wiring.after_merge)) is not None:
        for name, before, now in replaced.select("name", RECORDS, f"{RECORDS}_now").drop_nulls().iter_rows():
            if shrinks(before, now, limit):
                raise StepError(
                    f"{name} would shrink from {before:,} records to {now:,}, and `max_shrink` is {limit}%. The last "
                    "good delivery is kept. If this is right, run once with --allow-shrink"
                )


def refuse_to_go_back(step: "Write", files: pl.DataFrame, run: RunContext) -> None:
    if run.earlier and not run.force:
        for name, run_id, as_of in (
            step.deliveries(run).later_than(run.age, files).select("name", "run_id", "as_of").iter_rows()
        ):
            raise StepError(
                f"the records of run {run.earlier.run_id[:8]} would replace a later delivery: {name}, by run {run_id} "
                f"from the input of {as_of:%Y-%m-%d %H:%M:%S} UTC. Replay that run or start a new one; or, to go "
                "back all the same, give --force"
            )


def shrinks(before: int, now: int, limit: Decimal) -> bool:
    return now < before and (before - now) * 100 >= limit * before


def _warn_of_files_left(step: "Write", earlier: pl.DataFrame, names: pl.Series, context: StepContext) -> None:
    last = earlier.filter(step=step.name).filter(pl.col("run_id") == pl.col("run_id").last())
    gone = last["name"].filter(~last["name"].is_in(names.implode()))
    if left := [name for name in gone if _may_be_there(step, name, context)]:
        where = step.places(context.run.working_dir)["destination"]
        context.warn(f"delivered last time and not now, and still in {where}: {cut(', '.join(left), 500)}")


def _may_be_there(step: "Write", name: str, context: StepContext) -> bool:
    return bool(step.scheme) or (context.path(step.to) / name).exists()


def _refuse_to_replace_other_input(step: "Write", replaced: pl.DataFrame, context: StepContext) -> None:
    others = replaced.filter(pl.col("slot") != pl.col("slot_now")).select("name", "run_id").iter_rows()
    for name, run_id in (other for other in others if _may_be_there(step, other[0], context)):
        raise StepError(
            f"{name} was made from another input file by run {run_id[:8]}, and with `only_new` would be lost. Name "
            "the files after their input, such as `output_name: '{{stem}}/{{produced}}'`, or say `if_exists`"
        )
