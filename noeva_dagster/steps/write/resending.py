"""Where what is sent joins what was sent before, as by POST, nothing is sent twice without someone's word."""

from dataclasses import dataclass, field

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.planner import Action, Change
from noeva_dagster.model.questions import Question
from noeva_dagster.state.manifest import Presence
from noeva_dagster.steps.write.plan import WritePlan, is_unchanged

RESEND = "resend"
SEND = "send"
SKIP = "skip"
CHOICES = {RESEND: (SEND, SKIP)}


@dataclass
class Resending:
    questions: list[pl.DataFrame] = field(default_factory=list)
    waiting: dict[int, Change] = field(default_factory=dict)  # by position
    skipped: dict[int, Change] = field(default_factory=dict)


def ask_before_resending(plan: WritePlan, context: StepContext, may_repeat: bool) -> Resending:
    """Takes out of the plan what must not be sent. With `may_repeat`, the definition accepts one file twice."""
    found = Resending()
    for at, change in plan.with_action(Action.REPLACE).items():
        assert change.old
        is_repeat = change.old.sha256 == change.new.sha256
        if is_unchanged(change) or (is_repeat and may_repeat):
            continue
        question = _question(change)
        choice = context.answers.to(question, plan.files.row(at, named=True))
        if choice is None:
            found.questions.append(question.as_refused(plan.files[at]))
            found.waiting |= plan.take_out([at])
        elif choice == SKIP:
            found.skipped |= plan.take_out([at])
    return found


def _question(change: Change) -> Question:
    old = change.old
    new = change.new
    assert old
    if old.presence == Presence.INTENDED:
        finding = f"run {old.run_id[:8]} was sending {old.name}, and no answer came, so it may have arrived"
    else:
        finding = f"run {old.run_id[:8]} sent {old.name}, and it has changed since, so some rows would arrive twice"
    return Question(
        code=RESEND,
        about=f"{new.name} {new.sha256} {old.run_id}",
        cause="an earlier form of the file may have been sent",
        finding=finding,
        choices={SEND: "sends the whole file", SKIP: "does not send it"},
    )
