"""Which lines would go and come, in time that grows with their number."""

from collections import Counter
from collections.abc import Iterator, Sequence

_SHOWN = 500  # lines each way


def changed_lines(old: Sequence[str], new: Sequence[str]) -> Iterator[str]:
    """Twins count. A line that only moved is no change."""
    gone = _beyond(old, new)
    come = _beyond(new, old)
    for sign, lines in (("-", gone), ("+", come)):
        yield from (sign + line for line in lines[:_SHOWN])
        if len(lines) > _SHOWN:
            yield f"({len(lines) - _SHOWN:,} more lines with {sign})"
    if not (gone or come):
        yield "(the same lines, in another order or with other line endings)"


def _beyond(lines: Sequence[str], others: Sequence[str]) -> list[str]:
    """Returns the lines that are left once each of `others` has cancelled one that is the same."""
    unmatched = Counter(others)
    found = []
    for line in lines:
        if unmatched[line]:
            unmatched[line] -= 1
        else:
            found.append(line)
    return found
