"""Which files this run loads, and which entries of the ledger give way to them."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.planner import Action, Cause, Planner, Sources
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
from noeva_dagster.state.dead_letters import UNREADABLE
from noeva_dagster.state.manifest import Output
from noeva_dagster.steps.load.ledger import LoadEntry

ORIGINALS = -1  # the arrival of rows that the table had before an upsert changed them
ACCEPTED = 0  # the arrival of rows that a run of another home loaded, once this home has gone on beside them
NEW_TOTALS, ADD, REPLACE = "new_totals", "add", "replace"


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
            self.left, self.due = set(self.due), {}
        else:
            self.earlier, self.others = self.others, {}

    def is_known(self, entry: LoadEntry) -> bool:
        """False for a load by a run that this home does not know, since it was lost or restored."""
        return entry.run_id in self._runs

    def _apart(self, entry: LoadEntry) -> LoadEntry:
        """Rows that a step made of new files are named by their arrival, whose number an older home gives again."""
        is_at_risk = self._context.position.sourcing.only_new and not entry.file and entry.arrival > ACCEPTED
        if not is_at_risk or self.is_known(entry) or entry.source.endswith(entry.run_id):
            return entry
        return replace(entry, source=f"{entry.source}.{entry.run_id}")

    def newer_than_home(self) -> list[LoadEntry]:
        """What this home never loaded, though it has loaded the table before, and this run does not bring again."""
        unknown = (entry for entry in self.others.values() if not self.is_known(entry))
        return [entry for entry in unknown if entry.arrival > ACCEPTED] if self._noted else []

    def accept_unknown(self) -> None:
        for source, entry in self.others.items():
            if entry.arrival > ACCEPTED and not self.is_known(entry):
                self.others[source] = replace(entry, arrival=ACCEPTED)

    def keep(self, entries: Iterable[LoadEntry]) -> None:
        """These do not give way after all."""
        for entry in entries:
            self.others[entry.source] = self.earlier.pop(entry.source)

    def order(self, entry: LoadEntry) -> tuple[int, int, int]:
        """Arrivals are numbered by the home, so those of runs that it does not know are older than all its own."""
        return -1 if entry.arrival == ORIGINALS else self.is_known(entry), entry.arrival, entry.place

    def is_later(self, entry: LoadEntry) -> bool:
        run = self._context.run
        is_todays = (
            self._context.position.sourcing.is_cumulative and run.rerun.is_replay
        )  # which stands for later arrivals too
        goes_back = run.options.force and self._mode == "replace" and not run.rerun.leaves_later
        return self.is_known(entry) and entry.arrival > run.arrival and not (is_todays or goes_back)

    def as_output(self, entry: LoadEntry) -> Output:
        arrival = entry.arrival if self.is_known(entry) else 0
        key = self._context.key
        return Output(entry.source, entry.fingerprint, entry.loaded, key, entry.run_id, arrival, self._behind(entry))

    def _behind(self, entry: LoadEntry) -> tuple[str, ...]:
        """The file versions that its rows came from. The rows of a book have a life of their own."""
        context = self._context
        if not self._is_made(entry):
            return (file_origin(entry.source),)
        if entry.run_id != context.run.folder.run_id:
            noted = self._noted.get(entry.source)
            return (noted.sources or ()) if noted else self._read_by(entry.run_id)
        if context.position.sourcing.is_cumulative or self._mode == "replace":
            return ()
        steps = (
            context.position.sourcing.new_files_from
            if context.position.sourcing.only_new
            else context.position.sourcing.sound_steps()
        )
        return tuple(origin for origin in sorted(self._files.carried) if context.source_files[origin].step in steps)

    def _read_by(self, run_id: str) -> tuple[str, ...]:
        """A home of format 2 did not note the files behind totals, but their run may still be kept."""
        run, position = self._context.run, self._context.position
        if position.sourcing.only_new or position.sourcing.is_cumulative or self._mode == "replace":
            return ()
        folder = run.home.run_folder(run.pipeline, run_id)
        listings = (folder.name_of(key) + LISTING_STREAM for key in position.sourcing.sound_steps())
        return tuple(origin for each in filter(folder.has_records, listings) for origin in folder.records(each)[ORIGIN])

    def _is_made(self, entry: LoadEntry) -> bool:
        """Whether a step made its rows, such as totals, or the file that they were read from."""
        made = self._context.source_files.get(file_origin(entry.source))
        return not entry.file or (made is not None and file_origin(entry.source) not in self._files.standings)

    def _add_files(self, with_rows: Collection[str]) -> None:
        context, run = self._context, self._context.run
        places = {origin: place for place, origin in enumerate(context.source_files)}
        is_of_whole_inbox = not (context.position.sourcing.only_new or context.position.sourcing.is_cumulative)
        for file in sorted(with_rows):
            arrived = context.source_files.get(file_origin(file))
            if arrived is None:
                raise StepError("these rows do not say which file they came from, so they cannot be loaded just once")
            source = file
            if is_of_whole_inbox and not arrived.name:  # the totals of other files are other rows
                given = (origin for origin, each in context.source_files.items() if each.is_given)
                source = f"{file_id_of(file)}-{digest(*sorted(given))}"
            self.sources[file] = source
            place = places[file_origin(file)]
            self.due[source] = LoadEntry(source, arrived.step, arrived.name, run.folder.run_id, run.arrival, place)

    def _unread(self) -> set[str]:
        """A file that was refused as a whole says nothing of its rows."""
        is_whole = pl.col("row").is_null() & pl.col(KEY).is_null()
        found: set[str] = set()
        for letters in self._context.letters_upstream().values():
            origins = letters.filter(is_whole | (pl.col("code") == UNREADABLE)).select(ORIGIN).unique().collect()
            found.update(map(file_origin, origins[ORIGIN]))
        return found

    def _follow_planner(self) -> None:
        context = self._context
        is_append = self._mode == "append"
        planner = Planner(
            context.key, context.run.arrival, self._files, self._is_own, overwrites=True, drops_superseded=is_append
        )
        delivered = [self.as_output(entry) for entry in self.others.values() if entry.arrival != ORIGINALS]
        plan = planner.plan([self.as_output(entry) for entry in self.due.values()], delivered)
        for change in plan.changes:
            if change.action is Action.LEAVE or (change.old is None and self._has_later_totals(change.new, delivered)):
                self.left.add(change.new.name)
                del self.due[change.new.name]
            elif change.old:
                self._give_way(change.old.name, change.cause)
        variants = self._variants()
        for old, cause in plan.removals:
            is_other_table = bool(self.others[old.name].file) and variant_of(old.name) not in variants
            are_older_totals = not (is_append or self.others[old.name].file) and cause is not Cause.REMADE
            if cause is Cause.WITHDRAWN or not (is_other_table or are_older_totals or self._are_totals_left(old)):
                self._give_way(old.name, cause)
        if (
            self._mode == "upsert"
            and context.position.sourcing.has_totals
            and not context.position.sourcing.is_cumulative
        ):
            stands_for = replace(planner, drops_superseded=True).cause_to_go
            others = (old for old in delivered if old.name in self.others and not stands_for(old))
            self.of_other_files = {old.name for old in others if old.arrival and not self.others[old.name].file}
        if self._has_new_totals():
            staying = (old for old in delivered if old.name in self.others and not self.others[old.name].file)
            doubtful = (old for old in staying if planner.is_partly_remade(old) or (old.records and not old.sources))
            later = (old for change in plan.changes for old in self._later_totals(change.new, delivered))
            self.rivals = {old.name: self.others[old.name] for old in (*doubtful, *later) if old.name in self.others}

    def _is_own(self, old: Output) -> bool:
        """Of rows that a step made: whether this run makes them again."""
        entry, position = self.others[old.name], self._context.position
        if entry.file or not self.is_known(entry):
            return False
        if position.sourcing.is_cumulative and not position.sourcing.only_new:
            return not self.is_later(entry) and old.name in self._context.source_files
        return entry.arrival == self._context.run.arrival and file_id_of(old.name) in self._made_file_ids()

    def _made_file_ids(self) -> set[str]:
        return {file_id_of(origin) for origin, file in self._context.source_files.items() if not file.name}

    def _has_later_totals(self, new: Output, delivered: Iterable[Output]) -> bool:
        """Whether a later run has worked them out again, from more files or newer ones."""
        if self.due[new.name].file or self._context.position.sourcing.only_new or self._mode != "append":
            return False
        in_later = {origin for old in self._later_totals(new, delivered) for origin in old.sources or ()}
        sources = new.sources or ()
        return bool(sources) and all(origin in in_later or self._files.is_superseded(origin) for origin in sources)

    def _later_totals(self, new: Output, delivered: Iterable[Output]) -> list[Output]:
        """Those that later runs made from any of the same files."""
        later = (old for old in delivered if old.arrival > new.arrival and file_id_of(old.name) == file_id_of(new.name))
        return [old for old in later if not set(old.sources or ()).isdisjoint(new.sources or ())]

    def _are_totals_left(self, old: Output) -> bool:
        return (
            any(file_id_of(source) == file_id_of(old.name) for source in self.left) and not self.others[old.name].file
        )

    def _has_new_totals(self) -> bool:
        is_new = any(not entry.file and source not in self.earlier for source, entry in self.due.items())
        position = self._context.position
        return is_new and self._mode == "append" and not (position.sourcing.only_new or position.sourcing.is_cumulative)

    def _variants(self) -> set[str]:
        """The marks of the tables that params chose in this run."""
        folder = self._context.run.folder
        marks = [variant_of(folder.note(name).get("mark", "")) for name in self._context.position.parsers]
        return {"".join(marks), *marks, *map(variant_of, self.sources)}

    def _find_those_of_unknown_runs(self) -> None:
        """The home cannot say what these are to this run's files, so they are known by their content or their name."""
        position = self._context.position
        unknown = [entry for entry in self.others.values() if not self.is_known(entry) and entry.arrival != ORIGINALS]
        new = [entry for source, entry in self.due.items() if source not in self.earlier]
        by_content = {content_of(entry.source): entry for entry in unknown if entry.file}
        for entry in new:
            renamed = by_content.pop(content_of(entry.source), None)
            if renamed:
                self.earlier[entry.source] = self.others.pop(renamed.source)
        if self._mode != "append":
            return
        names = {(entry.reader, entry.file) for entry in new if entry.source not in self.earlier}
        for entry in unknown:
            is_of_new_files = position.sourcing.only_new and not entry.file
            may_be_same_rows = entry.arrival > ACCEPTED if is_of_new_files else (entry.reader, entry.file) in names
            if entry.source in self.others and entry.loaded and may_be_same_rows:
                self._give_way(entry.source, None)

    def _give_way(self, source: str, cause: Cause | None) -> None:
        self.earlier[source] = self.others.pop(source)
        self.causes[source] = cause

    def question(self) -> Question:
        """For when there are `rivals`."""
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
            self.due, self.earlier, self.causes = {}, {}, {}
