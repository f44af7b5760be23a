"""What a new home would deliver, given the same files in the same order with the corrections typed into them."""

from collections import Counter
from dataclasses import dataclass
from functools import reduce
from itertools import count, takewhile
from operator import or_

DISCARD = object()
FOREIGN = ("x", 1)  # a row that someone else put into the table


@dataclass(frozen=True)
class File:
    name: str
    slot: int  # stays through its versions and its names
    rows: tuple  # of (id, amount); an amount that is no number is refused


@dataclass
class Arrival:
    number: int
    read: list
    files: list  # those of them that it takes
    is_done: bool = False
    is_delivered: bool = False  # also by a run that then failed
    frozen: dict | None = None  # the corrections as they were when the last of its runs was removed


class Oracle:
    def __init__(self, only_new):
        self.only_new, self.arrivals, self.corrections = only_new, [], {}
        self._seen, self._taken, self._slots = {}, set(), count()

    def read(self, inbox):
        """A file was renamed if its rows were last seen under a name that no longer has them."""
        left = {file.rows: file for file in self._seen.values() if inbox.get(file.name) != file.rows}
        renamed = {name: left.pop(rows) for name, rows in sorted(inbox.items()) if rows in left}
        before = {name: file for name, file in self._seen.items() if file not in renamed.values()} | renamed
        files = [
            File(name, before[name].slot if name in before else next(self._slots), inbox[name])
            for name in sorted(inbox)
        ]
        self._seen = before | {file.name: file for file in files}
        new = [file for file in files if not (self.only_new and (file.slot, file.rows) in self._taken)]
        self.arrivals.append(arrival := Arrival(len(self.arrivals), new, new))
        return arrival

    def complete(self, arrival):
        """With `only_new`, a file belongs to the first run that takes it all the way."""
        if self.only_new and not arrival.is_done:
            arrival.files = [file for file in arrival.files if (file.slot, file.rows) not in self._taken]
        arrival.is_done = True
        self._taken |= {(file.slot, file.rows) for file in arrival.files}

    def record(self, arrival, file, position):
        """What a correction belongs to: the file, what the row says, and which of its twins it is."""
        row = file.rows[position]
        return file.slot, row, file.rows[:position].count(row), file.rows, arrival.number

    def corrected(self, arrival, file):
        """Each row with its amount. A correction reaches its own file, and without `only_new` its later versions."""
        for position, (key, amount) in enumerate(file.rows):
            place = self.record(arrival, file, position)[:3]
            for record, value in (self.corrections if arrival.frozen is None else arrival.frozen).items():
                if record[:3] == place and (
                    record[3] == file.rows or (not self.only_new and record[4] <= arrival.number)
                ):
                    amount = value
            yield key, amount

    def deliveries(self):
        """For each file of each arrival, in order, its good rows."""
        for arrival in (arrival for arrival in self.arrivals if arrival.is_done):
            for file in arrival.files:
                yield arrival, file, [row for row in self.corrected(arrival, file) if isinstance(row[1], int)]

    def by_file(self):
        return {file.name: rows for _, file, rows in self.deliveries()}

    def is_covered(self, file):
        """Whether a later file's output has taken the name of this one's, so that no fix of it can be delivered."""
        return [other for _, other, _ in self.deliveries() if other.name == file.name][-1:] != [file]

    def totals(self):
        return {name: totals_of(rows) for name, rows in self.by_file().items()}

    def every_total(self):
        return [total for _, _, rows in self.deliveries() for total in totals_of(rows)]

    def proved(self):
        return {file.name: rows for _, file, rows in self.deliveries() if all(amount != 2 for _, amount in rows)}

    def book(self):
        return list(reduce(or_, (Counter(rows) for _, _, rows in self.deliveries()), Counter()).elements())

    def every_row(self):
        return [row for _, _, rows in self.deliveries() for row in rows]

    def merged(self):
        """The last file with a key wins, and within a file the first row."""
        return list(dict(row for _, _, rows in self.deliveries() for row in reversed(rows)).items())

    def loaded(self):
        """Each file that reached the table, with its rows as the last run to read it had them."""
        last = {}
        for arrival in (arrival for arrival in self.arrivals if arrival.is_done or arrival.is_delivered):
            for file in arrival.files:
                last.pop((file.slot, file.rows), None)
                last[file.slot, file.rows] = arrival, file, list(self.corrected(arrival, file))
        return last.values()

    def appended(self):
        """Without `only_new`, a file replaces its earlier version, and one whose name it has taken."""
        files = {}
        for _, file, rows in self.loaded():
            for other in [other for other in files if not self.only_new and other.slot == file.slot]:
                del files[other]
            files[file] = rows
        for file in [file for file in files if not self.only_new and self.is_overwritten(file)]:
            del files[file]
        return [FOREIGN, *(row for rows in files.values() for row in rows if isinstance(row[1], int))]

    def is_overwritten(self, file):
        arrivals = [arrival.files for arrival in self.arrivals if arrival.is_done or arrival.is_delivered]
        since = takewhile(lambda files: file not in files, reversed(arrivals))
        return any(other.name == file.name for files in since for other in files)

    def upserted(self):
        """The last file with a key wins, and within a file the first row that reaches the step."""
        table = dict([FOREIGN])
        for _, _, rows in self.loaded():
            table |= dict(reversed([row for row in rows if isinstance(row[1], int)]))
        return list(table.items())

    def refused(self):
        """The name and row number of each record that must be waiting in the newest version of a file."""
        newest = {file.slot: (arrival, file) for arrival, file, _ in self.deliveries()}
        named = {file.name: file for _, file, _ in self.deliveries()}  # another file may have been renamed over it
        return {
            (file.slot, file.rows, number)
            for arrival, file in newest.values()
            if self.only_new or named[file.name] == file
            for number, (_, amount) in enumerate(self.corrected(arrival, file), 1)
            if isinstance(amount, str)
        }


def totals_of(rows):
    return [(key, sum(amount for other, amount in rows if other == key)) for key in dict(rows)]
