"""An oracle that only counts heads. It knows nothing of arrivals, versions or manifests.

Every row has an id of its own, and belongs in the destination once. Only what a person says or does changes that.
"""

from dataclasses import dataclass


@dataclass
class Allowed:
    least: int = 1
    most: int = 1


class Headcount:
    def __init__(self):
        self._allowed = {}
        self._bad = {}  # by id, how many fixes of it stand; each file that has it needs its own

    def arrived(self, good, bad):
        for row in (*good, *bad):
            self._allowed.setdefault(row, Allowed())
        for row in bad:
            self._bad.setdefault(row, 0)

    def fixed(self, row):
        self._bad[row] += 1

    def unfixed(self, row):
        self._bad[row] -= 1

    def may_go(self, rows):
        for row in rows:
            if row in self._allowed:
                self._allowed[row].least = 0

    def may_come_again(self, rows):
        for row in rows:
            if row in self._allowed:
                self._allowed[row].most += 1

    def is_in_doubt(self, row):
        return self._allowed[row] != Allowed()

    def faults(self, counts):
        """`counts` says how often the destination has each row."""
        found = [f"{row} never arrived" for row in counts if row not in self._allowed]
        for row, allowed in self._allowed.items():
            least, most = allowed.least, allowed.most
            if row in self._bad and self.is_in_doubt(row):
                least = 0  # each of its copies is fixed apart
            elif not self._bad.get(row, True):
                least = most = 0
            if not least <= counts.get(row, 0) <= most:
                found.append(f"{row} is there {counts.get(row, 0)} times, and not {least} to {most}")
        return found
