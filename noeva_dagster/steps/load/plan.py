"""Which files this run loads, and which entries of the ledger give way to them."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.planner import Action, Cause, Change, Planner, Removal, Sources
from noeva_dagster.model.errors import StepError
from noeva_dagster.model.questions import Question
from noeva_dagster.model.records import (
    KEY,
    LISTING_STREAM,
    ORIGIN,
    content_of,
    digest,
    file_id_of,
    file_origin,
    variant_of,
)
from noeva_dagster.state.dead_letters import OF_AN_UNREAD_FILE
from noeva_dagster.state.manifest import Output
from noeva_dagster.steps.load.ledger import LoadEntry

ORIGINALS = -1  # the arrival of rows that the table had before an upsert changed them
ACCEPTED = 0  # the arrival of rows that a run of another home loaded, once this home has gone on beside them
NEW_TOTALS = "new_totals"
ADD = "add"
REPLACE = "replace"


class LoadOrder(NamedTuple):
    """Sorts entries from the oldest to the newest."""

    era: int  # -1 for the table's originals, 0 for runs that this home does not know, 1 for its own
    arrival: int
    place: int


class LoadPlan:
    """All its parts are by source.

    `due` are this run's files, and `left` those that a later run has dealt with. `earlier` are the entries whose rows
    give way to those that are due, and `others` the entries that stay.
    """

    def __init__(
        self,
        entries: Mapping[str, LoadEntry],
        noted: Iterable[Output],
        with_rows: Collection[str],
        mode: str,
        context: StepContext,
    ) -> None:
        """`noted` is the home's manifest of the table, which knows the files behind totals."""
        self._context = context
        self._sourcing = context.position.sourcing
        self._mode = mode
        run = context.run
        self._runs = set(run.home.operations.run_ids(run.pipeline))
        self._files = Sources.of(context, self._unread())
        self._noted = {output.name: output for output in noted}
        self.others = {entry.source: entry for entry in map(self._apart, entries.values())}
        self.earlier: dict[str, LoadEntry] = {}
        self.due: dict[str, LoadEntry] = {}
        self.left: set[str] = set()
        self.sources: dict[str, str] = {}  # by file, what the ledger knows it as
        self.causes: dict[str, Cause | None] = {}  # why each of `earlier` gives way
        self.rivals: dict[str, LoadEntry] = {}  # totals that may or may not stand for the same rows as this run's
        self.of_other_files: set[str] = set()  # for an upsert: totals with rows of files that this run lacks
        self._add_files(with_rows)
        self.later = max(filter(self.is_later, self.others.values()), key=self.order, default=None)
        if mode != "replace":
            self._follow_planner()
            self._find_those_of_unknown_runs()
        elif self.later:
            self.left = set(self.due)
            self.due = {}
        else:
            self.earlier = self.others
            self.others = {}

    def is_known(self, entry: LoadEntry) -> bool:
        """Gives False for a load by a run that this home does not know, since it was lost or restored."""
        return entry.run_id in self._runs

    def _apart(self, entry: LoadEntry) -> LoadEntry:
        """Rows that a step made of new files are named by their arrival, whose number an older home gives again."""
        is_at_risk = self._sourcing.only_new and not entry.file and entry.arrival > ACCEPTED
        if not is_at_risk or self.is_known(entry) or entry.source.endswith(entry.run_id):
            return entry
        return replace(entry, source=f"{entry.source}.{entry.run_id}")

    def newer_than_home(self) -> list[LoadEntry]:
        """Returns what another home loaded, and this run does not bring again, if this home has loaded the table."""
        if not self._noted:
            return []
        return [entry for entry in self.others.values() if not self.is_known(entry) and entry.arrival > ACCEPTED]

    def accept_unknown(self) -> None:
        for source, entry in self.others.items():
            if entry.arrival > ACCEPTED and not self.is_known(entry):
                self.others[source] = replace(entry, arrival=ACCEPTED)

    def keep(self, entries: Iterable[LoadEntry]) -> None:
        """Lets these entries stay, which were to give way."""
        for entry in entries:
            self.others[entry.source] = self.earlier.pop(entry.source)

    def order(self, entry: LoadEntry) -> LoadOrder:
        """Arrivals are numbered by the home, so those of runs that it does not know are older than all its own."""
        era = -1 if entry.arrival == ORIGINALS else int(self.is_known(entry))
        return LoadOrder(era, entry.arrival, entry.place)

    def is_of_this_arrival(self, entry: LoadEntry) -> bool:
        return self.is_known(entry) and entry.arrival == self._context.run.arrival

    def is_later(self, entry: LoadEntry) -> bool:
        run = self._context.run
        gives_todays_state = self._sourcing.is_cumulative and run.rerun.is_replay  # which stands for later arrivals too
        goes_back = run.options.force and self._mode == "replace" and not run.rerun.leaves_later
        if gives_todays_state or goes_back:
            return False
        return self.is_known(entry) and entry.arrival > run.arrival

    def as_output(self, entry: LoadEntry) -> Output:
        arrival = entry.arrival if self.is_known(entry) else 0
        key = self._context.key
        return Output(entry.source, entry.fingerprint, entry.loaded, key, entry.run_id, arrival, self._behind(entry))

    def _behind(self, entry: LoadEntry) -> tuple[str, ...]:
        """Returns the file versions that the entry's rows came from. The rows of a book have a life of their own."""
        context = self._context
        if not self._is_made(entry):
            return (file_origin(entry.source),)
        if entry.run_id != context.run.folder.run_id:
            noted = self._noted.get(entry.source)
            if noted is None:
                return self._read_by(entry.run_id)
            return noted.sources or ()
        if self._sourcing.is_cumulative or self._mode == "replace":
            return ()
        steps = self._sourcing.new_files_from if self._sourcing.only_new else self._sourcing.sound_steps()
        return tuple(origin for origin in sorted(self._files.carried) if context.source_files[origin].step in steps)

    def _read_by(self, run_id: str) -> tuple[str, ...]:
        """A home of format 2 did not note the files behind totals, but their run may still be kept."""
        if not self._is_of_whole_inbox or self._mode == "replace":
            return ()
        run = self._context.run
        folder = run.home.run_folder(run.pipeline, run_id)
        origins: list[str] = []
        for key in self._sourcing.sound_steps():
            listing = folder.name_of(key) + LISTING_STREAM
            if folder.has_records(listing):
                origins.extend(folder.records(listing)[ORIGIN])
        return tuple(origins)

    @property
    def _is_of_whole_inbox(self) -> bool:
        return not (self._sourcing.only_new or self._sourcing.is_cumulative)

    def _is_made(self, entry: LoadEntry) -> bool:
        """Says whether a step made the entry's rows, such as totals, or the file that they were read from."""
        if not entry.file:
            return True
        origin = file_origin(entry.source)
        return origin in self._context.source_files and origin not in self._files.standings

    def _add_files(self, with_rows: Collection[str]) -> None:
        context = self._context
        run = self._context.run
        places = {origin: place for place, origin in enumerate(context.source_files)}
        for file in sorted(with_rows):
            arrived = context.source_files.get(file_origin(file))
            if arrived is None:
                raise StepError("these rows do not say which file they came from, so they cannot be loaded just once")
            source = file
            if self._is_of_whole_inbox and not arrived.name:  # the totals of other files are other rows
                inputs = (origin for origin, input_file in context.source_files.items() if input_file.is_given)
                source = f"{file_id_of(file)}-{digest(*sorted(inputs))}"
            self.sources[file] = source
            place = places[file_origin(file)]
            self.due[source] = LoadEntry(source, arrived.step, arrived.name, run.folder.run_id, run.arrival, place)

    def _unread(self) -> set[str]:
        """Returns the files that were refused as a whole, and so say nothing of their rows."""
        is_whole = pl.col("row").is_null() & pl.col(KEY).is_null()
        is_unread = pl.col("code").is_in(OF_AN_UNREAD_FILE)
        found: set[str] = set()
        for letters in self._context.letters_upstream().values():
            origins = letters.filter(is_whole | is_unread).select(ORIGIN).unique().collect()
            found.update(map(file_origin, origins[ORIGIN]))
        return found

    def _follow_planner(self) -> None:
        planner = Planner(
            self._context.key,
            self._context.run.arrival,
            self._files,
            self._is_own,
            overwrites=True,
            drops_superseded=self._mode == "append",
        )
        delivered = [self.as_output(entry) for entry in self.others.values() if entry.arrival != ORIGINALS]
        wanted = [self.as_output(entry) for entry in self.due.values()]
        plan = planner.plan(wanted, delivered)
        self._follow_changes(plan.changes, delivered)
        self._follow_removals(plan.removals)
        if self._mode == "upsert" and self._sourcing.has_totals and not self._sourcing.is_cumulative:
            self._find_totals_of_other_files(planner, delivered)
        if self._has_new_totals():
            self._find_rivals(planner, plan.changes, delivered)

    def _follow_changes(self, changes: Iterable[Change], delivered: Collection[Output]) -> None:
        for change in changes:
            if change.action is Action.LEAVE or (change.old is None and self._has_later_totals(change.new, delivered)):
                self.left.add(change.new.name)
                del self.due[change.new.name]
            elif change.old:
                self._give_way(change.old.name, change.cause)

    def _follow_removals(self, removals: Iterable[Removal]) -> None:
        variants = self._variants()
        for old, cause in removals:
            if cause is Cause.WITHDRAWN or not self._outlasts_removal(old, cause, variants):
                self._give_way(old.name, cause)

    def _outlasts_removal(self, old: Output, cause: Cause, variants: Collection[str]) -> bool:
        if self.others[old.name].file:
            return variant_of(old.name) not in variants  # it is from another table of its file
        are_older_totals = self._mode != "append" and cause is not Cause.REMADE
        are_new_totals_left = any(file_id_of(source) == file_id_of(old.name) for source in self.left)
        return are_older_totals or are_new_totals_left

    def _staying_totals(self, delivered: Iterable[Output]) -> list[Output]:
        return [old for old in delivered if old.name in self.others and not self.others[old.name].file]

    def _find_totals_of_other_files(self, planner: Planner, delivered: Iterable[Output]) -> None:
        cause_to_go = replace(planner, drops_superseded=True).cause_to_go
        for old in self._staying_totals(delivered):
            if old.arrival and not cause_to_go(old):
                self.of_other_files.add(old.name)

    def _find_rivals(self, planner: Planner, changes: Iterable[Change], delivered: Collection[Output]) -> None:
        rivals = []
        for old in self._staying_totals(delivered):
            has_unknown_files = old.records and not old.sources
            if planner.is_partly_remade(old) or has_unknown_files:
                rivals.append(old)
        for change in changes:
            rivals += self._later_totals(change.new, delivered)
        self.rivals = {old.name: self.others[old.name] for old in rivals if old.name in self.others}

    def _is_own(self, old: Output) -> bool:
        """Says whether these are rows that a step made, and that this run makes again."""
        entry = self.others[old.name]
        if entry.file or not self.is_known(entry):
            return False
        if self._sourcing.is_cumulative and not self._sourcing.only_new:
            return not self.is_later(entry) and old.name in self._context.source_files
        return entry.arrival == self._context.run.arrival and file_id_of(old.name) in self._made_file_ids()

    def _made_file_ids(self) -> set[str]:
        return {file_id_of(origin) for origin, file in self._context.source_files.items() if not file.name}

    def _has_later_totals(self, new: Output, delivered: Iterable[Output]) -> bool:
        """Says whether a later run has worked these totals out again, from more files or newer ones."""
        if self.due[new.name].file or self._sourcing.only_new or self._mode != "append":
            return False
        in_later = {origin for old in self._later_totals(new, delivered) for origin in old.sources or ()}
        sources = new.sources or ()
        return bool(sources) and all(origin in in_later or self._files.is_superseded(origin) for origin in sources)

    def _later_totals(self, new: Output, delivered: Iterable[Output]) -> list[Output]:
        """Returns the totals that later runs made from any of the same files."""
        later = (old for old in delivered if old.arrival > new.arrival and file_id_of(old.name) == file_id_of(new.name))
        return [old for old in later if not set(old.sources or ()).isdisjoint(new.sources or ())]

    def _has_new_totals(self) -> bool:
        if self._mode != "append" or not self._is_of_whole_inbox:
            return False
        return any(not entry.file and source not in self.earlier for source, entry in self.due.items())

    def _variants(self) -> set[str]:
        """Returns the marks of the tables that params chose in this run."""
        folder = self._context.run.folder
        marks = [variant_of(folder.note(name).get("mark", "")) for name in self._context.position.parsers]
        return {"".join(marks), *marks, *map(variant_of, self.sources)}

    def _find_those_of_unknown_runs(self) -> None:
        """The home cannot say what these are to this run's files, so they are known by their content or their name."""
        unknown = [entry for entry in self.others.values() if not self.is_known(entry) and entry.arrival != ORIGINALS]
        self._match_by_content(unknown)
        if self._mode == "append":
            self._match_by_name(unknown)

    def _new_entries(self) -> list[LoadEntry]:
        return [entry for source, entry in self.due.items() if source not in self.earlier]

    def _match_by_content(self, unknown: Iterable[LoadEntry]) -> None:
        by_content = {content_of(entry.source): entry for entry in unknown if entry.file}
        for entry in self._new_entries():
            renamed = by_content.pop(content_of(entry.source), None)
            if renamed:
                self.earlier[entry.source] = self.others.pop(renamed.source)

    def _match_by_name(self, unknown: Iterable[LoadEntry]) -> None:
        names = {(entry.reader, entry.file) for entry in self._new_entries()}
        for entry in unknown:
            if self._sourcing.only_new and not entry.file:  # the totals of new files have no name to go by
                may_be_same_rows = entry.arrival > ACCEPTED
            else:
                may_be_same_rows = (entry.reader, entry.file) in names
            if entry.source in self.others and entry.loaded and may_be_same_rows:
                self._give_way(entry.source, None)

    def _give_way(self, source: str, cause: Cause | None) -> None:
        self.earlier[source] = self.others.pop(source)
        self.causes[source] = cause

    def question(self) -> Question:
        """Asks what should become of the `rivals`."""
        totals = next(entry for entry in self.due.values() if not entry.file)
        runs = ", ".join(entry.run_id[:8] for entry in self.rivals.values())
        if self._mode == "upsert":
            finding = (
                f"run {runs} loaded totals with some of these keys, from files that this run does not have. For totals "
                "of all files, put an `accumulate` before the step that makes them"
            )
            choices = {REPLACE: "sets the new totals, which lack those files' rows"}
        else:
            finding = f"the totals that run {runs} loaded come from some of these files, and from others that are gone"
            choices = {ADD: "keeps both, which counts those files twice", REPLACE: "takes the earlier totals out"}
        return Question(NEW_TOTALS, totals.source, "the table has other totals of these groups", finding, choices)

    def settle(self, choice: str | None) -> None:
        """Follows the answer to `question`. While there is none, the table stays as it is."""
        if choice == REPLACE and self._mode == "append":
            for source in self.rivals:
                self._give_way(source, Cause.WITHDRAWN)
        elif choice is None:
            self.others |= self.earlier
            self.due = {}
            self.earlier = {}
            self.causes = {}
