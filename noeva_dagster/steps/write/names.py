"""Settles who has a name that two files want. No delivered file is overwritten for it."""

from collections import defaultdict
from itertools import islice

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.planner import Action, Change
from noeva_dagster.locations.location import Location, Site, numbered_names
from noeva_dagster.model.errors import StepError
from noeva_dagster.model.records import FILE, ORIGIN, file_origin, member_of
from noeva_dagster.model.refusals import one_fault, refuse_each
from noeva_dagster.state.manifest import Output
from noeva_dagster.steps.write.plan import WritePlan

_RENAME = "Name the files after their input, such as `output_name: '{{stem}}/{{produced}}'`"
_TRIED_AT_ONCE = 20  # numbered names


class NameClashes:
    def __init__(self, plan: WritePlan, kind: Location, site: Site, context: StepContext) -> None:
        self._plan = plan
        self._kind = kind
        self._site = site
        self._context = context
        self._faults: dict[int, str] = {}
        self.collected: list[Output] = []  # earlier outputs that someone has taken away, so that their name is free

    def settle(self) -> list[pl.DataFrame]:
        """Changes the plan, and returns the files that are refused."""
        plan = self._plan
        if self._kind.has_one_file and len(plan.changes) > 1:
            raise StepError("a feed is one file, and this step was given several")
        self._refuse_rivals()
        clashes = plan.with_action(Action.CLASH)
        if clashes:
            still_there = self._kind.existing(self._site, {change.new.name for change in clashes.values()})
            for at, change in clashes.items():
                self._settle(at, change, is_there=change.new.name in still_there)
        return self._refused()

    def _refuse_rivals(self) -> None:
        """Where several files of this run have one name, it stays with the input that had it, or else the first."""
        rivals = defaultdict(list)
        for at, change in self._plan.changes.items():
            rivals[change.new.name].append(at)
        if len(rivals) == len(self._plan.changes):
            return
        for name, positions in rivals.items():
            _, *losers = sorted(positions, key=lambda at: not _has_same_input(self._plan.changes[at]))
            self._faults.update(dict.fromkeys(losers, f"two files are named {name!r}"))
        self._plan.take_out(list(self._faults))

    def _settle(self, at: int, change: Change, is_there: bool) -> None:
        new = change.new
        old = change.old
        assert old
        is_by_program = bool(member_of(self._plan.files[ORIGIN][at]))
        if not is_there:
            self.collected += self._plan.by_name.pop(new.name)
            self._plan.changes[at] = Change(Action.ADD, new)
        elif is_by_program and not _has_same_input(change):
            self._plan.take_out([at])
            self._faults[at] = (
                f"{new.name} was made from another input file by run {old.run_id[:8]}, and with `only_new` would be "
                f"lost. {_RENAME}, or say `if_exists`"
            )
        else:
            numbered = new._replace(name=self._free_name(new.own_name), version_of=new.own_name)
            self._plan.changes[at] = Change(Action.ADD, numbered)

    def _free_name(self, name: str) -> str:
        taken = {*self._plan.by_name, *(change.new.name for change in self._plan.changes.values())}
        candidates = (numbered for numbered in numbered_names(name) if numbered not in taken)
        while True:
            tried = list(islice(candidates, _TRIED_AT_ONCE))
            existing = self._kind.existing(self._site, tried) if self._kind.is_folder else ()
            for candidate in tried:
                if candidate not in existing:
                    return candidate

    def _refused(self) -> list[pl.DataFrame]:
        """A clash that no program caused is the definition's, and fails the step."""
        files = self._plan.files
        positions = sorted(self._faults)
        if not positions:
            return []
        faults = {}
        inputs = []
        for at in positions:
            origin = files[ORIGIN][at]
            if self._context.fails_on_refusal or not member_of(origin):
                raise StepError(self._faults[at])
            fault = one_fault("name_clash", "its file has the name of another input's delivery", files["name"][at])
            faults[at] = fault | {"message": self._faults[at]}
            inputs.append(self._context.source_files[file_origin(origin)].name)
        return [refuse_each(files, faults).with_columns(pl.Series(FILE, inputs, pl.Categorical))]


def _has_same_input(change: Change) -> bool:
    return change.old is not None and change.old.slot == change.new.slot
