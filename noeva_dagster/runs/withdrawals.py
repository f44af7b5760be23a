"""Notes which of the files that no longer count have left the destinations."""

from collections.abc import Mapping, Sequence

from noeva_dagster.definition.graph import Graph
from noeva_dagster.engine.protocols import FileSource
from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.runs.dues import is_remembered
from noeva_dagster.state.due import Dues
from noeva_dagster.state.file_versions import FileVersion, FileVersions, Standing
from noeva_dagster.state.manifest import all_outputs
from noeva_dagster.state.operations import Operations


def note_withdrawn_files(run: RunContext, graph: Graph, operations: Operations) -> Mapping[str, Standing]:
    """Returns the standing of every file."""
    versions = FileVersions(operations, run.pipeline, run.decisions.corrections())
    standings = versions.standings()
    withdrawn = [version for version in versions if standings[version.origin].is_withdrawn]
    pending = [version for version in withdrawn if version.has_arrived and not version.is_out]
    if pending:
        _mark_those_that_are_out(pending, run, graph)
    if run.rerun.is_replay and run.options.force:
        _accept_what_cannot_be_mended(versions, standings, run)
    versions.save()
    return standings


def _mark_those_that_are_out(versions: Sequence[FileVersion], run: RunContext, graph: Graph) -> None:
    """A file is out once no destination has it. A step that remembers it says so itself."""
    sources = [name for name, step in graph.steps.items() if isinstance(step, FileSource)]
    remembered_steps = {run.key_of(name) for name in sources if is_remembered(name, graph)}
    delivered_origins: set[str] = set()
    delivered_arrivals = set()
    for output in all_outputs(run.home, run.pipeline):
        if output.sources is None:  # home format 2 did not note them
            delivered_arrivals.add(output.arrival)
        else:
            delivered_origins.update(output.sources)
    for version in versions:
        is_delivered = version.origin in delivered_origins or version.arrival in delivered_arrivals
        version.is_out = not (is_delivered or version.step in remembered_steps)


def _accept_what_cannot_be_mended(versions: FileVersions, standings: Mapping[str, Standing], run: RunContext) -> None:
    dues = Dues(run.home, run.pipeline, ())
    for version in versions:
        is_withdrawn = standings[version.origin].is_withdrawn
        if version.is_out != is_withdrawn and dues.run_with_input(version.arrival) is None:
            version.is_out = is_withdrawn
