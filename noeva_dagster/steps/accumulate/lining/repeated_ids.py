"""Rows of the book that have one id, though their days or amounts have kept them apart."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from noeva_dagster.state.gaps import NEAR
from noeva_dagster.steps.accumulate.lining import doubts
from noeva_dagster.steps.accumulate.lining.account import WAITING
from noeva_dagster.steps.accumulate.lining.exports import Ask, Movement

_MOST_COMPARED = 8


@dataclass
class RepeatedIds:
    ask: Ask
    merged: dict[int, int] = field(default_factory=dict)  # by a row's position, that of the row which stands for it
    left_out: dict[int, str] = field(default_factory=dict)  # by a row's position, why
    asked: set[int] = field(default_factory=set)  # the positions of both rows of each question

    def add(self, sharing: Sequence[Movement]) -> None:
        """Settles the rows of one id, which are in the order in which they came."""
        standing: list[Movement] = []
        for coming in sharing:
            for known in reversed(standing[-_MOST_COMPARED:]):
                are_both_proved = known.export.adds_up and coming.export.adds_up
                if are_both_proved or known.position in self.left_out:
                    continue
                is_near = abs(known.day - coming.day) <= NEAR
                if known.amount == coming.amount and not is_near:
                    self._ask_if_moved(known, coming)
                    break
                if known.amount != coming.amount and is_near and known.wording == coming.wording:
                    self._ask_if_changed(known, coming)
                    break
            if coming.position not in self.merged and coming.position not in self.left_out:
                standing.append(coming)

    def _ask_if_moved(self, known: Movement, coming: Movement) -> None:
        self.asked |= {known.position, coming.position}
        if self.ask(doubts.one_id(known, coming), coming.position) != doubts.TWO:
            self.merged[coming.position] = known.position

    def _ask_if_changed(self, known: Movement, coming: Movement) -> None:
        """The row in doubt is the earlier one, unless balances prove it."""
        self.asked |= {known.position, coming.position}
        doubted, other = (coming, known) if known.export.adds_up else (known, coming)
        choice = self.ask(doubts.other_amount(doubted, other), doubted.position)
        if choice == doubts.DROP:
            self.left_out[doubted.position] = (
                f"the answer `{choice}`, since {other.place} has its id with another amount"
            )
        elif choice is None and not coming.export.adds_up:
            self.left_out[coming.position] = f"{WAITING} about {known.place}, which has its id with another amount"
