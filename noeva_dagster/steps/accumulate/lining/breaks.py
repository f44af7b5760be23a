"""The last check of a book: where its own rows do not lead from one stated balance to the next."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from noeva_dagster.steps.accumulate.lining.exports import Export
from noeva_dagster.steps.accumulate.lining.stretch import Stretch


@dataclass(frozen=True)
class Break:
    before: Export
    after: Export


def breaks(stretches: Sequence[Stretch]) -> Iterator[Break]:
    """Between stretches that share a day. The balances alone show the gaps between all others."""
    closings = Counter(stretch.closing for stretch in stretches)
    furthest = None
    for stretch in sorted(stretches, key=lambda each: (each.first_day, each.last_day)):
        follows_one = closings[stretch.opening] > (stretch.closing == stretch.opening)
        if furthest and stretch.first_day <= furthest.last_day:
            comes_before = stretch.closing == furthest.opening
            if not (follows_one or comes_before):
                closing = (each for each in reversed(furthest.exports) if each.closing == furthest.closing)
                yield Break(next(closing, furthest.exports[-1]), stretch.exports[0])
        if furthest is None or stretch.last_day >= furthest.last_day:
            furthest = stretch
