"""Which step follows which, and whose records it reads."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

from noeva_dagster.engine.programs import ProgramStep
from noeva_dagster.engine.protocols import Delivery, NamedInputs, Remembering, StartsRecords, gives_all, takes_only_new
from noeva_dagster.engine.step import Step
from noeva_dagster.model.errors import OptionError, nearest
from noeva_dagster.model.records import CATCH_STREAM, FILES_STREAM, Kind, step_of
from noeva_dagster.tasks.task import Task


def dagster_name(name: str) -> str:
    return name.replace("-", "_")


class Graph:
    """Building one raises `OptionError` unless the steps fit together."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = {step.name: step for step in steps}
        self._positions = {step.name: position for position, step in enumerate(steps)}
        _refuse_repeated_names(steps)
        self._depends = {step.name: self._resolved(step, steps[n - 1] if n else None) for n, step in enumerate(steps)}
        self._consulted = {step.name: self._named_inputs(step) for step in steps}
        try:
            self._order = list(TopologicalSorter({name: self.follows(name) for name in self.steps}).static_order())
        except CycleError as error:
            cycle = error.args[1]
            raise self.mistake(cycle[0], f"these steps form a cycle: {' -> '.join(cycle)}", "depends") from None
        self._inputs: dict[str, list[str]] = {}
        for name in self._order:
            self._inputs[name] = self._resolved_inputs(self.steps[name])

    def position(self, name: str) -> int:
        return self._positions[name]

    def streams_followed(self, name: str) -> list[str]:
        return self._depends[name]

    def follows(self, name: str) -> list[str]:
        return list(dict.fromkeys([*map(step_of, self._depends[name]), *self._consulted[name].values()]))

    def named_inputs(self, name: str) -> list[str]:
        """The steps whose rows it looks at besides its input."""
        return list(self._consulted[name].values())

    def uses(self, name: str) -> set[str]:
        """Every step whose records decide what this one gives."""
        found = {name}
        for later in reversed(self._order):
            if later in found:
                found.update(map(step_of, self.inputs(later)), self.named_inputs(later))
        return found - {name}

    def is_only_consulted(self, name: str) -> bool:
        """Whether all its records are for looking things up, so that a replay wants them as they are today."""
        reached = [name, *self.downstream(name)]
        if any(
            isinstance(self.steps[each], Delivery | Remembering) or takes_only_new(self.steps[each]) for each in reached
        ):
            return False
        return any({*self.named_inputs(other)} & {*reached} for other in self.steps if other not in reached)

    def ancestors(self, name: str) -> set[str]:
        """Every step that has ended before this one starts."""
        found = set(self.follows(name))
        for earlier in reversed(self._order):
            if earlier in found:
                found.update(self.follows(earlier))
        return found

    def inputs(self, name: str) -> list[str]:
        """The streams that this step reads. What else it follows only sets the order."""
        return self._inputs[name]

    def kind(self, stream: str) -> Kind:
        step = self.steps[step_of(stream)]
        if stream.endswith(CATCH_STREAM):
            return self.kind(self._inputs[step.name][0]) if step.refuses is Kind.EITHER else step.refuses
        if step.gives is Kind.BOTH:
            return Kind.FILES if stream.endswith(FILES_STREAM) else Kind.ROWS
        return step.gives

    def upstream(self, name: str) -> list[str]:
        """Every stream that this step's records came through."""
        found = dict.fromkeys(self.inputs(name))
        for earlier in reversed(self._order):
            if found.keys() & {earlier, earlier + CATCH_STREAM, earlier + FILES_STREAM}:
                found |= dict.fromkeys(self.inputs(earlier))
        return list(found)

    def is_cumulative(self, name: str) -> bool:
        return any(gives_all(self.steps[earlier]) for earlier in self.lineage(name))

    def may_refuse(self, name: str) -> bool:
        """A delivery refuses a file to which a program gave the name of another's."""
        step = self.steps[name]
        return step.refuses is not Kind.NOTHING or (
            isinstance(step, Delivery) and any(isinstance(self.steps[each], ProgramStep) for each in self.lineage(name))
        )

    def may_warn(self, name: str) -> bool:
        """Whether it can make a run `partial`."""
        step = self.steps[name]
        return (
            self.may_refuse(name)
            or (isinstance(step, StartsRecords) and self.is_cumulative(name))  # such as totals that lack records
            or step.continue_on_error is not False
            or (isinstance(step, Task) and step.tolerates_endings)
        )

    def shows_state(self, name: str) -> bool:
        """Whether it works on what a step remembers, and adds nothing to what any step remembers."""
        return self.is_cumulative(name) and not any(
            isinstance(self.steps[each], Remembering) for each in (name, *self.downstream(name))
        )

    def parsers(self, name: str) -> list[str]:
        """The steps that made rows from files on the way here, this one included."""
        return [each for each in (*self.lineage(name), name) if self.steps[each].makes_rows]

    def in_order(self, names: Iterable[str]) -> list[str]:
        """As written, where `depends` allows."""
        ordered: dict[str, None] = {}
        while left := [name for name in self.steps if name not in ordered]:
            ordered[next(name for name in left if ordered.keys() >= {*self.follows(name)})] = None
        return list(filter({*names}.__contains__, ordered))

    def lineage(self, name: str) -> list[str]:
        """The steps that this one's records came through, in the order in which they run."""
        found = set(map(step_of, self.upstream(name)))
        return [earlier for earlier in self._order if earlier in found]

    def needs(self, name: str) -> set[str]:
        """The steps without whose records this one cannot run."""
        direct = set() if isinstance(self.steps[name], Remembering) else set(map(step_of, self.inputs(name)))
        direct.update(self._consulted[name].values())
        return direct.union(*map(self.needs, direct))

    def downstream(self, name: str) -> list[str]:
        """The steps that this one's records reach."""
        return [other for other in self.steps if name in self.lineage(other)]

    def paths_of_new_files(self, name: str) -> Iterator[list[Step]]:
        """Each way by which records reach this step from one that takes only what is new, with nothing remembered."""
        for step in (self.steps[step_of(stream)] for stream in self.inputs(name)):
            if takes_only_new(step) or (isinstance(step, Remembering) and not step.gives_all):
                yield [step]
            elif not isinstance(step, Remembering):
                yield from ([*path, step] for path in self.paths_of_new_files(step.name))

    def readers(self, stream: str) -> Iterator[str]:
        return (name for name in self.steps if stream in self._depends[name])

    def mistake(self, name: str, message: str, *path: str | int) -> OptionError:
        return OptionError(message, "steps", self._positions[name], *path)

    def _named_inputs(self, step: Step) -> dict[str, str]:
        named = {option: getattr(step, option) for option in step.named_inputs} if isinstance(step, NamedInputs) else {}
        for option, other in named.items():
            if other not in self.steps:
                raise self.mistake(step.name, f"unknown step `{other}`; {nearest(other, self.steps)}", option)
            if self.steps[other].gives not in (Kind.ROWS, Kind.BOTH):
                raise self.mistake(step.name, f"`{other}` gives {self.steps[other].gives}, and rows are needed", option)
        return named

    def _resolved(self, step: Step, above: Step | None) -> list[str]:
        if step.depends == "none":
            return []
        if not step.depends:
            return [above.name] if above else []
        for n, stream in enumerate(step.depends):
            if stream.removesuffix(CATCH_STREAM) not in self.steps:
                raise self.mistake(step.name, f"unknown step `{stream}`; {nearest(stream, self.steps)}", "depends", n)
            if stream in step.depends[:n]:
                raise self.mistake(
                    step.name, f"`{stream}` is named twice, which would double its records", "depends", n
                )
        return step.depends

    def _resolved_inputs(self, step: Step) -> list[str]:
        if step.takes is Kind.NOTHING:
            return []
        if step.takes is Kind.RESPONSE:
            responses = self._nearest_producers(step.name, lambda kind: kind is Kind.RESPONSE)
            if len(responses) != 1:
                raise self.mistake(step.name, f"`{step.action}` must follow one `request`", "depends")
            return responses
        streams = [
            stream + FILES_STREAM if step.takes is not Kind.ROWS and self._gives_both(stream) else stream
            for stream in self._nearest_producers(step.name, lambda kind: kind.is_records)
        ]
        if not streams:
            message = f"`{step.action}` takes {step.takes}, and follows no step that gives any"
            raise self.mistake(step.name, message, "depends")
        takes = self.kind(streams[0]) if step.takes is Kind.EITHER else step.takes
        for stream in streams:
            if self.kind(stream) is not takes:
                between = "parse" if takes is Kind.ROWS else "serialize"
                message = f"`{step.action}` takes {takes}, but `{stream}` gives {self.kind(stream)}"
                raise self.mistake(step.name, f"{message}; put a `{between}` step between them", "depends")
        return streams

    def _gives_both(self, stream: str) -> bool:
        return stream in self.steps and self.steps[stream].gives is Kind.BOTH

    def _nearest_producers(self, name: str, wanted: Callable[[Kind], bool]) -> list[str]:
        """A step that follows only tasks reads the records that came before them."""
        producers = [stream for stream in self._depends[name] if wanted(self.kind(stream))]
        followed = map(step_of, self._depends[name])  # not a table that it consults, whose records are not its input
        further = (stream for earlier in followed for stream in self._nearest_producers(earlier, wanted))
        return producers or list(dict.fromkeys(further))


def _refuse_repeated_names(steps: Sequence[Step]) -> None:
    seen: dict[str, str] = {}
    for position, step in enumerate(steps):
        # Names become file names and Dagster names, where case and `-` may not tell them apart.
        if other := seen.get(key := dagster_name(step.name).lower()):
            raise OptionError(f"duplicate name: there is already a step `{other}`", "steps", position, "name")
        seen[key] = step.name
    names = {step.name for step in steps}
    for position, step in enumerate(steps):
        if step.renamed_from in names:
            message = f"`{step.renamed_from}` is the name, or the former name, of a step already"
            raise OptionError(message, "steps", position, "renamed_from")
        names.update(filter(None, [step.renamed_from]))
