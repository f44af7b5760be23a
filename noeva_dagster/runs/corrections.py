"""The corrections that a run applies."""

import json
from dataclasses import replace

from noeva_dagster.definition.graph import Graph
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.protocols import Parser
from noeva_dagster.state.corrections import UNTYPED, Correction, corrections_of


def corrections_for(pipeline: Pipeline, seen: int) -> list[Correction]:
    """Gives the corrections up to entry `seen` of the log."""
    if not seen:
        return []
    parsers = _typing_parsers(pipeline.graph)
    corrections = corrections_of(pipeline.home.operations, pipeline.name, seen)
    return [_taken_over(correction, parsers.get(correction.step)) for correction in corrections]


def _typing_parsers(graph: Graph) -> dict[str, Parser]:
    """Maps each parser that types its rows, and each step that directly follows one, to that parser."""
    parsers: dict[str, Parser] = {}
    for parser in graph.steps.values():
        if isinstance(parser, Parser) and parser.types_rows:
            followers = [name for name in graph.steps if graph.inputs(name) == [parser.name]]
            parsers |= dict.fromkeys([parser.name, *followers], parser)
    return parsers


def _taken_over(correction: Correction, parser: Parser | None) -> Correction:
    """A correction from before the parser had layouts is about text that the parser now types itself."""
    if parser is None:
        return correction
    content = correction.said
    if content is None or content.part in (UNTYPED, parser.part):
        return correction
    return replace(correction, step=parser.name, content=json.dumps(content._replace(part=UNTYPED)))
