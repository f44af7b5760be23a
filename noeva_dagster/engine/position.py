"""A step's place in its pipeline."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from noeva_dagster.engine.onward import Onward
from noeva_dagster.model.branches import Branches
from noeva_dagster.model.options import Options
from noeva_dagster.state.closing import SourceFile

OnError = Literal["dead_letter", "fail", "catch"]


@dataclass(frozen=True)
class Neighbours:
    """The other steps themselves, for a step that works together with some kind of them."""

    before: Sequence[Options] = ()  # those that its records came through
    after: Sequence[Options] = ()  # the enabled ones that its records reach
    readers: Mapping[str, Sequence[Options]] = field(default_factory=dict)  # by stream of its own, in this run


@dataclass(frozen=True)
class StepNames:
    """The names under which earlier runs may have stored something."""

    former: Collection[str] = ()  # of this step
    of_others: Collection[str] = ()  # present and former
    of_inputs: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by stream, what it may have been before


@dataclass(frozen=True)
class Sourcing:
    """Which input files a step's records stand for."""

    steps: Collection[str] = ()  # where the records began
    only_new: bool = False  # the records lack what earlier runs took
    is_cumulative: bool = False  # they are all that a step remembers, from earlier runs too
    has_totals: bool = False  # a step on the way made records of its own from those of several files
    new_files_from: Collection[str] = ()  # the keys of the `only_new` steps whose files get here unremembered
    series: str = ""  # a digest of the placeholders' values here and on the way, since any remembering step
    files: Callable[[], Mapping[str, SourceFile]] = dict  # by origin, those of all steps on the way
    input_names: Callable[[], Mapping[str, str]] = dict  # by the origin of a file made from one input file, its name
    sound_steps: Callable[[], Collection[str]] = tuple  # the keys of the file sources whose files have got here


@dataclass(frozen=True)
class StepPosition:
    lineages: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by input stream, the steps behind it
    file_streams: Collection[str] = ()  # the input streams that hold files
    upstream: Sequence[str] = ()  # every stream that its records came through
    consulted: Mapping[str, "StepPosition"] = field(default_factory=dict)  # the steps of its named inputs
    branches: Branches = field(default_factory=Branches)
    sourcing: Sourcing = Sourcing()
    neighbours: Neighbours = field(default_factory=Neighbours)
    names: StepNames = field(default_factory=StepNames)
    on_error: OnError = "fail"
    sealed_texts: Sequence[str] = ()  # which must not be shown
    parsers: Sequence[str] = ()  # the steps that made rows from files on the way here, this one included
    table_mark: str = ""  # added to the origins of the rows that it makes, where they need telling apart
    onward: Callable[[], Onward] = Onward  # what later steps do with the files that it reads
