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
    """The steps of a pipeline and their links. Building one raises `OptionError` unless the steps fit together."""

    def __init__(self, steps: Sequence[Step]) -> None:
        _refuse_repeated_names(steps)
        self.steps = {step.name: step for step in steps}
        self._positions = {step.name: position for position, step in enumerate(steps)}
        self._depends: dict[str, list[str]] = {}
        step_above = None
        for step in steps:
            self._depends[step.name] = self._resolved_depends(step, step_above)
            step_above = step
        self._consulted = {step.name: self._resolved_named_inputs(step) for step in steps}
        self._order = self._running_order()
        self._inputs: dict[str, list[str]] = {}
        for name in self._order:  # a step's inputs may depend on those of the steps before it
            self._inputs[name] = self._resolved_inputs(self.steps[name])

    def position(self, name: str) -> int:
        return self._positions[name]

    def streams_followed(self, name: str) -> list[str]:
        """Returns what `depends` says or implies."""
        return self._depends[name]

    def follows(self, name: str) -> list[str]:
        """Returns the steps that this one waits for directly."""
        depends = [step_of(stream) for stream in self._depends[name]]
        return list(dict.fromkeys(depends + self.named_inputs(name)))

    def named_inputs(self, name: str) -> list[str]:
        """Returns the steps whose rows this one consults besides its input."""
        return list(self._consulted[name].values())

    def uses(self, name: str) -> set[str]:
        """Returns every step whose records decide what this one gives."""
        found = {name}
        for step in reversed(self._order):
            if step in found:
                found.update(step_of(stream) for stream in self.inputs(step))
                found.update(self.named_inputs(step))
        return found - {name}

    def is_only_consulted(self, name: str) -> bool:
        """Tells whether all its records are for looking things up, so that a replay wants them as they are today."""
        reached = {name, *self.downstream(name)}
        for reached_name in reached:
            step = self.steps[reached_name]
            if isinstance(step, Delivery | Remembering) or takes_only_new(step):
                return False
        others = self.steps.keys() - reached
        return any(reached.intersection(self.named_inputs(other)) for other in others)

    def ancestors(self, name: str) -> set[str]:
        """Returns every step that has ended before this one starts."""
        found = set(self.follows(name))
        for earlier in reversed(self._order):
            if earlier in found:
                found.update(self.follows(earlier))
        return found

    def inputs(self, name: str) -> list[str]:
        """Returns the streams that this step reads. What else it follows only sets the order."""
        return self._inputs[name]

    def kind(self, stream: str) -> Kind:
        step = self.steps[step_of(stream)]
        if stream.endswith(CATCH_STREAM):
            return self.kind(self._inputs[step.name][0]) if step.refuses is Kind.EITHER else step.refuses
        if step.gives is Kind.BOTH:
            return Kind.FILES if stream.endswith(FILES_STREAM) else Kind.ROWS
        return step.gives

    def upstream(self, name: str) -> list[str]:
        """Returns every stream that this step's records came through."""
        found = dict.fromkeys(self.inputs(name))  # a set that keeps its order
        for earlier in reversed(self._order):
            its_streams = {earlier, earlier + CATCH_STREAM, earlier + FILES_STREAM}
            if found.keys() & its_streams:
                found |= dict.fromkeys(self.inputs(earlier))
        return list(found)

    def is_cumulative(self, name: str) -> bool:
        """Tells whether this step's input holds the records of earlier runs too."""
        return any(gives_all(self.steps[earlier]) for earlier in self.lineage(name))

    def may_refuse(self, name: str) -> bool:
        step = self.steps[name]
        if step.refuses is not Kind.NOTHING:
            return True
        if not isinstance(step, Delivery):
            return False
        # A delivery refuses a file to which a program gave the name of another's.
        return any(isinstance(self.steps[earlier], ProgramStep) for earlier in self.lineage(name))

    def may_warn(self, name: str) -> bool:
        """Tells whether this step can make a run `partial`."""
        step = self.steps[name]
        return (
            self.may_refuse(name)
            or (isinstance(step, StartsRecords) and self.is_cumulative(name))  # such as totals that lack records
            or step.continue_on_error is not False
            or (isinstance(step, Task) and step.tolerates_endings)
        )

    def shows_state(self, name: str) -> bool:
        """Tells whether this step works on what a step remembers, and adds nothing to what any step remembers."""
        if not self.is_cumulative(name):
            return False
        from_here_on = [name, *self.downstream(name)]
        return not any(isinstance(self.steps[step], Remembering) for step in from_here_on)

    def parsers(self, name: str) -> list[str]:
        """Returns the steps that made rows from files on the way here, this one included."""
        return [step for step in (*self.lineage(name), name) if self.steps[step].makes_rows]

    def in_order(self, names: Iterable[str]) -> list[str]:
        """Puts these steps in the order in which they are written, as far as `depends` allows."""
        ordered: list[str] = []
        waiting = list(self.steps)
        while waiting:
            done = set(ordered)
            first_ready = next(name for name in waiting if done.issuperset(self.follows(name)))
            waiting.remove(first_ready)
            ordered.append(first_ready)
        wanted = set(names)
        return [name for name in ordered if name in wanted]

    def lineage(self, name: str) -> list[str]:
        """Returns the steps that this one's records came through, in the order in which they run."""
        found = set(map(step_of, self.upstream(name)))
        return [earlier for earlier in self._order if earlier in found]

    def needs(self, name: str) -> set[str]:
        """Returns the steps without whose records this one cannot run."""
        direct = set(self.named_inputs(name))
        if not isinstance(self.steps[name], Remembering):  # which can go on with what it remembers
            direct.update(step_of(stream) for stream in self.inputs(name))
        needed = set(direct)
        for step in direct:
            needed |= self.needs(step)
        return needed

    def downstream(self, name: str) -> list[str]:
        """Returns the steps that this one's records reach."""
        return [other for other in self.steps if name in self.lineage(other)]

    def paths_of_new_files(self, name: str) -> Iterator[list[Step]]:
        """Yields each way by which only new records reach this step, with no step on it that adds the earlier ones."""
        for stream in self.inputs(name):
            step = self.steps[step_of(stream)]
            gives_only_new_rows = isinstance(step, Remembering) and not step.gives_all
            if takes_only_new(step) or gives_only_new_rows:
                yield [step]
            elif not isinstance(step, Remembering):
                for path in self.paths_of_new_files(step.name):
                    yield [*path, step]

    def readers(self, stream: str) -> Iterator[str]:
        return (name for name in self.steps if stream in self._depends[name])

    def mistake(self, name: str, message: str, *path: str | int) -> OptionError:
        return OptionError(message, "steps", self._positions[name], *path)

    def _running_order(self) -> list[str]:
        predecessors = {name: self.follows(name) for name in self.steps}
        try:
            return list(TopologicalSorter(predecessors).static_order())
        except CycleError as error:
            cycle = error.args[1]
            raise self.mistake(cycle[0], f"these steps form a cycle: {' -> '.join(cycle)}", "depends") from None

    def _resolved_named_inputs(self, step: Step) -> dict[str, str]:
        """Returns the step that each of its options names as a further input."""
        if not isinstance(step, NamedInputs):
            return {}
        named = {option: getattr(step, option) for option in step.named_inputs}
        for option, other in named.items():
            if other not in self.steps:
                raise self.mistake(step.name, f"unknown step `{other}`; {nearest(other, self.steps)}", option)
            if self.steps[other].gives not in (Kind.ROWS, Kind.BOTH):
                raise self.mistake(step.name, f"`{other}` gives {self.steps[other].gives}, and rows are needed", option)
        return named

    def _resolved_depends(self, step: Step, step_above: Step | None) -> list[str]:
        if step.depends == "none":
            return []
        if not step.depends:
            return [step_above.name] if step_above else []
        for position, stream in enumerate(step.depends):
            if stream.removesuffix(CATCH_STREAM) not in self.steps:
                message = f"unknown step `{stream}`; {nearest(stream, self.steps)}"
                raise self.mistake(step.name, message, "depends", position)
            if stream in step.depends[:position]:
                message = f"`{stream}` is named twice, which would double its records"
                raise self.mistake(step.name, message, "depends", position)
        return step.depends

    def _resolved_inputs(self, step: Step) -> list[str]:
        if step.takes is Kind.NOTHING:
            return []
        if step.takes is Kind.RESPONSE:
            responses = self._nearest_producers(step.name, lambda kind: kind is Kind.RESPONSE)
            if len(responses) != 1:
                raise self.mistake(step.name, f"`{step.action}` must follow one `request`", "depends")
            return responses
        producers = self._nearest_producers(step.name, lambda kind: kind.is_records)
        streams = [self._stream_taken(producer, step.takes) for producer in producers]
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

    def _stream_taken(self, producer: str, takes: Kind) -> str:
        """A step that gives both rows and files has a stream of its own for the files."""
        gives_both = producer in self.steps and self.steps[producer].gives is Kind.BOTH
        if gives_both and takes is not Kind.ROWS:
            return producer + FILES_STREAM
        return producer

    def _nearest_producers(self, name: str, wanted: Callable[[Kind], bool]) -> list[str]:
        """A step that follows only tasks reads the records that came before them."""
        followed = self._depends[name]  # not a table that it consults, whose records are not its input
        producers = [stream for stream in followed if wanted(self.kind(stream))]
        if producers:
            return producers
        for stream in followed:
            producers += self._nearest_producers(step_of(stream), wanted)
        return list(dict.fromkeys(producers))


def _refuse_repeated_names(steps: Sequence[Step]) -> None:
    seen: dict[str, str] = {}
    for position, step in enumerate(steps):
        # Names become file names and Dagster names, where case and `-` may not tell them apart.
        key = dagster_name(step.name).lower()
        if key in seen:
            raise OptionError(f"duplicate name: there is already a step `{seen[key]}`", "steps", position, "name")
        seen[key] = step.name
    names = {step.name for step in steps}
    for position, step in enumerate(steps):
        if step.renamed_from in names:
            message = f"`{step.renamed_from}` is the name, or the former name, of a step already"
            raise OptionError(message, "steps", position, "renamed_from")
        if step.renamed_from:
            names.add(step.renamed_from)
