"""Asks about the gaps in what a `reconcile` step has seen."""

from collections.abc import Iterable, Sequence

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.inquiry import Inquiry
from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.model.records import FILE, IDENTITY, ORIGIN
from noeva_dagster.state.corrections import DISCARDED
from noeva_dagster.state.dead_letters import DeadLetters
from noeva_dagster.state.gaps import Gap
from noeva_dagster.state.home import Home
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.statements import Statement, Statements
from noeva_dagster.steps.reconcile.proving import UNRECONCILED


def noted_statements(folder: RunFolder, step: str) -> list[Statement]:
    return [Statement(**noted) for noted in folder.note(step).get("statements", ())]


def statements_as_of(run: RunContext, step: str, own: Sequence[Statement] | None) -> list[Statement]:
    """Lists the step's statements, with this run's uncommitted ones. `own` is None if it has not run in this one."""
    uncommitted: dict[int, Sequence[Statement]] = {}
    run_ids = {one_pass.arrival: one_pass.run_id for one_pass in run.rerun.passes}
    for arrival, run_id in run_ids.items():
        folder = run.home.run_folder(run.pipeline, run_id)
        if folder.is_ok(step):
            uncommitted[arrival] = noted_statements(folder, step)
    if own is not None:
        uncommitted[run.arrival] = own
    return Statements(run.home.operations, run.pipeline, run.key_of(step)).known(uncommitted)


def waiting_files(home: Home, pipeline: str, known: Iterable[Statement]) -> set[str]:
    """Returns the origins of the files whose held statements nobody has discarded."""
    if not any(statement.is_held for statement in known):
        return set()
    letters = DeadLetters(home, pipeline).open(("open", "fixed")).filter(code=UNRECONCILED)
    return set(letters.select(ORIGIN).collect()[ORIGIN])


def waiting_files_as_of(run: RunContext, known: Sequence[Statement]) -> set[str]:
    """Like `waiting_files`, with this run's files too, whose dead letters are not stored yet."""
    corrections = [correction for correction in run.decisions.corrections() if correction.code == UNRECONCILED]
    discarded = {correction.origin for correction in corrections if correction.state == DISCARDED}
    held_now = {statement.origin for statement in known if statement.is_held and statement.arrival == run.arrival}
    return waiting_files(run.home, run.pipeline, known) | (held_now - discarded)


def ask_about(gaps: Sequence[Gap], context: StepContext, left_to_book: Sequence[Gap] = ()) -> pl.DataFrame:
    """Returns the records of the open questions. A gap holds nothing back, so it is reported even without them."""
    every = [*gaps, *left_to_book]
    places = pl.DataFrame(
        {
            "account": [gap.after.account for gap in every],
            "missing": [f"{gap.amount:f}" for gap in every],
            FILE: [gap.after.file for gap in every],
        },
        {"account": pl.String, "missing": pl.String, FILE: pl.Categorical},
    )
    places = pl.concat([places, IDENTITY.to_frame()], how="diagonal")
    inquiry = Inquiry(context, places)
    open_gaps = [gap for position, gap in enumerate(gaps) if inquiry.ask(gap.question, position) is None]
    for position, gap in enumerate(left_to_book, len(gaps)):
        inquiry.answer_to(gap.question, position)  # so that it can be undone before the book has ever asked
    if not context.run.rerun.is_pass:
        context.report.gaps = len(open_gaps)
        for gap in open_gaps:
            context.warn(f"{gap}. Add the missing statement, or accept it with `noeva statements --accept {gap.id}`")
    refused = inquiry.refused()
    return refused if context.position.on_error == "dead_letter" else refused.clear()
