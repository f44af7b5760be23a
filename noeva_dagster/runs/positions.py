"""Each step's place in its pipeline, as one run has it."""

from collections import defaultdict
from collections.abc import Collection
from functools import partial

from noeva_dagster.definition.meetings import branches_at
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.position import Neighbours, Sourcing, StepNames, StepPosition
from noeva_dagster.engine.protocols import FileSource, MakesFiles, Remembering, StartsRecords, part_of
from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.model.records import Kind, digest, step_of
from noeva_dagster.runs.onward import onward_of
from noeva_dagster.state.closing import SourceFile


class StepPositions:
    def __init__(self, written: Pipeline, bound: Pipeline, run: RunContext, running: Collection[str]) -> None:
        """`bound` is the `written` pipeline with its params filled in. `running` are the steps of this run."""
        self._written = written
        self._graph = bound.graph
        self._run = run
        self._running = running

    def of(self, name: str) -> StepPosition:
        graph, step = self._graph, self._graph.steps[name]
        inputs = graph.inputs(name)
        return StepPosition(
            lineages={stream: [*graph.lineage(step_of(stream)), step_of(stream)] for stream in inputs},
            file_streams=[stream for stream in inputs if graph.kind(stream) is Kind.FILES],
            upstream=graph.upstream(name),
            consulted={other: self.of(other) for other in graph.named_inputs(name)},
            branches=branches_at(graph, name),
            sourcing=self._sourcing(name),
            neighbours=self._neighbours(name),
            names=self._names(name),
            on_error=self._written.on_error(step),
            sealed_texts=self._written.sealed_texts(step),
            parsers=graph.parsers(name),
            table_mark=self._step_mark(name) + self.variant(name) if step.makes_rows else "",
            onward=partial(onward_of, name, self._written.graph, graph, self._run, self.of),
        )

    def _sourcing(self, name: str) -> Sourcing:
        graph = self._graph
        lineage = graph.lineage(name)
        before = [graph.steps[each] for each in lineage]
        return Sourcing(
            steps=[step.name for step in before if isinstance(step, Remembering) or not graph.inputs(step.name)],
            only_new=any(graph.paths_of_new_files(name)),
            is_cumulative=graph.is_cumulative(name),
            has_totals=any(isinstance(step, StartsRecords) and step.gives is Kind.ROWS for step in before),
            new_files_from=self._new_files_from(name),
            series=self._series(name),
            files=partial(self._source_files, lineage),
            input_names=partial(self._input_names, lineage),
            sound_steps=partial(self._sound_sources, lineage),
        )

    def _neighbours(self, name: str) -> Neighbours:
        graph = self._graph
        readers = defaultdict(list)
        for other in self._running:
            for stream in graph.inputs(other):
                if step_of(stream) == name:
                    readers[stream].append(graph.steps[other])
        after = [graph.steps[each] for each in graph.downstream(name)]
        return Neighbours(
            before=[graph.steps[each] for each in graph.lineage(name)],
            after=[step for step in after if step.enabled],
            readers=dict(readers),
        )

    def _names(self, name: str) -> StepNames:
        others = [other for other in self._graph.steps if other != name]
        former_of_others = [former for other in others for former in self.former_names(other)]
        of_inputs = {}
        if isinstance(self._graph.steps[name], Remembering):
            of_inputs = {stream: self._aliases(stream) for stream in self._graph.inputs(name)}
        return StepNames(self.former_names(name), {*others, *former_of_others}, of_inputs)

    def _new_files_from(self, name: str) -> set[str]:
        starts = (path[0] for path in self._graph.paths_of_new_files(name))
        return {self._run.key_of(step.name) for step in starts if isinstance(step, FileSource)}

    def _series(self, name: str) -> str:
        """Outputs that are made with other values, as by date, do not stand for each other."""
        graph = self._graph
        on_the_way = [each for each in (*graph.lineage(name), name) if graph.inputs(each)]
        steps = list(filter(graph.is_cumulative, on_the_way)) or on_the_way
        used = {placeholder for each in steps for placeholder in self._written.graph.steps[each].placeholders()}
        values = [f"{each}={self._run.values[each]}" for each in sorted(used & self._run.values.keys())]
        return digest(*values) if values else ""

    def former_names(self, name: str) -> list[str]:
        names = (self._graph.steps[name].renamed_from, self._run.key_of(name))
        return [each for each in names if each and each not in self._graph.steps]

    def variant(self, parser: str) -> str:
        """Marks a table that a param chose in place of the default one."""
        written, part = self._written.graph.steps[parser], part_of(self._graph.steps[parser])
        if not written.placeholders() & self._written.params.keys():
            return ""
        default = written.filled({**self._run.values, **self._written.params}, self._written.captured_before(parser))
        return "" if part_of(default) == part else f"~{digest(part)}"

    def _step_mark(self, parser: str) -> str:
        """Where its rows meet those that a step above it made from the same files."""
        graph = self._graph
        above = (step.name for step in list(graph.steps.values())[: graph.position(parser)] if step.makes_rows)
        meets = any(
            {*graph.lineage(other)} & {*graph.lineage(parser)}
            and {*graph.downstream(other)} & {*graph.downstream(parser)}
            for other in above
        )
        return f"+{digest(self._run.key_of(parser))}" if meets else ""

    def _aliases(self, stream: str) -> list[str]:
        """Its step's former names, and then the steps before it, since it may have been put after one of them."""
        step, dot, ending = stream.partition(".")
        before = (each for name in reversed(self._graph.lineage(step)) for each in (name, *self.former_names(name)))
        return [*(name + dot + ending for name in self.former_names(step)), *before]

    def _source_files(self, steps: list[str]) -> dict[str, SourceFile]:
        ended_well = (self._graph.steps[name] for name in steps if self._run.folder.is_ok(name))
        return {
            origin: file
            for step in ended_well
            if isinstance(step, StartsRecords)
            for origin, file in step.source_files(self._run).items()
        }

    def _input_names(self, steps: list[str]) -> dict[str, str]:
        found: dict[str, str] = {}
        for name in steps:
            step = self._graph.steps[name]
            if isinstance(step, MakesFiles) and self._run.folder.is_ok(name):
                found.update(step.input_names(self._run.folder))
        return found

    def _sound_sources(self, steps: list[str]) -> list[str]:
        """A remembering step goes on without a source that failed on the way."""
        graph = self._graph
        failed = [name for name in steps if not self._run.folder.is_ok(name)]
        cut_off = {earlier for name in failed for earlier in (name, *graph.lineage(name))}
        sources = (name for name in steps if isinstance(graph.steps[name], FileSource))
        return [self._run.key_of(name) for name in sources if name not in cut_off]
