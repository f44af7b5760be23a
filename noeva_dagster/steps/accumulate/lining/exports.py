"""What a file says of one account, and the entries of the book that such exports add up to."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from noeva_dagster.model.questions import Question
from noeva_dagster.model.records import file_id_of

Ask = Callable[[Question, int], str | None]  # with the position of the row to show. It gives None while it is open

_MOST_COMPARED = 8


@dataclass(eq=False, slots=True)
class Export:
    """A statement, or any other list of the movements of a period. Days are numbers."""

    origin: str
    file: str
    arrival: int
    order: int  # in which the exports came
    first_day: int
    last_day: int
    opening: Decimal | None = None
    closing: Decimal | None = None
    adds_up: bool = False  # its movements lead from its opening balance to its closing one
    is_whole: bool = True  # none of its file's rows was refused
    has_ids: bool = False
    movements: list["Movement"] = field(default_factory=list)  # the oldest first
    opening_day: int | None = None  # the period that it states. The other days are those of its rows
    closing_day: int | None = None
    version: int | None = None  # among the files that came under its name, if there are several
    may_be_any_account: bool = False  # a built-in layout read it, and it names no account

    @property
    def name(self) -> str:
        return f"version {self.version} of {self.file}" if self.version else self.file

    @property
    def covers_from(self) -> int:
        """Returns its first day, stated or not. An opening balance is often dated on the day before the period."""
        return self.first_day if self.opening_day is None else min(self.first_day, self.opening_day + 1)

    @property
    def covers_to(self) -> int:
        return self.last_day if self.closing_day is None else max(self.last_day, self.closing_day)

    def states_day(self, day: int) -> bool:
        """Says whether that day is in the period that the export states."""
        if self.opening_day is None or self.closing_day is None:
            return False
        is_started = day > self.opening_day or day == self.opening_day >= self.first_day
        return is_started and day <= self.closing_day

    def is_reissue_of(self, other: "Export") -> bool:
        is_same_file = self.file == other.file and file_id_of(self.origin) == file_id_of(other.origin)
        return is_same_file and self.arrival > other.arrival


@dataclass(eq=False, slots=True)
class Movement:
    export: Export
    position: int  # among all rows. An earlier one came first
    line: int
    day: int
    amount: Decimal
    likeness: Hashable  # what another row of its day must share, to be the same where no balance tells
    wording: Hashable
    id: str | None = None
    balance: Decimal | None = None

    @property
    def place(self) -> str:
        return f"{self.export.name}, line {self.line}"


@dataclass(eq=False, slots=True)
class BookEntry:
    """One movement of the account, as each export has it."""

    movements: list[Movement]

    @property
    def day(self) -> int:
        return self.movements[0].day

    @property
    def amount(self) -> Decimal:
        return self.movements[0].amount

    @property
    def first(self) -> Movement:
        """Returns the movement that came first, whose wording the book keeps."""
        return min(self.movements, key=lambda movement: movement.position)

    @property
    def latest(self) -> list[Movement]:
        """Returns enough movements to recognise the entry by. Daily downloads of a long period bring very many."""
        return self.movements[-_MOST_COMPARED:]

    def shares_id(self, other: "BookEntry") -> bool:
        return not self._ids.isdisjoint(other._ids)

    def has_other_id(self, other: "BookEntry") -> bool:
        return bool(self._ids and other._ids) and not self.shares_id(other)

    def shares_wording(self, other: "BookEntry") -> bool:
        wordings = {movement.wording for movement in self.latest}
        return any(movement.wording in wordings for movement in other.latest)

    @property
    def _ids(self) -> set[str]:
        return {movement.id for movement in self.latest if movement.id}


Trait = Callable[[Movement], Hashable]  # None where the movement lacks it


def pair_up(known: Mapping[int, BookEntry], coming: Sequence[BookEntry], traits: Iterable[Trait]) -> dict[int, int]:
    """Gives, by the position of a coming entry, the number of the known one that shares a trait with it.

    The first trait is the strongest, and among equals the first known entry is taken.
    """
    pairs: dict[int, int] = {}
    free = dict(known)
    for trait in traits:
        if not free or len(pairs) == len(coming):
            break
        having: dict[Hashable, deque[int]] = defaultdict(deque)
        for number, entry in free.items():
            for value in {trait(movement) for movement in entry.latest} - {None}:
                having[value].append(number)
        for position, entry in enumerate(coming):
            for movement in entry.latest:
                candidates = having.get(trait(movement))
                while candidates and position not in pairs:
                    number = candidates.popleft()
                    if free.pop(number, None):
                        pairs[position] = number
    return pairs


def by_id(movement: Movement) -> Hashable:
    return (movement.id, movement.amount) if movement.id else None


def forget_unstable_ids(exports: Sequence[Export]) -> None:
    """Some banks reuse an id, and some number each download anew. An export whose ids show either loses them."""
    unstable: set[Export] = set()
    numbered = [export for export in exports if export.has_ids and _is_numbered(export)]
    if len(numbered) > 1:
        unstable.update(numbered)
    for sharing in _movements_by_id(exports).values():
        owners = {movement.export for movement in sharing}
        amounts = {movement.amount for movement in sharing}
        if len(owners) < len(sharing):  # such as NONREF, which says nothing against the file's other ids
            _forget_ids(sharing)
        elif len(amounts) > 1:
            unstable |= owners
    for export in unstable:
        _forget_ids(export.movements)


def _movements_by_id(exports: Sequence[Export]) -> dict[str, list[Movement]]:
    found: dict[str, list[Movement]] = defaultdict(list)
    for export in exports:
        for movement in export.movements:
            if movement.id:
                found[movement.id].append(movement)
    return found


def _forget_ids(movements: Iterable[Movement]) -> None:
    for movement in movements:
        movement.id = None


def _is_numbered(export: Export) -> bool:
    """Says whether the export's ids only count its rows, from 0 or from 1."""
    ids = {(movement.id or "?").lstrip("0") or "0" for movement in export.movements}
    count = len(export.movements)
    return any(ids == set(map(str, range(start, start + count))) for start in (0, 1))
