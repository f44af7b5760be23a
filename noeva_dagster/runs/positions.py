"""Each step's place in its pipeline, as one run has it."""

from functools import partial

from noeva_dagster.contracts.terms import Contract
from noeva_dagster.definition.meetings import branches_at
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.context import RunContext, StepPosition
from noeva_dagster.engine.protocols import FileSource, MakesFiles, Remembering, StartsRecords, part_of
from noeva_dagster.model.records import Kind, digest, step_of
from noeva_dagster.runs.onward import onward_of
from noeva_dagster.state.closing import SourceFile


class StepPositions:
    def __init__(self, written: Pipeline, bound: Pipeline, run: RunContext) -> None:
        self._written, self._graph, self._run = written, bound.graph, run

    def of(self, name: str, read_by: tuple[str, ...] = ()) -> StepPosition:
        graph, step = self._graph, self._graph.steps[name]
        lineage = graph.lineage(name)
        steps_before: list[object] = [graph.steps[each] for each in lineage]
        return StepPosition(
            lineages={stream: [*graph.lineage(step_of(stream)), step_of(stream)] for stream in graph.inputs(name)},
            upstream=graph.upstream(name),
            branches=branches_at(graph, name),
            sources=[
                earlier
                for earlier in lineage
                if not graph.inputs(earlier) or isinstance(graph.steps[earlier], Remembering)
            ],
            on_error=self._written.on_error(step),
            read_by=read_by,
            only_new=any(graph.paths_of_new_files(name)),
            new_files_from=self._new_files_from(name),
            after_merge=graph.is_after_merge(name),
            series=self._series(name),
            sealed_texts=self._written.sealed_texts(step),
            former_names=self.former_names(name),
            other_steps={each for other in graph.steps if other != name for each in (other, *self.former_names(other))},
            file_streams=[stream for stream in graph.inputs(name) if graph.kind(stream) is Kind.FILES],
            parsers=graph.parsers(name),
            table_mark=self._step_mark(name) + self.variant(name) if step.makes_rows else "",
            source_files=partial(self._source_files, lineage),
            input_names=partial(self._input_names, lineage),
            sound_sources=partial(self._sound_sources, lineage),
            onward=partial(onward_of, name, self._written.graph, graph, self._run, self.of),
            makes_totals=any(isinstance(each, StartsRecords) and each.gives is Kind.ROWS for each in steps_before),
            contracts=[each.fields for each in steps_before if isinstance(each, Contract) and each.fields],
            steps_before=steps_before,
            actions_after={graph.steps[each].action for each in graph.downstream(name) if graph.steps[each].enabled},
            consulted={other: self.of(other) for other in graph.named_inputs(name)},
            aliases={stream: self._aliases(stream) for stream in graph.inputs(name)}
            if isinstance(step, Remembering)
            else {},
        )

    def _new_files_from(self, name: str) -> set[str]:
        starts = (path[0] for path in self._graph.paths_of_new_files(name))
        return {self._run.key_of(step.name) for step in starts if isinstance(step, FileSource)}

    def _series(self, name: str) -> str:
        """Outputs that are made with other values, as by date, do not stand for each other."""
        graph = self._graph
        on_the_way = [each for each in (*graph.lineage(name), name) if graph.inputs(each)]
        steps = list(filter(graph.is_after_merge, on_the_way)) or on_the_way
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
